import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process.kernels import Matern

from jaxcal.strategies.local_gp import _FIRST_LOGS, _Tuning, fit_local_gp

RNG = np.random.default_rng(0)
POINTS, NEW = RNG.random((30, 3)), RNG.random((7, 3))
OUTPUTS = np.sin(POINTS @ [[3, 1], [2, -4], [0, 1]]) + 0.01 * RNG.standard_normal((30, 2))


def dense_kernel(gp, one, other):
    (z, u, v), (z2, u2, v2) = ([(x - gp.centre) @ to for to in gp.maps] for x in (one, other))
    terms = [(z @ z2.T) ** 2, (u @ u2.T) ** 2, (u @ u2.T) ** 3, Matern(nu=2.5)(u, u2), Matern(nu=0.5)(v, v2)]
    return 10 + z @ z2.T + np.tensordot(np.exp(gp.logs[:5]), terms, 1)


def test_the_process_equals_the_dense_formulas():
    gp = fit_local_gp(POINTS, OUTPUTS, np.linalg.norm(POINTS - 0.5, axis=1))
    gram, towards = dense_kernel(gp, POINTS, POINTS) + np.diag(gp.nuggets), dense_kernel(gp, NEW, POINTS)
    covariance = (
        dense_kernel(gp, NEW, NEW) - towards @ np.linalg.solve(gram, towards.T) + np.exp(gp.logs[5]) * np.eye(7)
    )
    mean, variance = gp.predict(NEW)
    np.testing.assert_allclose(mean, towards @ np.linalg.solve(gram, OUTPUTS), atol=1e-4)
    np.testing.assert_allclose(variance, covariance.diagonal(), rtol=1e-2)
    np.testing.assert_allclose(gp.covariance(NEW), covariance, atol=1e-2 * variance.max())
    without_first = gram[0, 1:] @ np.linalg.solve(gram[1:, 1:], OUTPUTS[1:])
    np.testing.assert_allclose(gp.left_out()[0][0], OUTPUTS[0] - without_first, atol=1e-4)


def test_the_tuning_gradient_equals_finite_differences():
    tuning = _Tuning([POINTS] * 3, OUTPUTS, RNG.random((30, 4)), 2.0)
    vector = np.r_[_FIRST_LOGS / 2, RNG.standard_normal(18)]
    expected = approx_fprime(vector, lambda one: tuning.cost(one)[0], 1e-5)
    assert tuning.cost(vector)[1] == pytest.approx(expected, rel=0.01, abs=0.01)
