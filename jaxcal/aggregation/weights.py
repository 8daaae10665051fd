"""The weights that minimise the risk at each time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.aggregation.accelerated import TOLERANCE, minimise
from jaxcal.aggregation.derivative import weights_tangent
from jaxcal.aggregation.exact import solve
from jaxcal.aggregation.inputs import ChannelErrors, Grid, fit_by_channel, is_cross_validated
from jaxcal.aggregation.risk import error_moments, exact_gradient, times_in_cache
from jaxcal.aggregation.smoothing import best_bandwidth, smooth_moments
from jaxcal.errors import check_choice
from jaxcal.numerics.chunks import map_chunks
from jaxcal.numerics.tracing import is_traced

_METHODS = ("exact", "projected", "mirror")


def fit_weights(
    key: Array,
    predictions: ArrayLike,
    targets: ArrayLike,
    method: str = "exact",
    smoothing: float | str = 0.0,
    *,
    times: ArrayLike | None = None,
    lengths: Sequence[int] | None = None,
) -> Array:
    r"""The blend of experts with the least mean squared error at each time.

    .. math:: W(t) = \arg\min_{w \ge 0, \sum w = 1} \frac1n \sum_i (w^T F_i(t) - y_i(t))^2

    Fit on scenarios that the experts have not seen. The work is done in float64 at any setting of JAX.

    Args:
        key: Deals the scenarios into folds when ``smoothing="cv"``.
        predictions: :math:`F`, shape ``(n, T, M)``: scenarios, times, experts.
        targets: :math:`y`, shape ``(n, T)``.
        method: ``"exact"``; or ``"projected"`` or ``"mirror"`` descent, which choose their own steps and stop within
            0.1% of the least risk. A time that 50,000 steps cannot bring that near goes to the exact solver.
        smoothing: The width of a kernel that pools the errors of nearby times, as a share of a channel's span.
            ``inf`` gives constant weights, and ``"cv"`` cross-validates a width for each channel.
        times: Shape ``(T,)``; evenly spaced by default. It matters only with smoothing.
        lengths: The number of times in each channel, if several are laid end to end. Smoothing never crosses a join.

    Returns:
        Weights of shape ``(T, M)``, each row on the simplex. Under ``jit``, times with non-finite data get NaN.
        Their derivative is that of the exact minimiser; there is none with ``smoothing="cv"``.

    References:
        Carlier (2024), chapter 3.
    """
    check_choice("method", method, _METHODS)
    validated = is_cross_validated("smoothing", smoothing)
    smoothed = is_traced(smoothing) or smoothing != 0

    def fit(channel: ChannelErrors, key: Array, bandwidth: Array | float) -> Array:
        moments = error_moments(channel.errors)
        if smoothed:
            bandwidth = best_bandwidth(key, channel) if validated else bandwidth
            moments = smooth_moments(moments, channel.times, channel.quadrature, bandwidth)
        return solve(moments).weights if method == "exact" else _descend(moments, entropic=method == "mirror")

    def derivative(weights: Array, _: list, grids: list[Grid], arguments: tuple, tangents: tuple) -> Array:
        data, changes = ((*group[:2], group[3]) for group in (arguments, tangents))
        if method != "exact":  # a descent does not identify the support
            weights = fit_weights(arguments[2], data[0], data[1], "exact", data[2] if smoothed else 0, **layout)
        return weights_tangent(weights, grids, data, changes, smoothed=smoothed)

    layout: dict[str, Any] = {"times": times, "lengths": lengths}
    settings = (key, 0.0 if validated else smoothing)
    rules: dict[str, Any] = {"pointwise": not smoothed, "derivative": None if validated else derivative}
    return fit_by_channel(fit, predictions, targets, times, lengths, *settings, **rules)


@partial(jax.jit, static_argnames="entropic")
def _descend(moments: Array, entropic: bool) -> Array:
    def together(chunk: Array) -> Array:
        variances = jnp.diagonal(chunk, axis1=1, axis2=2)[:, None]
        rows, unfinished = minimise(partial(exact_gradient, chunk[:, None]), variances, entropic=entropic)
        weights = jax.lax.cond(unfinished.any(), _exact_where_short, lambda _, weights: weights, chunk, rows[:, 0])
        return jnp.where(jnp.isfinite(variances.sum(axis=-1)), weights, jnp.nan)

    return map_chunks(together, moments, cpu_rows=times_in_cache(moments[0].size))


def _exact_where_short(moments: Array, weights: Array) -> Array:
    """Certificates lag behind the descent, so only the exact answer tells which times are really short."""
    exact = solve(moments).weights
    risk, least = (jnp.sum(w * exact_gradient(moments, w), axis=-1, keepdims=True) for w in (weights, exact))
    return jnp.where(risk > (1 + TOLERANCE) * least, exact, weights)
