"""Projected and mirror descent that find their own step size and stop on a certificate.

Plain descent needs about as many steps as the condition number, which nearly collinear experts make enormous. This is
the same update with Nesterov's momentum, and a step that follows the curvature along the path it takes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcal.aggregation.simplex import entropic_map, project

TOLERANCE = 1e-3  # of the risk
_MAX_STEPS = 50_000


class _State(NamedTuple):
    """A point is weights stacked on their gradient, so that one kernel updates both."""

    dual: Array  # the logarithms of the weights, in mirror descent
    point: Array
    # Two points, averaged by the steps: the iterates, which give the answer, and the points whose gradients were used,
    # which give a tighter certificate.
    averages: Array
    pace: Array  # the sum of the steps, and the estimated curvature


def minimise(hessian: Callable[[Array], Array], variances: Array, *, entropic: bool) -> tuple[Array, Array]:
    """Minimise several quadratic forms, each over a product of simplices, to within 0.1% of their minima.

    Args:
        hessian: Multiplies weights by each problem's positive semi-definite matrix.
        variances: The matrices' diagonals, shaped like the weights: ``(problems, simplices, M)``.
        entropic: Mirror descent if true, and projected descent otherwise.

    Returns:
        The weights, and for each problem whether the steps ran out first.
    """
    largest = variances.max(axis=(1, 2), keepdims=True)
    # Steps and first weights in inverse proportion to the variances, so that a wild expert does not slow the rest.
    reach = 1 / jnp.where(largest > 0, variances / largest + 1e-12, 1)
    reach /= reach.sum(axis=-1, keepdims=True)
    # A minimum of zero cannot be reached within any share of itself.
    negligible = _total(1e-9 * variances.min(axis=-1, keepdims=True) + 1e-16 * largest)

    def is_unfinished(state: _State) -> Array:
        weights, gradients = state.averages.swapaxes(0, 1)
        risks = _total(weights * gradients) / 2
        bounds = _total(gradients.min(axis=-1, keepdims=True)) - risks  # the least values of the tangents
        return risks[0] - jnp.maximum(*bounds) > TOLERANCE * risks[0] + negligible

    def advance(n_steps: int, carry: tuple[int, _State, Array]) -> tuple[int, _State, Array]:
        count, state, unfinished = carry
        for _ in range(n_steps):
            trial, stable = _try_step(state, hessian, None if entropic else reach)
            retry = state._replace(pace=jnp.stack([state.pace[0], 4 * state.pace[1]]))
            state = jax.tree.map(partial(jnp.where, stable & unfinished), trial, retry)
        return count + n_steps, state, is_unfinished(state)

    def run(steps_per_check: int) -> tuple[int, _State, Array]:
        step = partial(advance, steps_per_check)
        return lax.while_loop(lambda carry: (carry[0] < _MAX_STEPS) & carry[2].any(), step, first)

    point, pace = jnp.stack([reach, hessian(reach)]), jnp.stack([0 * largest, _total(reach**2 * variances)])
    start = _State(jnp.log(reach), point, jnp.stack([point, point]), pace)
    first = 0, start, is_unfinished(start)
    # On an accelerator, each check waits for the host.
    _, end, unfinished = lax.platform_dependent(cpu=partial(run, 1), default=partial(run, 4))
    return jnp.maximum(end.averages[0, 0], 0), unfinished[:, 0, 0]  # averaging can round to just below zero


def _try_step(state: _State, hessian: Callable[[Array], Array], reach: Array | None) -> tuple[_State, Array]:
    """One step, entropic if there is no ``reach``, and whether the curvature that it met was within the estimate."""
    (total_step, curvature), old = state.pace, state.point[0]
    step = (0.5 + jnp.sqrt(0.25 + curvature * total_step)) / curvature
    share = step / (total_step + step)
    # Gradients are linear in the weights, so the one at the look-ahead point costs no product.
    probe = state.averages[0] + share * (state.point - state.averages[0])
    push = step * probe[1]
    if reach is None:
        weights, dual = entropic_map(state.dual - push)
        # This bounds the entropy, with no logarithm to cancel.
        reach = jnp.maximum(jnp.maximum(weights, old), 1e-30)
    else:
        weights, dual = project(old - reach * push, reach, old), state.dual
    point = jnp.stack([weights, hessian(weights)])
    move, change = point - state.point
    stable = _total(move * (change - curvature * move / reach)) <= 0
    averages = state.averages + share * (jnp.stack([point, probe]) - state.averages)
    return _State(dual, point, averages, jnp.stack([total_step + step, 0.8 * curvature])), stable


def _total(values: Array) -> Array:
    return values.sum(axis=(-2, -1), keepdims=True)
