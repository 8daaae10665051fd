"""Validation on held-out tests."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jaxcal
from jaxcal.problem.scores import agreement, iso_18571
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


def spoilt(changes, **options):
    """A right log, with these amounts added to some samples."""
    measured = logged(2, 5).measured
    measured["y"][list(changes)] += list(changes.values())
    return jaxcal.Experiment(measured, {"load": 2}, **options)


def test_the_verdict_names_what_weakens_it():
    check = calibrated().validate([spoilt({20: -9999}), logged(6, 6), logged(1)])
    assert check.passed and check.table["extrapolates"].tolist() == [False, True, False]
    wanted = (f"at time {TIME[20]:.10g}", "ignore", "'2' extrapolates", "has seen y in '3'")
    assert all(words in " ".join(check.verdict) for words in wanted)


def test_every_sample_is_scored_unless_the_user_declares_it():
    check = calibrated().validate(spoilt({20: 50}), accept={"y": {"max_error": 1}})
    assert not check.passed and check.series["outlier"].tolist() == [i == 20 for i in range(40)]
    assert check.table.loc[0, ["max_error", "rmse"]].tolist() == pytest.approx([50, 50 / np.sqrt(40)], rel=0.01)
    assert calibrated().validate(spoilt({20: 50}, ignore=[(0.5, 0.52)]), accept={"y": {"max_error": 1}}).passed


@pytest.mark.parametrize("noise", [None, "student", "lognormal", "model error"])
def test_a_short_event_fails_a_long_record_and_lone_spikes_do_not(noise):
    time = np.arange(3000.0)

    def level(p):
        return {"time": time, "y": p["a"] + 0 * time}

    def log(seed, rows=()):
        y = np.random.default_rng(seed).normal(10, SD, len(time)) + SD * np.sin(time / 99) * (noise == "model error")
        y[list(rows)] += 18 * SD  # two such samples raise the RMSE by a tenth
        return {"time": time, "y": y}

    result = calibrate(log(0), level, {"a": (5, 15)}, budget=15, noise=None if noise == "model error" else noise)
    spiked, missed = (result.validate(log(1, rows), n_runs=6) for rows in ([0, 700, 900], [700, 701]))
    assert spiked.passed and spiked.table["outliers"].item() == 3
    assert not missed.passed and "misses an event at time 70" in missed.verdict[1]


def test_a_spike_of_the_model_is_not_blamed_on_the_log():
    def spiking(p, conditions):
        return {"time": TIME, "y": linear.simulate(p, conditions)["y"] + 5 * (np.arange(40) == 20)}

    assert not calibrated().validate(logged(2, 5), simulator=spiking).passed


def test_the_best_values_must_meet_the_limits_too(tmp_path):
    result = replace(calibrated(), best=calibrated().best | {"a": calibrated().best["a"] + 1})
    test, accept = logged(2, 5), {"y": {"rmse": 0.212345, "in_band": 0.5}}
    check = result.validate(test, accept=accept)
    exported = np.sqrt(np.mean((linear.simulate(result.best, {"load": 2})["y"] - test.measured["y"]) ** 2))
    assert check.table["rmse"].item() < 0.2 and check.table["rmse_best"].item() == pytest.approx(exported)
    assert not check.passed and check.limits["met"].tolist() == [False, True]
    page = check.report(tmp_path / "page.html").read_text("utf-8")
    assert "≤ 0.212345" in page and "≥ 0.5" in page and f"{exported:.4g}" in page

    def random(p, conditions, seed):
        return {"time": TIME, "y": linear.simulate(p, conditions)["y"] + np.random.default_rng(seed).normal(0, 0.01)}

    def failing(p, conditions):
        return None if p == result.best else linear.simulate(p, conditions)

    assert result.validate(test, accept=accept, simulator=random).passed
    assert "best values, which export writes, fails" in result.validate(test, simulator=failing).verdict[1]


def test_a_band_mixes_many_calibrated_tests_as_it_does_a_few():
    def one(seed, sd):
        y = linear.design(2) @ linear.TRUTH + np.random.default_rng(seed).normal(0, sd, len(TIME))
        return jaxcal.Experiment({"time": TIME, "y": y}, {"load": 2}, noise=sd)

    sds = np.random.default_rng(0).permutation(np.geomspace(0.05, 0.5, 40))
    series = calibrate([one(*pair) for pair in enumerate(sds)]).validate(logged(2, 99)).series
    assert stats.norm.cdf((series["high"] - series["low"]).mean() / 2, 0, sds).mean() == pytest.approx(0.95, abs=0.005)


def test_too_many_runs_are_refused_before_any_is_made():
    counting = linear.Counting()
    for call, argument in (("validate", logged(2)), ("simulate", {"load": 2}), ("next_test", [{"load": 2}])):
        with pytest.raises(jaxcal.JaxcalError, match="limit is 100,000"):
            getattr(calibrated(), call)(argument, n_runs=10**9, simulator=counting)
    assert not counting.calls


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
    assert counting.calls - result.n_runs <= 3 * (30 + 12 + 1)  # for each: the calibration, the test and a check
    mean = linear.design(3) @ linear.exact_posterior(tests[:2])[0]
    np.testing.assert_allclose(check.series.query("experiment == '3'")["mean"], mean, atol=0.02)
    with pytest.raises(jaxcal.JaxcalError, match="at least two"):
        calibrate(tests[0], noise=SD, budget=8).validate()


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
