"""A Gaussian process that learns the coordinates in which the simulator is smooth."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.data.spans import spans_of
from jaxcal.model.kernels import matern, rbf
from jaxcal.numerics.precision import float64
from jaxcal.numerics.quasi_newton import minimise
from jaxcal.surrogates.base import ENOUGH_HELD_OUT, QUICK_COMPILE, Fit, Grid, Params, check_runs, n_held_out
from jaxcal.surrogates.expansion import expand, fit_expansion

MIN_NUGGET = 1e-11
EVIDENCE = 2.0  # the outputs count as this many independent draws against the prior
ROOT_WIDTH = 48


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
        with float64():
            for first in range(0, min(len(x), ENOUGH_HELD_OUT), fold_size):
                used = (tuning < first) | (tuning >= first + fold_size)
                kernel = _tune(_prior_mean(x.shape[1]), x[tuning], y[tuning], used, self.max_steps)
                params, left_out = _condition(kernel, x, y, fold_size)
                held_out.append(left_out[first : first + fold_size])
            if not used.all():
                kernel = _tune(kernel, x[tuning], y[tuning], np.ones_like(used), self.max_steps // 2)
                params, _ = _condition(kernel, x, y, fold_size)
        return Fit({**params, "mean": mean}, np.vstack(held_out) + mean)

    def predict(self, params: Params, x: Array) -> Array:
        return params["mean"] + expand(_correlation, params["expansion"], _embed(params["kernel"], x))


def _prior_mean(p: int) -> Params:
    return {
        "log_scales": np.full(p, -0.5 * np.log(p)),
        "shear": np.zeros((p, p)),
        "log_bend": np.full(p, -0.7),
        "bend_at": np.zeros(p),
        "rough_logit": np.array(-1.0),
        "log_rough_scale": np.array(0.0),
        "log_nugget": np.array(-9.0),
    }


_PRIOR_SD = {
    "log_scales": 2.0,
    "shear": 0.3,
    "log_bend": 0.4,
    "bend_at": 1.0,
    "rough_logit": 5.0,
    "log_rough_scale": 1.0,
    "log_nugget": 8.0,
}


def _embed(kernel: Params, x: Any, xp: ModuleType = jnp) -> Any:
    def bent(u: Any) -> Any:
        return xp.arcsinh(xp.exp(kernel["log_bend"]) * (u - kernel["bend_at"]))

    warped = 2 * (bent(x) - bent(0.0)) / (bent(1.0) - bent(-1.0))
    return (warped + warped @ kernel["shear"]) * xp.exp(kernel["log_scales"])


def _correlation(kernel: Params, squared: Array) -> Array:
    rough = jax.nn.sigmoid(kernel["rough_logit"])
    return (1 - rough) * rbf(squared) + rough * matern(squared * jnp.exp(2 * kernel["log_rough_scale"]))


def _nugget(kernel: Params, xp: ModuleType = jnp) -> Any:
    return MIN_NUGGET + xp.exp(kernel["log_nugget"])


def _condition(kernel: Params, x: np.ndarray, y: np.ndarray, block: int) -> tuple[Params, np.ndarray]:
    expansion, held_out = fit_expansion(_correlation, kernel, _embed(kernel, x, np), y, _nugget(kernel, np), block)
    return {"kernel": kernel, "expansion": expansion}, held_out


def _from_standard(standard: Any, p: int) -> Params:
    means = sorted(_prior_mean(p).items())
    spans = zip(means, spans_of(mean.size for _, mean in means), strict=True)
    return {name: mean + _PRIOR_SD[name] * standard[span].reshape(mean.shape) for (name, mean), span in spans}


@partial(jax.jit, compiler_options=QUICK_COMPILE)
def _loss_and_gradient(standard: Array, x: Array, root: Array, used: Array) -> tuple[Array, Array]:
    """Minus the log posterior of the kernel, with the amplitude profiled out. Rows that are not used drop out."""
    n, identity = used.sum(), jnp.eye(len(x))

    def covariance(standard: Array) -> Array:
        kernel = _from_standard(standard, x.shape[1])
        z = _embed(kernel, x)
        norms = jnp.sum(z**2, axis=1)
        squared = jnp.maximum(norms[:, None] + norms - 2 * z @ z.T, 0.0) * (1 - identity)
        return jnp.where(used[:, None] & used, _correlation(kernel, squared) + _nugget(kernel) * identity, identity)

    matrix, pull_back = jax.vjp(covariance, standard)
    factor = jnp.linalg.cholesky(matrix)
    whitener = jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
    whitened = whitener @ root
    energy = jnp.sum(whitened**2)
    weights = whitener.T @ whitened
    loss = 0.5 * n * jnp.log(energy) + jnp.log(jnp.diag(factor)).sum() + 0.5 * standard @ standard / EVIDENCE
    (gradient,) = pull_back(0.5 * (whitener.T @ whitener - n / energy * weights @ weights.T))
    return loss, gradient + standard / EVIDENCE


def _tune(start: Params, x: np.ndarray, y: np.ndarray, used: np.ndarray, max_steps: int) -> Params:
    y = (y - y[used].mean(axis=0)) * used[:, None]
    if not y.any():
        return start
    # The likelihood reads y only through y yᵀ, so a root of fixed width compiles once for any number of outputs.
    left, singular, _ = np.linalg.svd(y, full_matrices=False)
    root = np.pad(left * singular / singular[0], ((0, 0), (0, ROOT_WIDTH)))[:, :ROOT_WIDTH]

    def objective(standard: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = map(np.asarray, _loss_and_gradient(standard, x, root, used))
        return (float(loss), gradient) if np.isfinite(loss + gradient.sum()) else (1e6, np.zeros_like(standard))

    mean = _prior_mean(x.shape[1])
    standard = np.concatenate([np.ravel(start[name] - mean[name]) / _PRIOR_SD[name] for name in sorted(mean)])
    found, _ = minimise(objective, standard, maxiter=max_steps, maxcor=30, ftol=1e-5)
    return _from_standard(found, x.shape[1])
