import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxcal
from jaxcal.errors import JaxcalError
from jaxcal.examples import fuel

FUEL = {"inputs": fuel.ASSUMED_INPUTS, "observed": fuel.MASSES, "n_draws": 256}


def test_the_fuel_masses_have_their_published_moments():
    assert (fuel.MASSES.size, fuel.MASSES.mean(), fuel.MASSES.std(ddof=1)) == pytest.approx(
        (32, 7792.9, 126.3), abs=0.05
    )


def test_a_fixed_sfc_matches_the_inverted_formula_and_cannot_reach_the_largest_masses():
    fixed = {**fuel.PARAMETERS, "sfc_sd": 0}
    fit = jaxcal.fit_distribution(fuel.fuel_mass, fixed, **FUEL, contrast="mean", budget=None, n_bootstrap=0)
    inverted = np.log1p(fuel.MASSES.mean() / 62_500) * 230 * 18.875 / (1e-3 * 9.8 * 3000)
    assert fit.best == pytest.approx({"sfc": inverted, "sfc_sd": 0}, abs=0.005)
    assert fit.simulated.std() == pytest.approx(94, abs=1)
    heaviest = fuel.fuel_mass({**fit.best, "speed": 226, "lift_to_drag": 18.7, "scatter": 0})
    assert heaviest == pytest.approx(8017, abs=2) and np.sum(heaviest < fuel.MASSES) == 2


def test_a_black_box_gives_the_estimate_of_the_traced_model():
    calls = []

    def black_box(p):
        calls.append(p)
        return float(fuel.fuel_mass(p))

    exact = jaxcal.fit_distribution(fuel.fuel_mass, fuel.PARAMETERS, **FUEL, budget=None, n_bootstrap=20)
    found = jaxcal.fit_distribution(black_box, fuel.PARAMETERS, **FUEL, budget=60, n_bootstrap=0, progress=False)
    assert found.best == pytest.approx(exact.best, abs=0.01) and len(calls) == 60 and found.converged
    assert exact.parameters.eval("low < estimate < high").all()
    with pytest.raises(JaxcalError, match="Give a budget"):
        jaxcal.fit_distribution(black_box, fuel.PARAMETERS, **FUEL, budget=None)


def test_an_emulator_whose_error_is_small_beside_the_spread_but_not_the_interval_has_not_converged():
    """The runs cannot resolve the ripple, which is a twentieth of the spread. The mean of the model is known."""

    def mean(a):
        return a + 0.07 * np.sin(200 * a)

    scores, truth = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000), 0.2 * np.pi + np.pi / 400
    options = {"contrast": "mean", "budget": 30, "n_bootstrap": 0, "progress": False}
    fit = jaxcal.fit_distribution(
        lambda p: mean(p["a"]) + p["x"], {"a": (0, 1)}, pd.DataFrame({"x": scores}), mean(truth) + scores, **options
    )
    assert abs(fit.simulated.mean() - mean(fit.best["a"])) > 0.5 * np.sqrt(2 / len(scores))
    assert not fit.converged and "has not converged" in repr(fit)


def test_regression_on_paired_inputs_is_bounded_least_squares():
    x, noise = np.random.default_rng(0).normal(size=(2, 40))
    peer = optimize.lsq_linear(np.column_stack([x**0, x]), 1 + 3 * x + noise, (-2, 2)).x
    fit = jaxcal.fit_distribution(
        lambda p: p["a"] + p["b"] * p["x"],
        {"a": (-2, 2), "b": (-2, 2)},
        pd.DataFrame({"x": x}),
        1 + 3 * x + noise,
        contrast="regression",
        budget=None,
        n_bootstrap=0,
    )
    np.testing.assert_allclose(fit.parameters["estimate"], peer, atol=1e-4)
    assert "'b' is on a bound" in fit.notes[0]


@pytest.mark.parametrize("contrast", ["log", "l2"])
def test_the_kernels_width_is_not_taken_from_the_scale(contrast):
    """The sample is exactly like the model at a scale of 2, and a plain kernel density would give 1.93."""
    scores = stats.norm.ppf((np.arange(1024) + 0.5) / 1024)
    options = {"contrast": contrast, "budget": None, "n_bootstrap": 0}
    fit = jaxcal.fit_distribution(
        lambda p: p["scale"] * p["x"], {"scale": (0.5, 5)}, pd.DataFrame({"x": scores}), 2 * scores, **options
    )
    assert fit.best["scale"] == pytest.approx(2, rel=0.003)
