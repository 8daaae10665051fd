import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxcal import samplers
from jaxcal.samplers.target import Layout
from jaxcal.samplers.weights import next_increment

SEEDS = st.integers(0, 10**6)
resample, increment = jax.jit(samplers.resample, static_argnums=2), jax.jit(next_increment)


@given(SEEDS)
def test_resampling_gives_each_particle_its_share_to_within_one(seed):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=50) * (rng.random(50) < 0.5)
    counts = np.bincount(resample(jax.random.key(seed), weights, 200), minlength=50)
    assert np.all(np.abs(counts - 200 * weights / weights.sum()) < 1)


@given(SEEDS, st.integers(1, 30))
def test_the_next_temperature_halves_the_effective_size_at_any_scale(seed, exponent):
    log_likelihoods = -np.random.default_rng(seed).chisquare(3, 500) * 10.0**exponent
    step = float(increment(log_likelihoods, 1.0, 0.5))
    weights = np.exp(step * (log_likelihoods - log_likelihoods.max()))
    assert weights.sum() ** 2 / np.sum(weights**2) == pytest.approx(250, rel=0.01)


def test_uneven_batches_keep_the_order_of_the_rows():
    rows = jnp.arange(22.0).reshape(11, 2)
    np.testing.assert_array_equal(Layout(4, None).map(jnp.cumsum, rows), np.cumsum(rows, 1))


def test_summaries_equal_numpys_mean_and_scipys_mode():
    rng = np.random.default_rng(0)
    draws, weights = rng.gamma([2, 9], size=(500, 2)), rng.random(500)
    np.testing.assert_allclose(samplers.weighted_mean(draws, weights), np.average(draws, 0, weights), rtol=1e-5)
    grid = np.linspace(0, 15, 3001)
    modes = [grid[stats.gaussian_kde(column, weights=weights)(grid).argmax()] for column in draws.T]
    np.testing.assert_allclose(samplers.marginal_mode(draws, weights), modes, atol=0.01)
