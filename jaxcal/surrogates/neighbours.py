"""Nearest neighbours, tuned by leave-one-out error."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import spatial

from jaxcal.model.kernels import squared_distances
from jaxcal.surrogates.base import MAX_HELD_OUT, Fit, Grid, Params, check_runs, mean_run_error, stepwise
from jaxcal.surrogates.compose import leading_scores

MAX_NEIGHBOURS = 30


@dataclass(frozen=True)
class NearestNeighbours:
    """The mean output of the ``k`` nearest runs (Carlier 2024, section 2.3.1). By default ``k`` is tuned."""

    k: int | None = None

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        most = min(self.k or MAX_NEIGHBOURS, len(x) - 1)
        _, nearest = spatial.KDTree(x).query(x[:MAX_HELD_OUT], k=list(range(2, most + 2)))
        k, scores = most, leading_scores(y)
        if self.k is None:
            means = np.cumsum(scores[nearest.T], axis=0) / np.arange(1, most + 1)[:, None, None]
            k = 1 + int(np.argmin([mean_run_error(mean, scores) for mean in means]))
        held_out = np.array([y[rows].mean(axis=0) for rows in nearest[:, :k]])
        return Fit({"x": x, "y": y.astype(np.float32), "weights": np.full(k, 1 / k)}, held_out)

    def predict(self, params: Params, x: Array) -> Array:
        x = stepwise(x)
        _, nearest = jax.lax.top_k(-squared_distances(x, params["x"]).astype(jnp.float32), len(params["weights"]))
        return params["weights"] @ jnp.asarray(params["y"])[nearest]
