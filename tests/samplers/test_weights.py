import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxcal import samplers
from jaxcal.samplers.geometry import axis_frame, refit
from jaxcal.samplers.target import Layout
from jaxcal.samplers.weights import next_increment, weighted_quantile

SEEDS = st.integers(0, 10**6)
resample, increment = jax.jit(samplers.resample, static_argnums=2), jax.jit(next_increment)
quantile = jax.jit(weighted_quantile)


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


@given(SEEDS, st.floats(0.01, 0.99))
def test_weighted_quantiles_equal_numpys(seed, level):
    rng = np.random.default_rng(seed)
    values, weights = (rng.normal(size=41) * 10.0 ** rng.integers(-20, 20, 41)).astype("f4"), rng.integers(1, 9, 41)
    low, high = np.quantile(values, [level - 1e-6, level + 1e-6], weights=weights, method="inverted_cdf")
    assert low <= quantile(values, weights, level) <= high


def test_a_folds_frame_owes_nothing_to_the_starts_of_its_chains():
    rng = np.random.default_rng(0)
    cloud, weights = rng.normal(size=(403, 2)), rng.dirichlet(np.ones(403))
    starts, frame = resample(jax.random.key(0), weights, 21)[6:9], axis_frame(cloud)  # the third fold has three chains
    moved = cloud.copy()
    moved[starts] += 10
    (whole, before), (_, after) = (jax.jit(refit, static_argnums=3)(frame, one, weights, 21) for one in (cloud, moved))
    np.testing.assert_allclose(whole.mean, weights @ cloud, atol=1e-5)
    np.testing.assert_allclose(after.root[2], before.root[2], atol=1e-3)
    assert after.root[0, 0, 0] > 1.1 * before.root[0, 0, 0]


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
