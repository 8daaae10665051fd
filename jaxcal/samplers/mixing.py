"""How well a batch of chains has mixed, and how well it must."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

FORGOTTEN, _FAINT = 0.5, 0.15  # correlations
_SETTLED, _SLOW = 0.12, 0.17  # variances between chains, measured on curved ridges with exact answers
_USUAL_CHAINS = 200


class Mixing(NamedTuple):
    """Measured in coordinates where the cloud of particles is standard."""

    correlation: Array  # between the chains' starts and ends, in the slowest coordinate
    memory: Array  # those correlations summed over the coordinates
    between_chains: Array  # the variance of the chains' means, in the direction where it is largest, beyond chance

    @classmethod
    def of(cls, points: Array, n_steps: Array) -> "Mixing":
        """From the chains' starts, ends and means over ``n_steps``, stacked as ``(3, n_chains, p)``."""
        _, n_chains, p = points.shape
        shares = jnp.full(n_chains, 1 / n_chains, points.dtype)  # products, unlike sums, compile at once
        centred = points - (shares @ points)[:, None]
        (first, both), (_, second) = shares @ (centred[:2, None] * centred[:2])
        correlations = both / jnp.maximum(jnp.sqrt(first * second), 1e-24)
        variances = jax.lax.linalg.eigh(centred[2].T @ centred[2], symmetrize_input=False)[1] / n_chains
        # Sampling alone lifts the largest variance above the mean one (Marchenko and Pastur, 1967), and the means of
        # independent states would differ too.
        chance = ((1 + (p / n_chains) ** 0.5) ** 2 - 1) * variances.mean() + 1 / n_steps
        return cls(correlations.max(), correlations.sum(), jnp.maximum(variances[-1] - chance, 0))


def harmless_memory(n_chains: int, p: int, cross_fitted: bool) -> float:
    """The ``Mixing.memory`` that leaves the evidence unbiased: that of one slow direction, and the sum's own noise.

    With a cross-fitted move, a faint memory in every coordinate adds variance but hardly any bias.
    """
    return 1 + 2 * (p / n_chains) ** 0.5 + _FAINT * p * cross_fitted


def is_slow(mixing: Mixing, n_chains: int) -> Array:
    """Whether chains are so slow that the cloud may have lost its tails.

    The tails of a curved posterior fill several times more slowly than its core forgets a start, so a low correlation
    is not enough. Each chain must cross the cloud many times.
    """
    return mixing.between_chains > _SLOW * _allowance(n_chains)


def has_settled(mixing: Mixing, n_chains: int) -> Array:
    """Whether slow chains may stop. It asks for a margin, since the variance dips just when the tails are empty."""
    return mixing.between_chains <= _SETTLED * _allowance(n_chains)


def _allowance(n_chains: int) -> float:
    """Among more chains, fewer tails are lost in the first place."""
    return max(n_chains / _USUAL_CHAINS, 1) ** 0.5
