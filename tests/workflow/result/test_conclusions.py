"""Hard parameters, hard simulators, and what the summary says of them."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcal
from tests.workflow.toys import DECAY_BOUNDS, DECAY_TRUTH, TIME, assert_moments, calibrate, covers, decay, line, noisy

MEASURED = noisy(decay(DECAY_TRUTH))


@pytest.fixture(scope="module")
def plain():
    return calibrate(decay, DECAY_BOUNDS, MEASURED)


def assert_like(result, plain, tolerance=0.15):
    assert_moments(result.draws, plain.draws.mean().to_numpy(), plain.draws.std().to_numpy(), tolerance)


def test_best_and_loss_come_from_a_real_run(plain):
    assert plain.best in plain.runs.to_dict("records")
    assert plain.loss == pytest.approx(
        np.sqrt(np.mean((decay(plain.best)["y"] - MEASURED["y"]) ** 2)) / MEASURED["y"].std()
    )
    assert "The data determine a and k" in plain.summary() and "consistent with noise" in plain.summary()


def test_a_product_and_an_unused_parameter_are_named():
    def product(p):
        return decay({"a": p["a"] * p["b"], "k": 0.7})

    result = calibrate(product, {"a": (0.5, 3), "b": (0.5, 3), "c": (0, 1)}, MEASURED, budget=70)
    assert "a and b act only together" in result.summary() and "do not determine c" in result.summary()
    assert result.draws["c"].std() == pytest.approx(12**-0.5, rel=0.1)
    assert np.log(result.draws["a"]).std() == pytest.approx(np.log(3 / 0.6) / 12**0.5, rel=0.1)


def test_a_bound_that_binds_is_named_and_kept():
    result = calibrate(decay, {"a": (0.5, 1.75), "k": (0.2, 2)}, MEASURED)
    assert "a is pressed against its upper bound, 1.75" in result.summary()
    assert result.draws["a"].max() <= 1.75 and result.runs["a"].max() <= 1.75


def test_both_ends_of_a_phase_are_called_out_and_their_middle_is_no_estimate():
    def wave(p):
        return {"time": TIME, "y": p["a"] * np.sin(3 * TIME + p["phase"])}

    result = calibrate(
        wave, {"a": (0.5, 2), "phase": (0, 2 * np.pi)}, noisy(wave({"a": 1, "phase": 0}), 0.1, seed=3), 200
    )
    assert 0.1 < (result.draws["phase"] > np.pi).mean() < 0.9
    assert np.abs(np.sin(result.draws["phase"] / 2)).max() < 0.1
    assert "phase gather in 2 separate places" in result.summary()
    assert result.parameters.loc["phase", ["mean", "median"]].isna().all()


def test_the_posterior_stays_out_of_a_failing_region(plain):
    edge = plain.draws["k"].median()

    def fragile(p):
        if p["k"] < edge:
            raise RuntimeError("solver diverged")
        return decay(p)

    result = calibrate(fragile, DECAY_BOUNDS, MEASURED)
    assert (result.draws["k"] < edge).mean() < 0.05
    assert result.draws["k"].quantile(0.9) == pytest.approx(plain.draws["k"].quantile(0.95), abs=0.005)
    assert (result.runs["k"] < edge).equals(result.run_log["status"] == "exception")
    assert "solver diverged" in result.summary() and "traceback" in result.summary()


def test_scattered_failures_and_wild_runs_leave_the_posterior_alone(plain):
    def flaky(p, seed):
        output = decay(p)
        return [None, {**output, "y": output["y"] * 1e9}, {key: v[:40] for key, v in output.items()}, *[output] * 9][
            seed % 12
        ]

    # The error model's draws alone can move one study's widths by a sixth, so the median study of three is judged.
    results = [calibrate(flaky, DECAY_BOUNDS, MEASURED, seed=seed) for seed in range(3)]
    assert_like(sorted(results, key=lambda one: one.draws["k"].std())[1], plain)
    assert all(one.n_failed > 0 for one in results)


def test_blanks_equal_removed_samples():
    kept = np.arange(len(TIME)) % 5 != 2
    blank = calibrate(decay, DECAY_BOUNDS, {"time": TIME, "y": np.where(kept, MEASURED["y"], np.nan)}, 20)
    removed = calibrate(decay, DECAY_BOUNDS, {"time": TIME[kept], "y": MEASURED["y"][kept]}, 20)
    assert blank.draws.equals(removed.draws)


def test_data_in_other_units_are_called_out():
    result = calibrate(decay, DECAY_BOUNDS, {"time": TIME, "y": 36 * MEASURED["y"]}, 20)
    assert "data of y lie far outside every simulated run" in result.verdict[0]


def test_a_constant_channel_is_fitted():
    result = calibrate(line, {"a": (0, 3), "k": (-1, 2)}, {"time": TIME, "y": np.full_like(TIME, 2.0)}, 30)
    assert result.draws.mean().to_numpy() == pytest.approx([2, 0], abs=1e-3)


def test_two_experiments_together_fix_what_neither_does_alone():
    def mix(p, conditions):
        time = np.linspace(0, 1, conditions["n"])
        return {"time": time, "y": (p["a"] + conditions["sign"] * p["b"]) * time + p.get("offset", 0)}

    truth, first, second = {"a": 1.0, "b": 0.3}, {"sign": 1, "n": 50}, {"sign": -1, "n": 90}
    experiments = [
        jaxcal.Experiment(noisy(mix(truth, first), 0.02), first),
        jaxcal.Experiment(
            noisy(mix({**truth, "offset": 0.4}, second), 0.02, seed=1),
            second,
            parameters={"offset": (-1, 1)},
            name="cold",
        ),
    ]
    result = calibrate(mix, {"a": (0, 2), "b": (-1, 1)}, experiments, 81, noise=0.02)
    rows = [[t, t, 0] for t in np.linspace(0, 1, 50)] + [[t, -t, 1] for t in np.linspace(0, 1, 90)]
    design, seen = np.array(rows), np.concatenate([one.measured["y"] for one in experiments])
    sd = 0.02 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    assert_moments(result.draws[["a", "b", "offset[cold]"]], np.linalg.lstsq(design, seen)[0], sd)
    assert result.n_runs <= 80
    assert result.predict(experiment="cold")["y"]["mean"].iloc[-1] == pytest.approx(1.1, abs=0.02)
    with pytest.raises(jaxcal.JaxcalError, match="different conditions"):
        result.predict()


def test_an_interrupted_study_ends_as_an_unbroken_one(plain, tmp_path):
    calls = []

    def interrupted(p):
        calls.append(p)
        if len(calls) in (3, plain.n_runs):
            raise KeyboardInterrupt
        return decay(p)

    simulator = jaxcal.Simulator(interrupted, version="1")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            calibrate(simulator, DECAY_BOUNDS, MEASURED, store=tmp_path)
    result = calibrate(simulator, DECAY_BOUNDS, MEASURED, store=tmp_path)
    assert len(calls) == plain.n_runs + 2
    assert result.runs.equals(plain.runs) and result.draws.equals(plain.draws)


def test_new_data_and_priors_reuse_the_stored_runs(tmp_path):
    first = calibrate(decay, DECAY_BOUNDS, MEASURED, 12, store=tmp_path)
    truth = {"a": 1.6, "k": 0.8}
    second = calibrate(decay, {"a": (1.0, 2.0), "k": (0.2, 2)}, noisy(decay(truth), seed=4), 50, store=tmp_path)
    assert second.runs.iloc[:12].equals(first.runs) and second.n_runs > 12
    assert covers(second, truth) and 1 <= second.best["a"] <= 2


def test_a_calibration_leaves_jax_as_it_was_and_compiles_nothing_anew(plain):
    before, precisions, compiled = dict(jax.config.values), set(), []

    def watching(p):
        precisions.add(jax.config.jax_enable_x64)
        return decay(p)

    def listen(event, seconds, **_):
        compiled.extend([event] * ("jaxpr_to_mlir" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        calibrate(watching, DECAY_BOUNDS, noisy(decay(DECAY_TRUTH), seed=7))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert dict(jax.config.values) == before and precisions == {False} and not compiled


def test_two_sharp_modes_each_keep_their_own_width():
    time = np.linspace(0, 10, 41)

    def wave(p):
        return {"time": time, "y": p["a"] * np.sin(time + p["b"])}

    measured = noisy(wave({"a": 2, "b": 0}), 0.02, seed=3)
    result = calibrate(wave, {"a": (1, 5), "b": (0, 2 * np.pi)}, measured, 120, noise=0.02)
    assert result.draws["a"].std() == pytest.approx(0.02 / np.linalg.norm(np.sin(time)), rel=0.1)
    assert "b gather in 2 separate places" in result.summary()


def test_a_dated_prediction_counts_time_as_the_data_do(plain):
    dating = {"time_zero": "2025-01-01T00:00:01", "time_unit": 1.0}
    dated = replace(plain, settings=plain.settings | {"experiments": [plain.settings["experiments"][0] | dating]})
    stamps = pd.Timestamp("2025-01-01") + pd.to_timedelta(TIME, "s")
    band = dated.predict(lambda p: {"time": stamps, "y": decay(p)["y"]}, n_runs=2)["y"]
    np.testing.assert_allclose(band["time"], TIME - 1, atol=1e-6)


def test_a_prediction_with_many_failed_runs_is_refused(plain):
    with pytest.raises(jaxcal.JaxcalError, match="runs failed, which would bias the band"):
        plain.predict(lambda p: decay(p) if p["k"] > plain.draws["k"].median() else None)
