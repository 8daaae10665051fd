"""Validation on held-out tests."""

import numpy as np
import pytest

import jaxcal
from jaxcal.workflow.predictive.scores import agreement, iso_18571
from tests.workflow.predictive import linear
from tests.workflow.predictive.linear import SD, TIME, calibrate, calibrated, logged


def test_a_right_model_passes_and_a_biased_one_fails():
    right, biased = ([calibrated().validate(logged(2, seed, bias)) for seed in range(5, 15)] for bias in (0, 3 * SD))
    assert sum(check.passed for check in right) >= 9 and not any(check.passed for check in biased)
    assert right[0].verdict == ["The model passed the held-out test."]
    assert np.mean([check.table["in_band"] for check in right]) == pytest.approx(0.9, abs=0.04)
    assert np.mean([check.table["bias"] for check in biased]) == pytest.approx(-3 * SD, abs=0.03)
    # The CRPS of a Gaussian forecast at its own draws is its sd over the root of pi.
    assert np.mean([check.table["crps"] for check in right]) == pytest.approx(SD / np.sqrt(np.pi), rel=0.12)


def test_limits_replace_the_band():
    test = logged(2, 5, 3 * SD, name="wet")
    assert calibrated().validate(test, accept={"y": {"rmse": 0.5}}).passed
    check = calibrated().validate(test, accept={"y": {"rmse": 0.5}, ("wet", "y"): {"bias": 0.1, "nse": -9}})
    assert not check.passed and "its bias is -0.2" in check.verdict[1] and "nse" not in check.verdict[1]
    for accept, message in (({"Y": {"rmse": 1}}, "mean 'y'"), ({"y": {"rms": 1}}, "mean 'rmse'"), ({"y": 1}, "score")):
        with pytest.raises(jaxcal.JaxcalError, match=message):
            calibrated().validate(test, accept=accept)


def test_the_verdict_names_what_weakens_it():
    spiked = logged(2, 5)
    spiked.measured["y"][20] = -9999
    check = calibrated().validate([spiked, logged(6, 6), logged(1)])
    assert check.passed and check.table["rmse"].max() < 2 * SD
    assert check.table["extrapolates"].tolist() == [False, True, False]
    assert all(words in " ".join(check.verdict) for words in ("outlier", "'2' extrapolates", "has seen y in '3'"))


def test_a_held_out_logger_and_sensor_are_allowed_for():
    measured = logged(2, 5, bias=1.0).measured
    assert calibrated().validate(jaxcal.Experiment(measured, {"load": 2}, offset=(-2, 2))).passed
    assert calibrated().validate(jaxcal.Experiment(measured, {"load": 2}, noise=1.0)).passed


def test_a_simulation_that_is_too_short_is_refused():
    with pytest.raises(jaxcal.JaxcalError, match="covers times 0 to 1"):
        calibrated().validate(jaxcal.Experiment({"time": 2 * TIME, "y": TIME}, {"load": 2}))


def test_a_bias_that_the_calibration_learnt_as_model_error_still_fails():
    def wave(p):
        return {"time": TIME, "y": p["a"] * np.sin(4 * np.pi * TIME)}

    logs = [wave({"a": 1}) for _ in range(2)]
    for seed, log in enumerate(logs):
        log["y"] += np.random.default_rng(seed).normal(3 * SD, SD, len(TIME))
    assert not calibrate(logs[0], wave, {"a": (0, 2)}).validate(logs[1]).passed


def test_each_experiment_is_left_out_in_turn(tmp_path):
    counting, tests = linear.Counting(), [logged(1), logged(2, 1), logged(3, 2)]
    result = calibrate(tests, counting, noise=SD, store=tmp_path)
    check = result.validate(n_runs=10)
    assert check.passed and check.table["experiment"].tolist() == ["1", "2", "3"]
    assert counting.calls - result.n_runs <= 3 * (30 + 12)
    mean = linear.design(3) @ linear.exact_posterior(tests[:2])[0]
    np.testing.assert_allclose(check.series.query("experiment == '3'")["mean"], mean, atol=0.02)
    with pytest.raises(jaxcal.JaxcalError, match="at least two"):
        calibrate(tests[0]).validate()


def test_scores_follow_their_definitions():
    scores = agreement(np.arange(4.0), np.array([1.0, 2, 3, 6]), np.array([2.0, 4, 6, 12]))
    rmse = np.sqrt(50 / 4)
    expected = {"bias": 3, "nmbe": -100, "cv_rmse": 100 * rmse / 3, "nse": 1 - 50 / 14, "kge": 1 - np.sqrt(2)}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("gain", "lag", "rating"), [(1, 0, 1.0), (0.8, 0.03, 0.79065), (1.3, -0.1, 0.47597)])
def test_the_iso_rating_is_that_of_objective_rating_metrics(gain, lag, rating):
    """The ratings come from version 1.3 of that package."""
    time = np.linspace(0, 1, 300)
    measured, predicted = (k * np.sin(9 * (time - d)) * np.exp(-2 * time) for k, d in ((1, 0), (gain, lag)))
    assert iso_18571(time, measured, predicted) == pytest.approx(rating, abs=1e-4)


def test_a_limit_on_a_channel_that_is_left_out_is_refused():
    measured = logged(2, 5).measured | {"z": TIME}
    with pytest.raises(jaxcal.JaxcalError, match="weight of 0"):
        calibrated().validate(jaxcal.Experiment(measured, {"load": 2}, weights={"z": 0}), accept={"z": {"rmse": 0}})
