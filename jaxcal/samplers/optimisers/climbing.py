"""Hill climbing."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.optimisers.box import Bound, Box, Loss, Minimisation, Optimum, minimum, problem_of


def hill_climb(
    key: Array,
    loss: Loss,
    lower: Bound,
    upper: Bound,
    *,
    start: Bound | None = None,
    n_restarts: int = 0,
    n_steps: int = 2000,
) -> Optimum:
    """Try a random neighbour and keep it unless it is worse. The step size follows the one-fifth rule.

    Args:
        key: Random key.
        loss: Maps one point, in the form of the bounds, to a scalar.
        lower: The lower bounds, as a vector or any pytree of arrays.
        upper: The upper bounds, in the same form.
        start: The box's centre by default.
        n_restarts: Further climbs, from uniform random points.
        n_steps: Neighbours tried in each climb.
    """
    check_counts(0, n_restarts=n_restarts, n_steps=n_steps)
    return _climb(key, problem_of(loss, lower, upper, start), n_steps, n_restarts + 1)


@partial(jax.jit, static_argnums=3)
def _climb(key: Array, problem: Minimisation, n_steps: int, n: int) -> Optimum:
    return minimum(problem, partial(_search, key, n_steps, n))


def _search(key: Array, n_steps: int, n: int, box: Box) -> tuple[Array, Array, Array]:
    def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        units, values, sizes = state
        noise = jax.random.normal(jax.random.fold_in(key, index + 1), units.shape, units.dtype)
        trials = jnp.clip(units + sizes[:, None] * noise, 0, 1)
        tried = jax.vmap(box.value)(trials)
        better = tried <= values  # on a plateau, or where the loss fails, the steps must grow
        sizes = jnp.clip(sizes * jnp.where(better, 1.2, 1.2**-0.25), 1e-7, 0.5)
        return jnp.where(better[:, None], trials, units), jnp.minimum(tried, values), sizes

    units = box.starts(jax.random.fold_in(key, 0), n)
    state = (units, jax.vmap(box.value)(units), jnp.full(n, 0.2, units.dtype))
    units, values, _ = jax.lax.fori_loop(0, n_steps, step, state)
    return units, values, jnp.full(n, n_steps + 1)
