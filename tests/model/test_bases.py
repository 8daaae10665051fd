from itertools import combinations

import jax
import numpy as np
import pytest
from sklearn.decomposition import PCA

from jaxcal.model import bases

RNG = np.random.default_rng(0)
SERIES = RNG.normal(size=(40, 7)) @ RNG.normal(size=(7, 7)) + 3


def test_pca_equals_scikit_learn():
    basis, peer = bases.pca(SERIES, 3), PCA(3).fit(SERIES)
    np.testing.assert_allclose(basis.variances, peer.explained_variance_, rtol=1e-4)
    np.testing.assert_allclose(basis.encode(SERIES), peer.transform(SERIES), atol=1e-4)
    np.testing.assert_allclose(basis.decode(np.eye(3)), peer.inverse_transform(np.eye(3)), atol=1e-4)


def test_functional_pca_finds_the_spectrum_of_brownian_motion_on_an_uneven_grid():
    times = np.linspace(0, 1, 60) ** 2
    paths = np.cumsum(np.random.default_rng(1).normal(size=(6000, 60)) * np.sqrt(np.diff(times, prepend=0)), axis=1)
    basis = bases.functional_pca(paths, bases.quadrature_weights(times), 3)
    np.testing.assert_allclose(basis.variances, ((np.arange(3) + 0.5) * np.pi) ** -2, rtol=0.06)
    np.testing.assert_allclose(basis.components[0], np.sqrt(2) * np.sin(np.pi * times / 2), atol=0.04)


def test_the_first_sparse_component_has_the_best_support():
    covariance = np.cov(SERIES.T)
    best = max(np.linalg.eigvalsh(covariance[np.ix_(kept, kept)])[-1] for kept in combinations(range(7), 3))
    basis = bases.sparse_pca(SERIES, 3, n_nonzero=3)
    assert np.count_nonzero(basis.components, axis=1).tolist() == [3, 3, 3]
    assert basis.components[0] @ covariance @ basis.components[0] == pytest.approx(best, rel=1e-4)
    scores = np.linalg.lstsq(np.asarray(basis.components).T, (SERIES - SERIES.mean(axis=0)).T)[0].T
    np.testing.assert_allclose(basis.encode(SERIES), scores, atol=1e-4)


def test_sparse_pca_with_full_support_is_pca():
    sparse, dense = bases.sparse_pca(SERIES, 3, n_nonzero=7), bases.pca(SERIES, 3)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), sparse, dense)
