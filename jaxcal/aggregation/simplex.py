"""Projections of each row onto the simplex. None sorts, as XLA's sort is slow on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_MOST_PAIRED = 128
_WIDEST_GAP = 80.0  # its exponential is finite in float32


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

    def threshold(support: Array) -> Array:
        kept = jnp.where(support, reach, 0)
        return (jnp.sum(kept * levels, axis=-1, keepdims=True) - 1) / kept.sum(axis=-1, keepdims=True)

    first = jnp.asarray(True) if near is None else near > 0
    return reach * jnp.maximum(levels - _highest(threshold, levels, first), 0)


def entropic_map(dual: Array) -> tuple[Array, Array]:
    """The softmax of each row, and the row less its maximum. Those logarithms let a weight come back from underflow."""

    def by_shifting() -> tuple[Array, Array]:
        shifted = dual - dual.max(axis=-1, keepdims=True)
        weights = jnp.exp(shifted)
        return weights * (1 / weights.sum(axis=-1, keepdims=True)), shifted

    def by_pairs() -> tuple[Array, Array]:  # no sum waits for a maximum, so an accelerator launches fewer kernels
        levels = jnp.maximum(dual, jnp.finfo(dual.dtype).min)  # two weights of zero must not give NaN
        gaps = levels[..., None, :] - levels[..., None]
        return 1 / jnp.exp(jnp.minimum(gaps, _WIDEST_GAP)).sum(axis=-1), -gaps.max(axis=-1)

    if dual.shape[-1] > _MOST_PAIRED:
        return by_shifting()
    return lax.platform_dependent(cpu=by_shifting, default=by_pairs)


def raise_to_floor(weights: Array, floor: float) -> Array:
    r"""The nearest weights in relative entropy that are all at least ``floor``: :math:`\max(\delta, w / c)`."""

    def least_kept(free: Array) -> Array:
        floored = jnp.sum(~free, -1, weights.dtype, keepdims=True)
        return floor * jnp.where(free, weights, 0).sum(-1, keepdims=True) / (1 - floor * floored)

    return floor * jnp.maximum(weights / _highest(least_kept, weights, weights > floor), 1)


def _highest(bound: Callable[[Array], Array], levels: Array, first: Array) -> Array:
    """The greatest of the lower bounds on a threshold that ``bound`` gives for each set of the highest ``levels``."""

    def by_newton() -> Array:  # each step drops a coordinate for good, so this ends
        def rise(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            return pair[1], lax.stop_gradient(jnp.maximum(pair[1], bound(levels > pair[1])))

        start = lax.stop_gradient(bound(first))
        pair = lax.while_loop(lambda pair: jnp.any(pair[1] > pair[0]), rise, (jnp.full_like(start, -jnp.inf), start))
        return bound(levels > pair[1])

    def by_trying_all() -> Array:  # on an accelerator, each test of a loop's end waits for the host
        return jax.vmap(lambda level: bound(levels >= level[..., None]), -1)(levels).max(axis=0)

    if levels.shape[-1] > _MOST_PAIRED:
        return by_newton()
    return lax.platform_dependent(cpu=by_newton, default=by_trying_all)


def first_least(values: Array) -> Array:
    """``argmin`` along the last axis. JAX's own fails to lower when float64 is enabled inside a caller's ``jit``."""
    last = values.shape[-1] - 1
    return jnp.where(values == values.min(axis=-1, keepdims=True), jnp.arange(last + 1), last).min(axis=-1)
