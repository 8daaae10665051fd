"""Projected quasi-Newton descent from several starts."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.optimisers.box import Bound, Box, Loss, Minimisation, Optimum, minimum, problem_of


def gradient_descent(
    key: Array,
    loss: Loss,
    lower: Bound,
    upper: Bound,
    *,
    start: Bound | None = None,
    n_starts: int = 16,
    max_steps: int = 500,
) -> Optimum:
    """Projected gradient descent from several starts, with a damped BFGS metric so that it can follow a ridge.

    Args:
        key: Random key.
        loss: Maps one point, in the form of the bounds, to a scalar. Differentiable.
        lower: The lower bounds, as a vector or any pytree of arrays.
        upper: The upper bounds, in the same form.
        start: The first start: the box's centre by default. The others are uniform.
        n_starts: Descents, run side by side.
        max_steps: A cap on each one's steps.
    """
    check_counts(n_starts=n_starts, max_steps=max_steps)
    return _descend_all(key, problem_of(loss, lower, upper, start), max_steps, n_starts)


class _Descent(NamedTuple):
    n_steps: Array
    unit: Array
    value: Array
    gradient: Array
    hessian: Array
    damping: Array
    moving: Array


@partial(jax.jit, static_argnums=3)
def _descend_all(key: Array, problem: Minimisation, max_steps: int, n: int) -> Optimum:
    return minimum(problem, partial(_search, key, max_steps, n))


def _search(key: Array, max_steps: int, n: int, box: Box) -> tuple[Array, Array, Array]:
    identity, eps = jnp.eye(len(box.start), dtype=box.start.dtype), jnp.finfo(box.start.dtype).eps

    def step(now: _Descent) -> _Descent:
        free = ~(((now.unit <= 0) & (now.gradient > 0)) | ((now.unit >= 1) & (now.gradient < 0)))
        metric = jnp.where(free & free[:, None], now.hessian, 0) + now.damping * identity
        proposed = -jnp.linalg.solve(metric, jnp.where(free, now.gradient, 0))
        trial = jnp.clip(now.unit + jnp.nan_to_num(proposed), 0, 1)
        value, gradient = jax.value_and_grad(box.value)(trial)
        moved, change = trial - now.unit, gradient - now.gradient
        bent, curvature = jnp.matmul(now.hessian, moved, precision="highest"), jnp.sum(moved * change)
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
    return ends.unit, ends.value, ends.n_steps
