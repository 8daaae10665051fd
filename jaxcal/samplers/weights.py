"""Importance weights: normalising, effective size, resampling and the next temperature."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

_BISECTIONS = 16


def normalise(log_weights: Array) -> tuple[Array, Array]:
    """Weights that sum to one, and the log of their mean before. Zeros, and minus infinity, if all vanish."""
    top = jnp.max(log_weights)
    weights = jnp.exp(log_weights - jnp.where(top > -jnp.inf, top, 0))
    total = weights.sum()
    return weights / jnp.maximum(total, 1), top + jnp.log(total / log_weights.size)


def effective_size(weights: Array) -> Array:
    r"""Kish's effective sample size :math:`(\sum w)^2 / \sum w^2` of weights ``(n,)``; zero if all vanish."""
    chex.assert_rank(weights, 1)
    return weights.sum() ** 2 / jnp.maximum(jnp.sum(weights**2), jnp.finfo(weights.dtype).tiny)


def resample(key: Array, weights: Array, n: int) -> Array:
    """Indices ``(n,)`` by systematic resampling, in increasing order. A zero weight is never chosen.

    The weights need not be normalised.
    """
    chex.assert_rank(weights, 1)
    return systematic(jax.random.uniform(key), weights, n)


def systematic(offset: Array, weights: Array, n: int) -> Array:
    """:func:`resample`, given its one uniform number."""
    # Whole numbers sum exactly. Rounding in a parallel sum would give a zero weight some width.
    edges = jnp.cumsum(jnp.round(weights / weights.sum() * 2**30).astype(jnp.int32))
    points = (jnp.arange(n) + offset) / n * edges[-1]
    return jnp.searchsorted(edges, jnp.minimum(points.astype(jnp.int32), edges[-1] - 1), side="right")


def weighted_quantile(values: Array, weights: Array, level: Array | float) -> Array:
    """The least of ``values (n,)`` at or below which lies ``level`` of the weight, for levels in (0, 1]."""
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    n_bits = jnp.finfo(values.dtype).bits
    bits = jax.lax.bitcast_convert_type(values, f"uint{n_bits}")
    places = jnp.ones((), bits.dtype) << jnp.arange(n_bits, dtype=bits.dtype)
    ranks, wanted = jnp.where(bits >= places[-1], ~bits, bits | places[-1]), level * weights.sum()

    # The answer's rank is found bit by bit, since sorting takes longer than most simulators.
    def refine(rank: Array, place: Array) -> tuple[Array, None]:
        return jnp.where(jnp.where(ranks < rank + place, weights, 0).sum() < wanted, rank + place, rank), None

    rank = jax.lax.scan(refine, jnp.zeros((), bits.dtype), places, reverse=True)[0]
    return jnp.where(ranks <= rank, values, -jnp.inf).max()


def next_increment(log_likelihoods: Array, limit: Array, ess_fraction: Array) -> Array:
    """The rise in temperature, up to ``limit``, that keeps ``ess_fraction`` of the particles.

    If too few are possible for that, the rise is just enough to remove the others, so that moves can make up for them.
    """
    alive = log_likelihoods > -jnp.inf
    gaps = jnp.where(alive, jnp.max(log_likelihoods) - log_likelihoods, 0)
    wanted = ess_fraction * len(alive)

    def is_gentle(log_increment: Array) -> Array:
        return effective_size(jnp.where(alive, jnp.exp(-jnp.exp(log_increment) * gaps), 0)) >= wanted

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        gentle = is_gentle(middle)
        return jnp.where(gentle, middle, low), jnp.where(gentle, high, middle)

    # The search is on the log scale: a narrow likelihood needs first steps of 1e-20 and less.
    top, least = jnp.log(limit), 4 * jnp.finfo(gaps.dtype).tiny
    floor = jnp.log(jnp.maximum((1 - ess_fraction) / gaps.max(), least))
    low, high = jax.lax.fori_loop(0, _BISECTIONS, halve, (jnp.minimum(floor, top), top))
    return jnp.where(alive.sum(dtype=gaps.dtype) <= wanted, least, jnp.where(high == top, limit, jnp.exp(low)))
