"""Bands against quantiles that are known exactly."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from jaxcal.model.noise.errors import Errors
from tests.workflow.toys import DECAY_BOUNDS, DECAY_TRUTH, TIME, calibrate, decay, noisy

MEASURED = noisy(decay(DECAY_TRUTH))


@pytest.fixture(scope="module")
def plain():
    return calibrate(decay, DECAY_BOUNDS, MEASURED)


def share_inside(band, values):
    return np.mean((band["low"] <= values) & (values <= band["high"]))


@given(st.integers(0, 1000), st.floats(0.01, 10), st.floats(0, 0.3))
def test_quantiles_are_those_of_the_mixture(seed, spread, gain):
    centres = np.random.default_rng(seed).normal(5, spread, 30)
    errors = Errors.joined([Errors.of(noise=[1, 0, gain**2]), Errors.of(noise=[4, 0, 0], freedom=5)])

    def below(y):
        return np.mean([stats.norm.cdf(y, centres, np.hypot(1, gain * centres)), stats.t.cdf(y, 5, centres, 2)])

    low, high = errors.quantiles(centres[:, None], [0.05, 0.95])[:, 0]
    assert (below(low), below(high)) == pytest.approx((0.05, 0.95), abs=0.012)


@pytest.mark.parametrize(("chance", "n_runs"), [(0.08, 300), (0.08, 30), (0.25, 30)])
def test_a_rare_outcome_is_kept_and_a_volume_is_never_negative(plain, chance, n_runs):
    weir = plain.draws["a"].quantile(1 - chance)
    band = plain.predict(lambda p: {"time": TIME, "spill": max(p["a"] - weir, 0) + 0 * TIME}, n_runs=n_runs)["spill"]
    assert (band["low"] == 0).all() and (band["high"] > 0).all() and (band["mean"] > 0).all()


def test_a_band_spans_two_modes_and_no_more(plain):
    split = replace(plain, draws=pd.DataFrame({"a": np.repeat([1.0, 3.0], [3200, 800]), "k": 0.7}))
    sd, freedom = plain.channels.loc[0, ["noise_sd", "noise_freedom"]]
    exact = [
        optimize.brentq(lambda y, q=q: stats.t.cdf(y, freedom, [1, 3], sd) @ [0.8, 0.2] - q, 0, 4) for q in (0.05, 0.95)
    ]
    assert split.predict()["y"].loc[0, ["low", "high", "mean"]].tolist() == pytest.approx([*exact, 1.4], abs=0.005)


def test_the_noise_is_found_whatever_the_letter_case():
    result = calibrate(decay, DECAY_BOUNDS, {"time": TIME, "Y": MEASURED["y"]})
    assert result.channels["output"].tolist() == ["y"]
    assert share_inside(result.predict()["y"], MEASURED["y"]) > 0.8


def test_scatter_that_the_learnt_noise_holds_counts_once(plain):
    band = plain.predict(lambda p, seed: noisy(decay(p), 0.045, seed=seed))["y"]
    assert (band["high"] - band["low"]).mean() == pytest.approx(2 * 1.645 * 0.05, rel=0.1)


def test_a_noise_model_of_the_users_draws_the_band(plain):
    class Skewed:
        def sample(self, rng, simulated):
            return simulated + rng.exponential(1, simulated.shape)

    band = replace(plain, noise_models={("1", "y"): Skewed()}).predict()["y"]
    ends = [np.mean(band[end] - band["mean"]) for end in ("low", "high")]
    assert ends == pytest.approx(stats.expon.ppf([0.05, 0.95]), abs=0.05)
