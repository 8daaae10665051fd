import numpy as np
import pytest
from scipy.optimize import least_squares

import jaxcal
from jaxcal.runs.store import read_store

TIME = np.linspace(0, 4, 41)
BOUNDS = {"gain": (0.5, 5), "tau": (0.1, 3)}


def simulate(p, conditions):
    y = conditions["u"].mean() * p["gain"] * -np.expm1(-TIME / p["tau"])
    return {"time": TIME, "y": y + p.get("offset", 0)}


def experiment(u, gain, **options):
    conditions = {"u": np.full(3, u)}
    y = simulate({"gain": gain, "tau": 0.7}, conditions)["y"] + np.random.default_rng(u).normal(0, 0.02, 41)
    return jaxcal.Experiment({"time": TIME, "y": y}, conditions, name=str(u), **options)


A, B = experiment(1, 2.0), experiment(2, 2.2)


def fit(experiments, store, parameters=BOUNDS, **options):
    return jaxcal.fit(simulate, parameters, experiments, store=store, progress=False, **options)


def assert_optimal(result, experiments):
    def residuals(x):
        p = dict(zip(BOUNDS, x, strict=True))
        return np.ravel([(simulate(p, e.conditions)["y"] - (y := e.measured["y"])) / y.std() for e in experiments])

    np.testing.assert_allclose([result.best[name] for name in BOUNDS], least_squares(residuals, [1, 1]).x, rtol=5e-3)


def test_experiments_can_be_added_reordered_and_removed(tmp_path):
    first = fit([A], tmp_path)
    both = fit([A, B], tmp_path)
    assert_optimal(both, [A, B])
    assert both.runs[: first.n_runs].equals(first.runs)
    added = both.run_log["phase"] == "added experiment"
    assert set(both.run_log["experiment"][added]) == {"2"} and 3 <= added.sum() <= 6
    points = both.runs[added].to_dict("records")
    assert points[0] == first.best and all(point in first.runs.to_dict("records") for point in points)
    assert_optimal(reordered := fit([B, A], tmp_path), [A, B])
    assert (reordered.run_log["phase"] == "added experiment").sum() == added.sum()
    assert_optimal(fit([B], tmp_path), [B])


def test_an_added_experiment_may_bring_a_parameter_and_take_it_away_again(tmp_path):
    fit([A], tmp_path, budget=8)
    result = fit([A, experiment(2, 2.0, parameters={"offset": (-1, 2)})], tmp_path)
    assert result.best == pytest.approx({"gain": 2, "tau": 0.7, "offset[2]": 0}, abs=0.04)
    assert_optimal(fit([A], tmp_path), [A])
    with pytest.raises(jaxcal.JaxcalError, match="with the parameters"):
        fit([A, B], tmp_path, BOUNDS | {"offset": (-1, 1)})


def test_the_pending_runs_of_a_removed_experiment_are_not_made(tmp_path):
    with jaxcal.Study(BOUNDS, [A, B], goal="fit", simulator=simulate, store=tmp_path) as study:
        study.ask()
    assert fit([A], tmp_path).n_failed == 0
    assert not read_store(tmp_path).pending


def test_a_tiny_fixed_value_may_change(tmp_path):
    fit([A], tmp_path, BOUNDS | {"offset": 1e-12})
    assert fit([A], tmp_path, BOUNDS | {"offset": 2e-12}).best["offset"] == 2e-12
