import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from jaxcal.model.gaussian_process import gradient_in_places, inverse_root, profiled_likelihood, squared_gaps


def covariance_of(places):
    return np.exp(-squared_gaps(places) / 2) + 0.1 * np.eye(places.shape[-2])


@given(seed=st.integers(0, 99))
def test_the_likelihood_is_the_gaussians_at_the_best_variance(seed):
    rng = np.random.default_rng(seed)
    places, outputs = rng.standard_normal((7, 2)), rng.standard_normal((7, 1))

    def exact(log_variance):
        return -stats.multivariate_normal(cov=np.exp(log_variance) * covariance_of(places)).logpdf(outputs[:, 0])

    constant = 7 / 2 * np.log(2 * np.pi * np.e / 7)
    found = profiled_likelihood(covariance_of(places), outputs)[0] + constant
    assert found == pytest.approx(optimize.minimize_scalar(exact, bounds=(-8, 8)).fun)


def test_the_gradient_in_a_batch_of_places_equals_finite_differences():
    rng = np.random.default_rng(0)
    places, outputs = rng.standard_normal((2, 6, 3)), rng.standard_normal((2, 6, 4))
    np.testing.assert_allclose(squared_gaps(places)[1], cdist(places[1], places[1], "sqeuclidean"), atol=1e-12)

    def total(flat):
        return profiled_likelihood(covariance_of(flat.reshape(places.shape)), outputs)[0].sum()

    by_squares = profiled_likelihood(covariance_of(places), outputs)[1] * np.exp(-squared_gaps(places) / 2) / -2
    expected = optimize.approx_fprime(places.ravel(), total)
    np.testing.assert_allclose(gradient_in_places(by_squares, places).ravel(), expected, atol=1e-5)


def test_repeated_runs_still_give_a_root():
    covariance = np.ones((5, 5))
    root = inverse_root(covariance)
    assert np.isfinite(root).all() and np.sum((root @ covariance[0]) ** 2) == pytest.approx(1, abs=1e-3)
