"""Linear regression that learns how far to shrink each group of coefficients, and a polynomial basis for it."""

import math
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

_MOST_DEGREE = 6
_SCEPTICISM = 0.5  # a hyperprior, counted in coefficients, that removes the groups with only weak evidence


class Regression(NamedTuple):
    coefficients: np.ndarray  # (k,)
    errors: np.ndarray  # (n,): each row's residual, had that row been left out
    root: np.ndarray  # (k, k): the coefficients' covariance is root @ root.T


def regress(
    design: np.ndarray, target: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None
) -> Regression:
    """Ridge regression, with the penalty of each group of columns set by the evidence (MacKay, 1992).

    Args:
        design: Shape ``(n, k)``, with columns of about unit size.
        target: Shape ``(n,)``.
        groups: Each column's group, counted from 0. Group 0 is not shrunk.
        weights: Each row's precision, at any scale.
    """
    n = len(target)
    scale = np.ones(n) if weights is None else np.sqrt(weights / weights.mean())
    rows, values = design * scale[:, None], target * scale
    gram, moment = rows.T @ rows, rows.T @ values
    penalties = np.ones(groups.max() + 1)
    for _ in range(10):
        penalties[0] = 1e-9
        root = dtrtri(np.linalg.cholesky(gram + np.diag(penalties[groups])), lower=True)[0].T
        coefficients = root @ (moment @ root)
        residuals = values - rows @ coefficients
        used = np.maximum(1 - penalties[groups] * np.square(root).sum(1), 1e-12)
        noise = residuals @ residuals / max(n - used.sum(), 1)
        sizes = np.bincount(groups, coefficients**2) + 1e-200
        penalties = np.clip(noise * (np.bincount(groups, used) + _SCEPTICISM) / sizes, 1e-7, 1e4 * n)
    leverage = np.square(rows @ root).sum(1).clip(0, 1 - 1e-6)
    return Regression(coefficients, (target - design @ coefficients) / (1 - leverage), root * np.sqrt(noise))


class Polynomials(NamedTuple):
    """Polynomials that are orthonormal over some points, in order of degree. Call it with NumPy or traced points."""

    centre: Any  # (p,)
    whitening: Any  # (p, p)
    factors: Any  # (k, degree): each monomial's factors, where 0 is the constant and i + 1 is coordinate i
    rotation: Any  # (k, k), upper triangular

    def __call__(self, points: Any) -> Any:
        """From ``(..., p)`` to ``(..., k)``."""
        xp = points.__array_namespace__()
        white = (points - self.centre) @ self.whitening
        padded = xp.concat([xp.ones_like(white[..., :1]), white], axis=-1)
        return math.prod(padded[..., column] for column in self.factors.T) @ self.rotation

    @property
    def degrees(self) -> np.ndarray:
        return np.count_nonzero(self.factors, axis=1)


def polynomials(points: np.ndarray, n_terms: int) -> Polynomials:
    """The basis of the highest degree that has at most ``n_terms`` terms. It always has the linear ones."""
    n, p = points.shape
    degree = max(d for d in range(1, _MOST_DEGREE + 1) if d == 1 or math.comb(p + d, d) <= n_terms)
    factors = np.array(list(combinations_with_replacement(range(p + 1), degree)))
    basis = Polynomials(points.mean(0), whitening(points), factors, np.eye(len(factors)))
    gram = (monomials := basis(points)).T @ monomials / n
    root = np.linalg.cholesky(gram + 1e-7 * np.diag(1 + gram.diagonal()))
    return basis._replace(rotation=dtrtri(root, lower=True)[0].T)


def whitening(points: np.ndarray) -> np.ndarray:
    """The matrix that gives centred points unit covariance, and turns them least."""
    sd = np.where(np.ptp(points, axis=0) > 0, points.std(0), 1.0)
    scaled = (points - points.mean(0)) / sd
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(points))
    return axes / np.sqrt(np.maximum(variances, 1e-12)) @ axes.T / sd[:, None]
