"""Kernel expansions that stay accurate when JAX runs in float32.

An interpolating kernel model has weights of up to 1e11 that cancel. Its sum is therefore taken in a float64 scope,
from centres that float32 holds exactly and weights that are stored as two float32 halves.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.model.kernels import squared_distances
from jaxcal.numerics.precision import float64
from jaxcal.surrogates.base import Params
from jaxcal.surrogates.ridge import kernel_ridge

Correlation = Callable[[Params, Array], Array]
"""From a kernel's settings and squared distances to correlations."""


def fit_expansion(
    correlation: Correlation, settings: Params, x: np.ndarray, y: np.ndarray, penalty: float, block: int = 1
) -> tuple[Params, np.ndarray]:
    """The parameters for :func:`expand`, and predictions of the first runs, each made without its block of runs."""
    settings = jax.tree.map(lambda value: np.asarray(value, np.float32), settings)

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        with float64():
            return np.asarray(_gram(correlation, *_widen((settings, a, b))))

    centres, weights, held_out = kernel_ridge(kernel, x.astype(np.float32), y, penalty, block)
    high = weights.astype(np.float32)
    return {"settings": settings, "centres": centres, "high": high, "low": np.float32(weights - high)}, held_out


def expand(correlation: Correlation, params: Params, x: Array) -> Array:
    r""":math:`\sum_i k(x, c_i) w_i` at one point, in the precision of ``x``."""
    if x.dtype == jnp.float64:
        correlations, weights = _terms(correlation, params, x)
        return correlations @ weights
    return _expand_in_scope(correlation, params, x)


def _widen(tree: tuple) -> tuple:
    return jax.tree.map(lambda leaf: leaf.astype(np.float64), tree)


@partial(jax.jit, static_argnums=0)
def _gram(correlation: Correlation, settings: Params, a: Array, b: Array) -> Array:
    return correlation(settings, squared_distances(a, b))


def _terms(correlation: Correlation, params: Params, x: Array) -> tuple[Array, Array]:
    params, x = _widen((params, x))
    return correlation(params["settings"], squared_distances(x, params["centres"])), params["high"] + params["low"]


def _sum_terms(correlation: Correlation, params: Params, x: Array) -> Array:
    correlations, weights = _terms(correlation, params, x)
    return jnp.sum(correlations[:, None] * weights, axis=0)  # vmap would rebuild a matrix product in float32


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _expand_in_scope(correlation: Correlation, params: Params, x: Array) -> Array:
    with float64():
        return _sum_terms(correlation, params, x).astype(x.dtype)


@_expand_in_scope.defjvp
def _expand_tangent(correlation: Correlation, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Reverse mode transposes after the scope has closed, so it is handed a finished Jacobian.
    params, x = primals
    with float64():
        jacobian = jax.jacfwd(partial(_sum_terms, correlation, params))(x).astype(x.dtype)
    return _expand_in_scope(correlation, params, x), jacobian @ tangents[1]
