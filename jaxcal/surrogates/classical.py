"""Nearest neighbours, kernel ridge regression and polynomial chaos, each tuned by leave-one-out error."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg, spatial

from jaxcal.errors import JaxcalError
from jaxcal.model.kernels import rbf, squared_distances
from jaxcal.surrogates.base import MAX_HELD_OUT, Fit, Grid, Params, mean_run_error
from jaxcal.surrogates.compose import leading_scores
from jaxcal.surrogates.expansion import expand, fit_expansion
from jaxcal.surrogates.ridge import ridge

MAX_NEIGHBOURS = 30
MAX_DEGREE, MAX_TERMS = 10, 1500


@dataclass(frozen=True)
class NearestNeighbours:
    """The mean output of the ``k`` nearest runs (Carlier 2024, section 2.3.1). By default ``k`` is tuned."""

    k: int | None = None

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        most = min(self.k or MAX_NEIGHBOURS, len(x) - 1)
        _, nearest = spatial.KDTree(x).query(x[:MAX_HELD_OUT], k=list(range(2, most + 2)))
        k, scores = most, leading_scores(y)
        if self.k is None:
            means = np.cumsum(scores[nearest.T], axis=0) / np.arange(1, most + 1)[:, None, None]
            k = 1 + int(np.argmin([mean_run_error(mean, scores) for mean in means]))
        held_out = np.array([y[rows].mean(axis=0) for rows in nearest[:, :k]])
        return Fit({"x": x, "y": y.astype(np.float32), "weights": np.full(k, 1 / k)}, held_out)

    def predict(self, params: Params, x: Array) -> Array:
        _, nearest = jax.lax.top_k(-squared_distances(x, params["x"]).astype(jnp.float32), len(params["weights"]))
        return params["weights"] @ jnp.asarray(params["y"])[nearest]


@dataclass(frozen=True)
class KernelRidge:
    r""":math:`\bar y + k(x)^\top (K + \lambda I)^{-1} (Y - \bar y)` with an RBF kernel (Carlier 2024, section 2.3.3).

    Attributes:
        length_scale: One for all inputs. Tuned by default.
        penalty: :math:`\lambda`. Tuned by default.
    """

    length_scale: float | None = None
    penalty: float | None = None

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        mean = y.mean(axis=0)
        scale, penalty = self._tune(x[-MAX_HELD_OUT:], leading_scores(y[-MAX_HELD_OUT:]))
        expansion, held_out = fit_expansion(_scaled_rbf, {"scale": scale}, x, y - mean, penalty)
        return Fit({"expansion": expansion, "mean": mean}, held_out + mean)

    def predict(self, params: Params, x: Array) -> Array:
        return params["mean"] + expand(_scaled_rbf, params["expansion"], x)

    def _tune(self, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        squared = spatial.distance.cdist(x, x, "sqeuclidean")
        errors = {}
        for scale in [self.length_scale] if self.length_scale else np.sqrt(x.shape[1]) * np.geomspace(0.1, 10, 11):
            values, vectors = linalg.eigh(np.exp(-0.5 * squared / scale**2))
            rotated = vectors.T @ y
            for penalty in np.geomspace(1e-10, 1, 11) if self.penalty is None else [self.penalty]:
                inverse = vectors / (values + penalty)
                residuals = inverse @ rotated / np.sum(inverse * vectors, axis=1, keepdims=True)
                errors[scale, penalty] = mean_run_error(y - residuals, y)
        return min(errors, key=errors.__getitem__)


def _scaled_rbf(settings: Params, squared: Array) -> Array:
    return rbf(squared / settings["scale"] ** 2)


@dataclass(frozen=True)
class PolynomialChaos:
    r"""Least squares on products of Legendre polynomials, orthonormal on the box (Carlier 2024, section 2.4).

    Over uniform inputs the mean is the first row of ``params["coefficients"]``, and the variance is the sum of the
    squares of the others.

    Attributes:
        degree: The total degree. By default it is tuned, among those with fewer terms than there are runs.
    """

    degree: int | None = None

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        degree = self._tune(x, leading_scores(y)) if self.degree is None else self.degree
        if (n_terms := math.comb(x.shape[1] + degree, degree)) >= len(x):
            raise JaxcalError(f"Degree {degree} has {n_terms} terms, too many for {len(x)} runs. Lower the degree.")
        terms = _terms(x.shape[1], degree)
        coefficients, held_out = ridge(_legendre(x, terms, np), y, 0.0)
        return Fit({"terms": terms, "coefficients": coefficients}, held_out)

    def predict(self, params: Params, x: Array) -> Array:
        return _legendre(x, params["terms"], jnp) @ params["coefficients"]

    def _tune(self, x: np.ndarray, y: np.ndarray) -> int:
        errors: list[float] = []
        for degree in range(MAX_DEGREE + 1):
            if math.comb(x.shape[1] + degree, degree) > min(len(x) - 1, MAX_TERMS):
                break
            errors.append(mean_run_error(ridge(_legendre(x, _terms(x.shape[1], degree), np), y, 0.0)[1], y))
            if errors[-1] < 1e-10:
                break
        return int(np.argmin(errors))


def _terms(p: int, degree: int) -> np.ndarray:
    """A row for each term: its factors' places in the table (order, input), padded with the constant's place, 0."""
    rows = [
        [chosen.count(i) * p + i for i in sorted(set(chosen))]
        for total in range(degree + 1)
        for chosen in combinations_with_replacement(range(p), total)
    ]
    return np.array([row + [0] * (max(degree, 1) - len(row)) for row in rows], np.int32)


def _legendre(x: Any, terms: Any, xp: ModuleType) -> Any:
    orders = [xp.ones_like(x), x]
    for k in range(1, terms.shape[1]):
        orders.append(((2 * k + 1) * x * orders[k] - k * orders[k - 1]) / (k + 1))
    table = xp.concatenate([math.sqrt(2 * k + 1) * order for k, order in enumerate(orders)], axis=-1)
    return math.prod(table[..., terms[:, factor]] for factor in range(min(terms.shape[1], x.shape[-1])))
