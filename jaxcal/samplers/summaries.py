"""Point estimates from weighted draws."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.model.kde import fit_kde
from jaxcal.samplers.weights import weighted_quantile


@jax.jit
def weighted_mean(draws: Array, weights: Array) -> Array:
    """The mean ``(p,)`` of draws ``(n, p)`` under weights ``(n,)`` of any scale."""
    origin = draws[jnp.argmax(weights)]
    return origin + jnp.sum(weights[:, None] * jnp.where(weights[:, None] > 0, draws - origin, 0), 0) / weights.sum()


@jax.jit
def marginal_mode(draws: Array, weights: Array) -> Array:
    """Each coordinate's most probable value ``(p,)``, under a weighted Gaussian KDE with Scott's bandwidth.

    Carlier (2024), section 4.6.2, calls this the MAP. It is not the joint mode, and can miss a curved ridge.
    """

    def mode(values: Array) -> Array:
        density = fit_kde(values, weights)
        low, high = (weighted_quantile(density.points[:, 0], weights, level) for level in (0.001, 0.999))
        coarse = jnp.linspace(low, high, 201)
        peak = coarse[jnp.argmax(density.log_prob(coarse[:, None]))]
        fine = jnp.clip(peak + (high - low) / 200 * jnp.linspace(-1, 1, 41, dtype=low.dtype), low, high)
        return fine[jnp.argmax(density.log_prob(fine[:, None]))]

    return jax.lax.map(mode, draws.T)
