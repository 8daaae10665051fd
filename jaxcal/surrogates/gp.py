"""A Gaussian process that learns the coordinates in which the simulator is smooth."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.model.kernels import matern, rbf
from jaxcal.surrogates.base import ENOUGH_HELD_OUT, Fit, Grid, Params, check_runs, n_held_out
from jaxcal.surrogates.expansion import expand, fit_expansion
from jaxcal.surrogates.gp_tuning import embed, nugget, prior_mean, tune


@dataclass(frozen=True)
class GaussianProcess:
    r"""The posterior mean under one kernel for all outputs, tuned by marginal likelihood.

    .. math:: k = (1 - m)\, k_\text{RBF}(r) + m\, k_{5/2}(s r), \quad r = \lVert A (w(x) - w(x')) \rVert

    Each input passes through its own :math:`w(x) = \operatorname{asinh}(a (x - c))`, which spans linear to
    logarithmic, and the matrix :math:`A` finds the combinations of inputs that matter. Held-out runs are left
    out of the tuning as well as the solve, in the folds that the networks use, so that their errors compare fairly.

    Attributes:
        max_steps: Quasi-Newton steps for each tuning.
        max_tuning_runs: The tuning reads at most this many runs; the prediction uses all.

    References:
        Rasmussen and Williams (2006), sections 5.1 and 5.4; Snoek et al. (2014), *Input warping*.
    """

    max_steps: int = 60
    max_tuning_runs: int = 300

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        mean = y.mean(axis=0)
        y = y - mean
        tuning = np.arange(len(x))[-self.max_tuning_runs :]
        fold_size = n_held_out(len(x))
        held_out = []
        for first in range(0, min(len(x), ENOUGH_HELD_OUT), fold_size):
            used = tuning[(tuning < first) | (tuning >= first + fold_size)]
            kernel = tune(prior_mean(x.shape[1]), x[used], y[used], self.max_steps)
            params, left_out = _condition(kernel, x, y, fold_size)
            held_out.append(left_out[first : first + fold_size])
        if len(used) < len(tuning):
            params, _ = _condition(tune(kernel, x[tuning], y[tuning], self.max_steps // 2), x, y, fold_size)
        return Fit({**params, "mean": mean}, np.vstack(held_out) + mean)

    def predict(self, params: Params, x: Array) -> Array:
        return params["mean"] + expand(_correlation, params["expansion"], embed(params["kernel"], x))


def _correlation(kernel: Params, squared: Array) -> Array:
    rough = jax.nn.sigmoid(kernel["rough_logit"])
    return (1 - rough) * rbf(squared) + rough * matern(squared * jnp.exp(2 * kernel["log_rough_scale"]))


def _condition(kernel: Params, x: np.ndarray, y: np.ndarray, block: int) -> tuple[Params, np.ndarray]:
    expansion, held_out = fit_expansion(_correlation, kernel, embed(kernel, x, np), y, nugget(kernel), block)
    return {"kernel": kernel, "expansion": expansion}, held_out
