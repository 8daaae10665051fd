"""Penalised least squares with its leave-one-out predictions, in NumPy float64."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from jaxcal.surrogates.base import MAX_HELD_OUT

MAX_CENTRES = 2500


def ridge(features: np.ndarray, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients ``(n_features, k)``, and leave-one-out predictions of the first runs."""
    gram = features.T @ features
    gram[np.diag_indices_from(gram)] += penalty + 1e-14 * gram.diagonal().max()
    factor = linalg.cholesky(gram, lower=True)
    coefficients = linalg.cho_solve((factor, True), features.T @ y)
    first, targets = features[:MAX_HELD_OUT], y[:MAX_HELD_OUT]
    leverage = np.sum(linalg.solve_triangular(factor, first.T, lower=True) ** 2, axis=0)
    return coefficients, targets - (targets - first @ coefficients) / np.maximum(1 - leverage, 1e-12)[:, None]


def kernel_ridge(
    kernel: Callable[[np.ndarray, np.ndarray], np.ndarray], x: np.ndarray, y: np.ndarray, penalty: float, block: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    r"""Centres, weights :math:`(K + \lambda I)^{-1} Y`, and predictions of the first runs, each without its block.

    Beyond ``MAX_CENTRES`` runs, the last ones are the centres of a least-squares fit to all (subset of regressors),
    and a block is one run.
    """
    centres = x[-MAX_CENTRES:]
    identity = np.eye(len(centres))
    if len(x) > len(centres):
        factor = linalg.cholesky(kernel(centres, centres) + 1e-10 * identity, lower=True)
        features = np.empty((len(x), len(centres)))
        for start in range(0, len(x), MAX_CENTRES):
            rows = slice(start, start + MAX_CENTRES)
            features[rows] = linalg.solve_triangular(factor, kernel(x[rows], centres).T, lower=True).T
        coefficients, held_out = ridge(features, y, penalty)
        return centres, linalg.solve_triangular(factor.T, coefficients), held_out
    factor = linalg.cholesky(kernel(x, x) + penalty * identity, lower=True)
    weights = linalg.cho_solve((factor, True), y)
    whitener = linalg.solve_triangular(factor, identity[:, :MAX_HELD_OUT], lower=True)
    blocks = np.split(np.arange(whitener.shape[1]), range(block, whitener.shape[1], block))
    residuals = [np.linalg.solve(whitener[:, rows].T @ whitener[:, rows], weights[rows]) for rows in blocks]
    return centres, weights, y[:MAX_HELD_OUT] - np.vstack(residuals)
