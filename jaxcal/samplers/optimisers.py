"""Bounded minimisers for a cheap loss. Each works in the unit cube, treats NaN as infinite and stays in the box."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError
from jaxcal.samplers.checks import check_counts, is_traced, scalar
from jaxcal.samplers.geometry import matmul
from jaxcal.samplers.target import as_pytree, full_precision

_GOLDEN = (3 - 5**0.5) / 2
_PROBES = 30


class Optimum(NamedTuple):
    """The best point found."""

    position: Array  #: Shape ``(p,)``.
    value: Array  #: The loss there. Infinite if it failed everywhere.
    n_evaluations: Array  #: Calls of the loss, over all starts.


class _Box(NamedTuple):
    loss: Callable[[Array], Array]
    lower: Array
    upper: Array
    start: Array  # in the unit cube

    def position(self, unit: Array) -> Array:
        position = self.lower + unit * (self.upper - self.lower)
        return position + jax.lax.stop_gradient(jnp.clip(position, self.lower, self.upper) - position)

    def value(self, unit: Array) -> Array:
        with full_precision():
            value = scalar(self.loss(self.position(unit)), "The loss").astype(unit.dtype)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def starts(self, key: Array, n: int) -> Array:
        return jax.random.uniform(key, (n, len(self.start)), self.start.dtype).at[0].set(self.start)

    def best(self, units: Array, values: Array, counts: Array) -> Optimum:
        return Optimum(self.position(units[jnp.argmin(values)]), values.min(), counts.sum())


def _box(loss: Callable[[Array], Array], lower: ArrayLike, upper: ArrayLike, start: ArrayLike | None) -> _Box:
    low, high = jnp.broadcast_arrays(jnp.atleast_1d(jnp.asarray(lower)) * 1.0, jnp.asarray(upper) * 1.0)
    if not is_traced(high) and not np.all(np.isfinite(high - low) & (low <= high)):
        raise JaxcalError(f"The bounds must be finite, with lower at most upper, not {low} and {high}.")
    unit = (
        jnp.full_like(low, 0.5) if start is None else (jnp.asarray(start) - low) / jnp.where(high > low, high - low, 1)
    )
    return _Box(as_pytree(loss), low, high, jnp.clip(unit, 0, 1))


def hill_climb(
    key: Array,
    loss: Callable[[Array], Array],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    start: ArrayLike | None = None,
    n_restarts: int = 0,
    n_steps: int = 2000,
) -> Optimum:
    """Try a random neighbour and keep it if it is better. The step size follows the one-fifth rule.

    Args:
        key: Random key.
        loss: Maps one point ``(p,)`` to a scalar.
        lower: Bounds, shape ``(p,)``.
        upper: Likewise.
        start: The box's centre by default.
        n_restarts: Further climbs, from uniform random points.
        n_steps: Neighbours tried in each climb.
    """
    check_counts(0, n_restarts=n_restarts, n_steps=n_steps)
    return _climb(key, _box(loss, lower, upper, start), n_steps, n_restarts + 1)


@partial(jax.jit, static_argnums=3)
def _climb(key: Array, box: _Box, n_steps: int, n: int) -> Optimum:
    def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        units, values, sizes = state
        noise = jax.random.normal(jax.random.fold_in(key, index + 1), units.shape, units.dtype)
        trials = jnp.clip(units + sizes[:, None] * noise, 0, 1)
        tried = jax.vmap(box.value)(trials)
        better = (tried < values) | (values == jnp.inf)
        sizes = jnp.clip(sizes * jnp.where(better, 1.2, 1.2**-0.25), 1e-7, 0.5)
        return jnp.where(better[:, None], trials, units), jnp.minimum(tried, values), sizes

    units = box.starts(jax.random.fold_in(key, 0), n)
    state = (units, jax.vmap(box.value)(units), jnp.full(n, 0.2, units.dtype))
    units, values, _ = jax.lax.fori_loop(0, n_steps, step, state)
    return box.best(units, values, jnp.full(n, n_steps + 1))


def powell(
    loss: Callable[[Array], Array],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    start: ArrayLike | None = None,
    max_iterations: int = 100,
) -> Optimum:
    """Powell's (1964) conjugate directions, with golden-section searches along lines bent to the box.

    Args:
        loss: Maps one point ``(p,)`` to a scalar.
        lower: Bounds, shape ``(p,)``.
        upper: Likewise.
        start: The box's centre by default.
        max_iterations: A cap on the passes over the directions. Each takes ``30 (p + 1)`` evaluations.
    """
    check_counts(max_iterations=max_iterations)
    return _powell(_box(loss, lower, upper, start), max_iterations)


def _search_line(box: _Box, unit: Array, value: Array, direction: Array) -> tuple[Array, Array]:
    def probe(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        low, best, high, value = state
        step = best + _GOLDEN * jnp.where(high - best > best - low, high - best, low - best)
        tried = box.value(jnp.clip(unit + step * direction, 0, 1))
        best, other = jnp.where(tried < value, step, best), jnp.where(tried < value, best, step)
        return (
            jnp.where(other < best, other, low),
            best,
            jnp.where(other > best, other, high),
            jnp.minimum(tried, value),
        )

    one = jnp.ones_like(value)
    _, best, _, value = jax.lax.fori_loop(0, _PROBES, probe, (-one, 0 * one, one, value))
    return jnp.clip(unit + best * direction, 0, 1), value


@jax.jit
def _powell(box: _Box, max_iterations: int) -> Optimum:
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
    return Optimum(box.position(unit), value, 1 + count * (p + 1) * _PROBES)


def gradient_descent(
    key: Array,
    loss: Callable[[Array], Array],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    start: ArrayLike | None = None,
    n_starts: int = 16,
    max_steps: int = 500,
) -> Optimum:
    """Projected gradient descent from several starts, with a damped BFGS metric so that it can follow a ridge.

    Args:
        key: Random key.
        loss: Maps one point ``(p,)`` to a scalar. Differentiable.
        lower: Bounds, shape ``(p,)``.
        upper: Likewise.
        start: The first start: the box's centre by default. The others are uniform.
        n_starts: Descents, run side by side.
        max_steps: A cap on each one's steps.
    """
    check_counts(n_starts=n_starts, max_steps=max_steps)
    return _descend_all(key, _box(loss, lower, upper, start), max_steps, n_starts)


class _Descent(NamedTuple):
    n_steps: Array
    unit: Array
    value: Array
    gradient: Array
    hessian: Array
    damping: Array
    moving: Array


@partial(jax.jit, static_argnums=3)
def _descend_all(key: Array, box: _Box, max_steps: int, n: int) -> Optimum:
    identity, eps = jnp.eye(len(box.start), dtype=box.start.dtype), jnp.finfo(box.start.dtype).eps

    def step(now: _Descent) -> _Descent:
        free = ~(((now.unit <= 0) & (now.gradient > 0)) | ((now.unit >= 1) & (now.gradient < 0)))
        metric = jnp.where(free & free[:, None], now.hessian, 0) + now.damping * identity
        proposed = -jnp.linalg.solve(metric, jnp.where(free, now.gradient, 0))
        trial = jnp.clip(now.unit + jnp.nan_to_num(proposed), 0, 1)
        value, gradient = jax.value_and_grad(box.value)(trial)
        moved, change = trial - now.unit, gradient - now.gradient
        bent, curvature = matmul(now.hessian, moved), jnp.sum(moved * change)
        updated = now.hessian + change * change[:, None] / curvature - bent * bent[:, None] / jnp.sum(moved * bent)
        better = value < now.value
        return _Descent(
            now.n_steps + 1,
            unit=jnp.where(better, trial, now.unit),
            value=jnp.where(better, value, now.value),
            gradient=jnp.where(better, gradient, now.gradient),
            hessian=jnp.where(better & (curvature > 0) & jnp.isfinite(updated).all(), updated, now.hessian),
            damping=now.damping * jnp.where(better, 1 / 3, 4),
            moving=jnp.isfinite(now.gradient).all() & ~(jnp.abs(proposed).max() < eps) & (now.damping > 0),
        )

    def descend(unit: Array) -> _Descent:
        value, gradient = jax.value_and_grad(box.value)(unit)
        damping = 10 * jnp.abs(gradient).max()
        first = _Descent(jnp.ones((), int), unit, value, gradient, damping * identity / 100, damping, jnp.asarray(True))
        return jax.lax.while_loop(lambda now: now.moving & (now.n_steps < max_steps), step, first)

    ends = jax.vmap(descend)(box.starts(key, n))
    return box.best(ends.unit, ends.value, ends.n_steps)
