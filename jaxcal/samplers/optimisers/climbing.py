"""Hill climbing."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.optimisers.box import Box, Optimum, box_of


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
    return _climb(key, box_of(loss, lower, upper, start), n_steps, n_restarts + 1)


@partial(jax.jit, static_argnums=3)
def _climb(key: Array, box: Box, n_steps: int, n: int) -> Optimum:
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
