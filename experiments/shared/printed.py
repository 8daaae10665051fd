"""Algorithms 6 and 7 of Carlier (2024), to the letter. Algorithm 6 samples wrongly, so jaxcal does not offer it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxcal.model.kde import KDE, fit_kde

_MAX_BATCHES = 2000


class Population(NamedTuple):
    draws: Array
    weights: Array  # zero for a particle that was not accepted
    n_rounds: int


@partial(jax.jit, static_argnames="n")
def algorithm_6(key: Array, density: Partial, low: Array, high: Array, n: int) -> tuple[Array, Array]:
    """``n`` uniform points of a box, each kept if ``U <= density(point)``, and whether that many were found.

    No bound divides the density, so the points follow ``min(density, 1)``.
    """

    def attempt(key: Array) -> tuple[Array, Array]:
        shares = jax.random.uniform(key, (n, len(low) + 1))
        points = low + shares[:, 1:] * (high - low)
        return points, shares[:, 0] <= density(points)

    return _gather(key, attempt, (n, len(low)))


def _gather(key: Array, attempt: Callable, shape: tuple[int, int]) -> tuple[Array, Array]:
    n = shape[0]

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        batch, count, kept = state
        points, accepted = attempt(jax.random.fold_in(key, batch))
        slots = jnp.where(accepted, count + jnp.cumsum(accepted) - 1, n)
        return batch + 1, count + accepted.sum(), kept.at[slots].set(points, mode="drop")

    _, count, kept = jax.lax.while_loop(
        lambda state: (state[0] < _MAX_BATCHES) & (state[1] < n), add, (0, 0, jnp.zeros(shape))
    )
    return kept, count >= n


def algorithm_7(
    key: Array, loss: Callable, draws: Array, tolerance: float, gamma: float, max_rounds: int
) -> Population:
    """RD-SMC from the prior's ``draws``, until no particle is accepted. The KDE takes Scott's bandwidth."""
    last = None
    for k in range(max_rounds):
        weights = _weigh(loss, draws, tolerance * max(k, 1) ** (-1 / gamma))
        if not weights.any():
            break
        last = Population(draws, weights, k + 1)
        draws, complete = _redraw(jax.random.fold_in(key, k), draws, weights)
        if not complete:
            warnings.warn(f"RD-SMC ends in round {k}, as Algorithm 6 accepts almost nothing.", stacklevel=2)
            break
    if last is None:
        raise RuntimeError("No prior draw came within the first tolerance.")
    return last


@jax.jit
def _weigh(loss: Callable, draws: Array, tolerance: Array) -> Array:
    distances = jax.vmap(loss)(draws)
    return jnp.where(distances <= tolerance, jnp.exp(-distances / tolerance), 0)


def _density(kde: KDE, mass: Array, points: Array) -> Array:
    return mass * jnp.exp(kde.log_prob(points))


@jax.jit
def _redraw(key: Array, draws: Array, weights: Array) -> tuple[Array, Array]:
    """The printed KDE is divided by the count of accepted particles, so its mass is their mean weight."""
    accepted, kde = weights[:, None] > 0, fit_kde(draws, weights)
    # So few particles span no volume, and a uniform point would never meet their KDE, so its kernel drops correlations.
    axes = jnp.diag(jnp.linalg.norm(kde.root, axis=1))
    kde = kde._replace(root=jnp.where(accepted.sum() <= 2 * draws.shape[1], axes, kde.root))
    mass = weights.sum() / accepted.sum()
    density = Partial(_density, kde, mass)
    low, high = draws.min(0, where=accepted, initial=jnp.inf), draws.max(0, where=accepted, initial=-jnp.inf)

    def thinned(key: Array) -> tuple[Array, Array]:
        """Algorithm 6's law, from the KDE's own draws. In a wide box the printed loop keeps one point in 10,000."""
        first, second = jax.random.split(key)
        points = kde.sample(first, (len(draws),))
        inside = ((low <= points) & (points <= high)).all(1)
        return points, inside & (jax.random.uniform(second, inside.shape) * density(points) <= 1)

    return jax.lax.cond(
        jnp.prod(high - low) > mass,
        lambda: _gather(key, thinned, draws.shape),
        lambda: algorithm_6(key, density, low, high, len(draws)),
    )
