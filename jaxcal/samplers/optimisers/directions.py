"""Powell's conjugate directions."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.optimisers.box import Bound, Box, Loss, Minimisation, Optimum, minimum, problem_of

_GOLDEN = (3 - 5**0.5) / 2
_PROBES = 30


def powell(loss: Loss, lower: Bound, upper: Bound, *, start: Bound | None = None, max_iterations: int = 100) -> Optimum:
    """Powell's (1964) conjugate directions, with golden-section searches along lines bent to the box.

    Args:
        loss: Maps one point, in the form of the bounds, to a scalar.
        lower: The lower bounds, as a vector or any pytree of arrays.
        upper: The upper bounds, in the same form.
        start: The box's centre by default.
        max_iterations: A cap on the passes over the directions. Each takes ``30 (p + 1)`` evaluations.
    """
    check_counts(max_iterations=max_iterations)
    return _powell(problem_of(loss, lower, upper, start), max_iterations)


def _search_line(box: Box, unit: Array, value: Array, direction: Array) -> tuple[Array, Array]:
    def probe(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, best, high, value = state
        step = best + _GOLDEN * jnp.where(high - best > best - low, high - best, low - best)
        tried = box.value(jnp.clip(unit + step * direction, 0, 1))
        best, other = jnp.where(tried < value, step, best), jnp.where(tried < value, best, step)
        low, high = jnp.where(other < best, other, low), jnp.where(other > best, other, high)
        return low, best, high, jnp.minimum(tried, value)

    one = jnp.ones_like(value)
    _, best, _, value = jax.lax.fori_loop(0, _PROBES, probe, (-one, 0 * one, one, value))
    return jnp.clip(unit + best * direction, 0, 1), value


@jax.jit
def _powell(problem: Minimisation, max_iterations: int) -> Optimum:
    return minimum(problem, partial(_search, max_iterations))


def _search(max_iterations: int, box: Box) -> tuple[Array, Array, Array]:
    p, eps = len(box.start), jnp.finfo(box.start.dtype).eps
    axes = jnp.eye(p, dtype=box.start.dtype)

    def follow(state: tuple[Array, Array], direction: Array) -> tuple[tuple[Array, Array], Array]:
        unit, value = _search_line(box, *state, direction)
        return (unit, value), state[1] - value

    def iterate(state: Any) -> Any:
        count, stalls, start, before, directions = state
        (unit, value), gains = jax.lax.scan(follow, (start, before), directions)
        net = (unit - start) / jnp.maximum(jnp.abs(unit - start).max(), eps)
        unit, value = _search_line(box, unit, value, net)
        # Directions that have become dependent also stall, so only a stall on fresh axes is the end.
        stalled = ~(before - value > eps**0.75 * jnp.abs(value))
        replaced = jnp.append(jnp.delete(directions, jnp.argmax(gains), 0, assume_unique_indices=True), net[None], 0)
        return count + 1, jnp.where(stalled, stalls + 1, 0), unit, value, jnp.where(stalled, axes, replaced)

    state = (jnp.zeros((), int), jnp.zeros((), int), box.start, box.value(box.start), axes)
    count, _, unit, value, _ = jax.lax.while_loop(lambda s: (s[0] < max_iterations) & (s[1] < 2), iterate, state)
    return unit[None], value[None], 1 + count * (p + 1) * _PROBES
