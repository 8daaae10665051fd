"""Kernel ridge regression, tuned by leave-one-out error."""

from dataclasses import dataclass

import numpy as np
from jax import Array
from scipy import linalg, spatial

from jaxcal.model.kernels import rbf
from jaxcal.surrogates.base import MAX_HELD_OUT, Fit, Grid, Params, check_runs, mean_run_error
from jaxcal.surrogates.compose import leading_scores
from jaxcal.surrogates.expansion import expand, fit_expansion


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
        check_runs(x, y, grid)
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
