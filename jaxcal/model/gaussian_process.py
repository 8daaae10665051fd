r"""The algebra of a Gaussian process whose outputs share one kernel, in NumPy.

A kernel is tuned by the likelihood of the outputs :math:`Y`, with their common variance at its best:

.. math:: -\log L = \frac n2 \log \operatorname{tr}(Y^T K^{-1} Y) + \frac12 \log \det K

Each kernel supplies its covariance :math:`K`, and carries the gradient in :math:`K` back to its own settings. All
functions take leading batch axes.
"""

import numpy as np
from scipy.linalg import lapack

_JITTERS = 10.0 ** np.arange(-13, 4, 2)  # of the diagonal


def inverse_root(covariance: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor, with the least jitter that rounding needs."""
    if covariance.ndim > 2:
        return np.stack([inverse_root(one) for one in covariance])
    for jitter in _JITTERS:
        factor, failed = lapack.dpotrf(covariance + np.diag(jitter * np.abs(covariance.diagonal())), lower=True)
        if not failed:
            break
    return lapack.dtrtri(factor, lower=True)[0]


def profiled_likelihood(covariance: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The negative log-likelihood of outputs ``(..., n, k)``, and its gradient in the covariance ``(..., n, n)``."""
    root, n = inverse_root(covariance), covariance.shape[-1]
    white = root @ outputs
    weights, squares = root.mT @ white, np.sum(white**2, axis=(-2, -1)) + 1e-300
    value = n / 2 * np.log(squares) - np.log(root.diagonal(0, -2, -1)).sum(-1)
    return value, (root.mT @ root - n * (weights @ weights.mT) / squares[..., None, None]) / 2


def squared_gaps(places: np.ndarray) -> np.ndarray:
    """The squared distances ``(..., n, n)`` among places ``(..., n, d)``, exactly 0 on the diagonal."""
    products = places @ places.mT
    lengths = products.diagonal(0, -2, -1)
    return np.maximum(lengths[..., None] + lengths[..., None, :] - 2 * products, 0)


def gradient_in_places(by_squares: np.ndarray, places: np.ndarray) -> np.ndarray:
    """From a symmetric gradient in those squared distances, whose diagonal is overwritten, to one in the places."""
    np.einsum("...ii->...i", by_squares)[...] = 0
    return 4 * (by_squares.sum(-1, keepdims=True) * places - by_squares @ places)
