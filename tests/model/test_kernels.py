import jax
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern

from jaxcal.model.kernels import matern, rbf, squared_distances

A, B = np.random.default_rng(0).normal(size=(2, 5, 3))


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 3.5])
def test_matern_equals_scikit_learn_and_has_a_gradient_at_zero(nu):
    np.testing.assert_allclose(matern(squared_distances(A, B), nu), Matern(nu=nu)(A, B), atol=1e-6)
    assert not jax.jit(jax.grad(lambda a: matern(squared_distances(a, A[:1]), nu)[0]))(A[0]).any()


def test_rbf_equals_scikit_learn():
    np.testing.assert_allclose(rbf(squared_distances(A, B)), RBF()(A, B), atol=1e-6)
