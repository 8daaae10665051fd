"""Kernel smoothing of the errors' moments over time."""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcal.aggregation.exact import solve
from jaxcal.aggregation.inputs import ChannelErrors
from jaxcal.aggregation.risk import error_moments
from jaxcal.aggregation.simplex import first_least
from jaxcal.aggregation.validation import held_out_risks

_BANDWIDTHS = (0.0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.08, 0.16, 0.4, float("inf"))


@jax.jit
def smooth_moments(moments: Array, times: Array, quadrature: Array, bandwidth: Array | float) -> Array:
    r"""Average moments over nearby times, at a cost linear in T on any grid.

    The kernel :math:`\exp(-2 |t - s| / h)` is applied twice, which makes a bell of standard deviation :math:`h`.
    It is positive, so the moments stay positive semi-definite.

    Args:
        moments: One channel's, shape ``(T, M, M)``.
        times: Increasing, shape ``(T,)``.
        quadrature: The share of the span that each time stands for, shape ``(T,)``.
        bandwidth: :math:`h`, in the units of ``times``. Zero changes nothing, and infinity gives the mean.
    """
    chex.assert_rank(moments, 3)
    chex.assert_shape([times, quadrature], moments.shape[:1])
    decay = jnp.exp(-2 * jnp.diff(times) / bandwidth).astype(moments.dtype)
    mass = quadrature.astype(moments.dtype)[:, None, None]

    def carry_on(total: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        return item[0] * (total + item[1]), total

    def convolve(values: Array) -> Array:
        zero = jnp.zeros_like(values[0])
        _, earlier = lax.scan(carry_on, zero, (jnp.pad(decay, (0, 1)), values))
        _, later = lax.scan(carry_on, zero, (jnp.pad(decay, (1, 0)), values), reverse=True)
        return earlier + values + later

    total = convolve(mass)
    return lax.fori_loop(0, 2, lambda _, values: convolve(mass * values) / total, moments)


@jax.jit
def best_bandwidth(key: Array, channel: ChannelErrors) -> Array:
    """The bandwidth whose exact weights do best on held-out scenarios."""
    bandwidths = jnp.array(_BANDWIDTHS)

    def fit(shares: Array) -> Array:
        moments = error_moments(channel.errors, shares)
        return lax.map(
            lambda h: solve(smooth_moments(moments, channel.times, channel.quadrature, h)).weights, bandwidths
        )

    return bandwidths[first_least(held_out_risks(key, channel, fit))]
