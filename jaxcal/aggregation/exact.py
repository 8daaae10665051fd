"""The exact minimiser of a quadratic form on the simplex, at every time."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcal.aggregation.risk import exact_gradient, optimality_gap, times_in_cache
from jaxcal.aggregation.simplex import first_least
from jaxcal.numerics.chunks import map_chunks


class Solution(NamedTuple):
    """Optimal weights, with the certificate of their optimality."""

    weights: Array
    """Shape ``(T, M)``; each row is on the simplex."""
    gap: Array
    """Shape ``(T,)``; see :func:`optimality_gap`."""


class _Tableau(NamedTuple):
    swept: Array  # (M, M): the Gram matrix, swept on the support
    point: Array  # (M,)
    descent: Array  # (M,): minus the gradient
    support: Array  # (M,), boolean
    entering: Array  # the coordinate being raised


@jax.jit
def solve(moments: Array) -> Solution:
    r"""Minimise :math:`w^T C w` over the simplex, at each time.

    The problem is rescaled to non-negative least squares and solved by principal pivoting. A pivot costs
    :math:`M^2`, and the support stays affinely independent, so :math:`C` may be singular. Pass float64: a Gram
    matrix has half the digits of its data.

    Args:
        moments: Positive semi-definite matrices :math:`C`, shape ``(T, M, M)``.

    References:
        Carlier (2024), section 3.2, for the problem.
    """
    chex.assert_shape(moments, (None, moments.shape[-1], moments.shape[-1]))
    moments = moments.astype(jnp.result_type(moments, float))
    return map_chunks(_solve_together, moments, cpu_rows=times_in_cache(4 * moments[0].size))


def _solve_together(moments: Array) -> Solution:
    tableaus, scales = jax.vmap(_start)(moments)
    limit = 20 * moments.shape[-1]  # far above need; the gap would show it if rounding made the pivots cycle

    def unfinished(carry: tuple[int, _Tableau]) -> Array:
        return (carry[0] < limit) & jax.vmap(_can_improve)(carry[1]).any()

    _, tableaus = lax.while_loop(unfinished, lambda c: (c[0] + 1, jax.vmap(_pivot)(c[1])), (0, tableaus))
    weights = tableaus.point * scales
    weights /= weights.sum(axis=-1, keepdims=True)
    return Solution(weights, optimality_gap(exact_gradient(moments, weights), weights))


def _start(moments: Array) -> tuple[_Tableau, Array]:
    """The problem min u'Cu + s (sum u - 1)^2, u >= 0, with unit diagonal, so that a wild expert costs no digits."""
    variances = jnp.diagonal(moments)
    level = jnp.maximum(variances.min(), jnp.finfo(moments.dtype).eps ** 2 * variances.max())
    level = jnp.where(level == 0, 1, level)
    scale = lax.rsqrt(variances / level + 1)
    gram = (moments / level + 1) * scale * scale[:, None]
    return _Tableau(gram, jnp.zeros_like(scale), scale, jnp.zeros(scale.shape, bool), first_least(variances)), scale


def _can_improve(tableau: _Tableau) -> Array:
    tolerance = jnp.finfo(tableau.point.dtype).eps ** 0.75
    half_raised = (tableau.point > 0) & ~tableau.support
    return ((tableau.descent > tolerance) | half_raised)[tableau.entering]


def _pivot(tableau: _Tableau) -> _Tableau:
    """Raise one coordinate until its gradient vanishes and it joins the support, or another falls to 0 and leaves."""
    swept, point, descent, support, entering = tableau
    index, active = jnp.arange(point.size), _can_improve(tableau)
    column = swept[entering]
    to_minimum = jnp.where(column[entering] > 0, descent[entering] / column[entering], jnp.inf)
    to_zero = jnp.where(support & (column > 0), point / column, jnp.inf)
    joins = to_minimum <= to_zero.min()
    pivot = jnp.where(joins, entering, first_least(to_zero))
    step = jnp.where(active, jnp.minimum(to_minimum, to_zero.min()), 0)
    at_pivot = active & (index == pivot)

    point = jnp.maximum(point + step * jnp.where(support, -column, index == entering), 0)
    point = jnp.where(at_pivot & ~joins, 0, point)
    descent = jnp.where(support | at_pivot, 0, descent - step * column)
    support ^= at_pivot

    row = swept[pivot]
    factor = jnp.where(active, 1 / row[pivot], 0)
    row = jnp.where(at_pivot, jnp.where(joins, -1, 1), row)
    swept = jnp.where(at_pivot | at_pivot[:, None], 0, swept) - row * (factor * row)[:, None]
    return _Tableau(swept, point, descent, support, jnp.where(joins, first_least(-descent), entering))
