import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxcal.model.kde import fit_kde

density = jax.jit(lambda points, weights, at, floor=0.0: fit_kde(points, weights, floor=floor).log_prob(at))


@given(st.integers(0, 10**6))
def test_density_equals_scipys_far_into_the_tail(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(40, 2)) @ [[1, 300], [0, 1000]], rng.random(40)
    exact = stats.gaussian_kde(points.T, weights=weights).logpdf(5 * points.T)
    np.testing.assert_allclose(density(points, weights, 5 * points), exact, rtol=1e-4)


def test_constant_data_take_the_floor_and_weightless_rows_are_ignored():
    points, weights = np.full((40, 2), 3.0), np.ones(40)
    points[0], weights[0] = np.nan, 0
    at = np.full((40, 2), 3.1)
    np.testing.assert_allclose(density(points, weights, at, 0.2), 2 * stats.norm.logpdf(0.1, 0, 0.2), rtol=1e-4)
    assert np.isfinite(density(points, weights, at)).all()


def test_draws_have_the_mixtures_moments():
    points, weights = np.array([[0.0, 0], [2, 1], [0, 3]]), np.array([1.0, 2, 1])
    draws = jax.jit(lambda key: fit_kde(points, weights).sample(key, (50_000,)))(jax.random.key(0))
    kernel = stats.gaussian_kde(points.T, weights=weights).covariance
    np.testing.assert_allclose(np.cov(draws.T), np.cov(points.T, aweights=weights, ddof=0) + kernel, atol=0.06)
