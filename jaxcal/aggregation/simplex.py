"""Projections of each row onto the simplex. They use Newton's method, as XLA's sort is slow on a CPU."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax


def project(points: Array, reach: Array | None = None, near: Array | None = None) -> Array:
    r"""The nearest point of the simplex to each row, :math:`\max(v - \tau r, 0)`.

    Args:
        points: :math:`v`, shape ``(..., M)``.
        reach: :math:`r`, of the same shape, for the distance :math:`\sum_j (w_j - v_j)^2 / r_j`; ones by default.
        near: Weights with about the answer's support, to start from.
    """
    reach = jnp.ones_like(points) if reach is None else reach
    levels = points / reach
    levels -= levels.max(axis=-1, keepdims=True)

    def threshold(levels: Array, support: Array) -> Array:  # a lower bound, whatever the support
        kept = jnp.where(support, reach, 0)
        return (jnp.sum(kept * levels, axis=-1, keepdims=True) - 1) / kept.sum(axis=-1, keepdims=True)

    start = threshold(levels, jnp.asarray(True) if near is None else near > 0)
    return reach * jnp.maximum(levels - _rise_to_fixed_point(lambda x, t: threshold(x, x > t), levels, start), 0)


def raise_to_floor(weights: Array, floor: float) -> Array:
    r"""The nearest weights in relative entropy that are all at least ``floor``: :math:`\max(\delta, w / c)`."""

    def divisor(weights: Array, guess: Array) -> Array:
        free = (weights > floor * guess).astype(weights.dtype)
        return jnp.sum(free * weights, -1, keepdims=True) / (1 - floor * jnp.sum(1 - free, -1, keepdims=True))

    return jnp.maximum(weights / _rise_to_fixed_point(divisor, weights, jnp.ones_like(weights[..., :1])), floor)


def _rise_to_fixed_point(update: Callable[[Array, Array], Array], points: Array, start: Array) -> Array:
    """Each update drops at least one coordinate for good, so this ends. The last one carries the derivative."""
    frozen, start = lax.stop_gradient((points, start))

    def rise(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return pair[1], jnp.maximum(pair[1], update(frozen, pair[1]))

    return update(
        points,
        lax.while_loop(lambda pair: jnp.any(pair[1] > pair[0]), rise, (jnp.full_like(start, -jnp.inf), start))[1],
    )


def first_least(values: Array) -> Array:
    """``argmin`` along the last axis. JAX's own fails to lower when float64 is enabled inside a caller's ``jit``."""
    last = values.shape[-1] - 1
    return jnp.where(values == values.min(axis=-1, keepdims=True), jnp.arange(last + 1), last).min(axis=-1)
