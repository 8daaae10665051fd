"""Polynomial chaos, tuned by leave-one-out error."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.errors import JaxcalError
from jaxcal.surrogates.base import Fit, Grid, Params, check_runs, mean_run_error
from jaxcal.surrogates.compose import leading_scores
from jaxcal.surrogates.ridge import ridge

MAX_DEGREE, MAX_TERMS = 10, 1500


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
        check_runs(x, y, grid)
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
    """One row per term: its factors' places in the table (order, input), padded with the constant's place, 0."""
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
