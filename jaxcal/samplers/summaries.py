"""Point estimates from weighted draws."""

from collections.abc import Callable
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.model.kde import fit_kde
from jaxcal.samplers.weights import weighted_quantile

Point = TypeVar("Point", bound=chex.ArrayTree)


@jax.jit
def weighted_mean(draws: Point, weights: Array) -> Point:
    """The mean of draws, an array or a pytree with ``n`` rows, under weights ``(n,)`` of any scale."""

    def mean(columns: Array) -> Array:
        origin, shares = columns[jnp.argmax(weights)], weights[:, None]
        return origin + jnp.sum(shares * jnp.where(shares > 0, columns - origin, 0), 0) / weights.sum()

    return _by_columns(mean, draws, weights)


@jax.jit
def marginal_mode(draws: Point, weights: Array) -> Point:
    """Each coordinate's most probable value, under a weighted Gaussian KDE with Scott's bandwidth.

    Carlier (2024), section 4.6.2, calls this the MAP. It is not the joint mode, and can miss a curved ridge.
    """

    def mode(values: Array) -> Array:
        density = fit_kde(values, weights)
        low, high = (weighted_quantile(density.points[:, 0], weights, level) for level in (0.001, 0.999))
        coarse = jnp.linspace(low, high, 201)
        peak = coarse[jnp.argmax(density.log_prob(coarse[:, None]))]
        fine = jnp.clip(peak + (high - low) / 200 * jnp.linspace(-1, 1, 41, dtype=low.dtype), low, high)
        return fine[jnp.argmax(density.log_prob(fine[:, None]))]

    return _by_columns(lambda columns: jax.lax.map(mode, columns.T), draws, weights)


def _by_columns(summary: Callable[[Array], Array], draws: Point, weights: Array) -> Point:
    chex.assert_rank(weights, 1)
    chex.assert_tree_shape_prefix(draws, weights.shape)
    return jax.tree.map(lambda leaf: summary(leaf.reshape(len(leaf), -1)).reshape(leaf.shape[1:]), draws)
