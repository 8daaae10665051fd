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

from jaxcal.aggregation.descent import entropic_map
from jaxcal.aggregation.simplex import project

TOLERANCE = 1e-3  # of the risk
_MAX_STEPS = 50_000


class _State(NamedTuple):
    dual: Array  # the logarithms of the weights, in mirror descent
    weights: Array
    gradient: Array
    average: Array  # of the iterates, weighted by their steps: the answer
    average_gradient: Array
    probes: tuple[Array, Array]  # the same two for the points whose gradients were used: a tighter certificate
    total_step: Array
    curvature: Array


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

    def unfinished(state: _State) -> Array:
        risk = _total(state.average * state.average_gradient) / 2
        bound = jnp.maximum(_lower_bound(state.average, state.average_gradient), _lower_bound(*state.probes))
        return risk - bound > TOLERANCE * risk + negligible

    def advance(carry: tuple[int, _State]) -> tuple[int, _State]:
        count, state = carry
        trial, stable = _try_step(state, hessian, None if entropic else reach)
        retry = state._replace(curvature=4 * state.curvature)
        return count + 1, jax.tree.map(partial(jnp.where, stable & unfinished(state)), trial, retry)

    gradient = hessian(reach)
    start = _State(
        jnp.log(reach),
        reach,
        gradient,
        reach,
        gradient,
        (reach, gradient),
        jnp.zeros_like(largest),
        _total(reach**2 * variances),
    )
    _, end = lax.while_loop(lambda c: (c[0] < _MAX_STEPS) & unfinished(c[1]).any(), advance, (0, start))
    return jnp.maximum(end.average, 0), unfinished(end)[:, 0, 0]  # averaging can round to just below zero


def _try_step(state: _State, hessian: Callable[[Array], Array], reach: Array | None) -> tuple[_State, Array]:
    """One step, entropic if there is no ``reach``, and whether the curvature that it met was within the estimate."""
    step = (0.5 + jnp.sqrt(0.25 + state.curvature * state.total_step)) / state.curvature
    share = step / (state.total_step + step)

    def towards(old: Array, new: Array) -> Array:
        return old + share * (new - old)

    # Gradients are linear in the weights, so the one at the look-ahead point costs no product.
    probe = towards(state.average, state.weights), towards(state.average_gradient, state.gradient)
    push = step * probe[1]
    if reach is None:
        weights, dual = entropic_map(state.dual - push)
        # This bounds the entropy, with no logarithm to cancel.
        reach = jnp.maximum(jnp.maximum(weights, state.weights), 1e-30)
    else:
        weights, dual = project(state.weights - reach * push, reach, state.weights), state.dual
    gradient, move = hessian(weights), weights - state.weights
    stable = _total(move * (gradient - state.gradient)) <= state.curvature * _total(move**2 / reach)
    averages = towards(state.average, weights), towards(state.average_gradient, gradient)
    return _State(
        dual,
        weights,
        gradient,
        *averages,
        jax.tree.map(towards, state.probes, probe),
        state.total_step + step,
        0.8 * state.curvature,
    ), stable


def _lower_bound(weights: Array, gradient: Array) -> Array:
    """The least value of the tangent at ``weights``."""
    return _total(gradient.min(axis=-1, keepdims=True)) - _total(weights * gradient) / 2


def _total(values: Array) -> Array:
    return values.sum(axis=(1, 2), keepdims=True)
