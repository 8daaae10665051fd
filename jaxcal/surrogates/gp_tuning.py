"""The kernel of :class:`GaussianProcess`, and its tuning. The tuning is in NumPy, since compiling would take longer."""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from jaxcal.data.spans import spans_of
from jaxcal.model.gaussian_process import gradient_in_places, profiled_likelihood, squared_gaps
from jaxcal.numerics.quasi_newton import minimise
from jaxcal.surrogates.base import Params

MIN_NUGGET = 1e-11
EVIDENCE = 2.0  # the outputs count as this many independent draws against the prior
ROOT_WIDTH = 48

_PRIOR_SD = {
    "log_scales": 2.0,
    "shear": 0.3,
    "log_bend": 0.4,
    "bend_at": 1.0,
    "rough_logit": 5.0,
    "log_rough_scale": 1.0,
    "log_nugget": 8.0,
}


def prior_mean(p: int) -> Params:
    return {
        "log_scales": np.full(p, -0.5 * np.log(p)),
        "shear": np.zeros((p, p)),
        "log_bend": np.full(p, -0.7),
        "bend_at": np.zeros(p),
        "rough_logit": np.array(-1.0),
        "log_rough_scale": np.array(0.0),
        "log_nugget": np.array(-9.0),
    }


def embed(kernel: Params, x: Any, xp: ModuleType = jnp) -> Any:
    """The coordinates in which the kernel is isotropic."""
    warped = _warp(kernel, x, xp)
    return (warped + warped @ kernel["shear"]) * xp.exp(kernel["log_scales"])


def nugget(kernel: Params) -> float:
    return MIN_NUGGET + float(np.exp(kernel["log_nugget"]))


def tune(start: Params, x: np.ndarray, y: np.ndarray, max_steps: int) -> Params:
    """The kernel of highest posterior density for runs ``(n, p)`` and ``(n, n_outputs)``."""
    y = y - y.mean(axis=0)
    if not y.any():
        return start
    left, singular, _ = np.linalg.svd(y, full_matrices=False)  # the likelihood reads y only through y yᵀ
    root, mean = (left * singular / singular[0])[:, :ROOT_WIDTH], prior_mean(x.shape[1])
    spans = dict(zip(mean, spans_of(one.size for one in mean.values()), strict=True))

    def kernel_at(scores: np.ndarray) -> Params:
        return {name: one + _PRIOR_SD[name] * scores[spans[name]].reshape(one.shape) for name, one in mean.items()}

    def objective(scores: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            loss, slopes = negative_log_likelihood(kernel_at(scores), x, root)
        gradient = np.concatenate([np.ravel(slopes[name]) * _PRIOR_SD[name] for name in mean]) + scores / EVIDENCE
        return (
            (loss + scores @ scores / 2 / EVIDENCE, gradient)
            if np.isfinite(loss + gradient.sum())
            else (1e6, 0 * scores)
        )

    first = np.concatenate([np.ravel(start[name] - mean[name]) / _PRIOR_SD[name] for name in mean])
    return kernel_at(minimise(objective, first, maxiter=max_steps, maxcor=30, ftol=1e-5)[0])


def negative_log_likelihood(kernel: Params, x: np.ndarray, y: np.ndarray) -> tuple[float, Params]:
    """Of the outputs, with their variance at its best, and its gradient in the kernel's settings."""
    z, n = embed(kernel, x, np), len(x)
    share, rate = expit(kernel["rough_logit"]), 5 * np.exp(2 * kernel["log_rough_scale"])
    squared = squared_gaps(z)
    distance = np.sqrt(rate * squared)
    smooth, decay = np.exp(-0.5 * squared), np.exp(-distance)
    falling = (1 + distance) * decay  # the Matérn term's slope in the squared distance is this times -rate / 6
    extra = falling + rate / 3 * squared * decay - smooth
    loss, by_covariance = profiled_likelihood(smooth + share * extra + nugget(kernel) * np.eye(n), y)
    by_rough = by_covariance * falling * (-share * rate / 6)
    by_z = gradient_in_places(by_rough + by_covariance * smooth * ((share - 1) / 2), z)
    by_sheared = by_z * np.exp(kernel["log_scales"])
    by_warped = by_sheared + by_sheared @ kernel["shear"].T
    slopes = {
        "log_scales": np.sum(by_z * z, axis=0),
        "shear": _warp(kernel, x, np).T @ by_sheared,
        "rough_logit": share * (1 - share) * np.vdot(by_covariance, extra),
        "log_rough_scale": 2 * np.vdot(by_rough, squared),
        "log_nugget": np.exp(kernel["log_nugget"]) * by_covariance.trace(),
    }
    for name in ("log_bend", "bend_at"):  # each input has its own warp, so one complex step gives every slope
        slopes[name] = np.sum(by_warped * _warp(kernel | {name: kernel[name] + 1e-20j}, x, np).imag, axis=0) * 1e20
    return float(loss), slopes


def _warp(kernel: Params, x: Any, xp: ModuleType) -> Any:
    def bent(u: Any) -> Any:
        return xp.arcsinh(xp.exp(kernel["log_bend"]) * (u - kernel["bend_at"]))

    return 2 * (bent(x) - bent(0.0)) / (bent(1.0) - bent(-1.0))
