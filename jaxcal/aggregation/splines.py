"""Weights that are cubic splines of time."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.aggregation.accelerated import minimise
from jaxcal.aggregation.inputs import Channel, fit_by_channel, is_cross_validated
from jaxcal.aggregation.risk import error_moments, exact_gradient
from jaxcal.aggregation.simplex import first_least
from jaxcal.aggregation.validation import held_out_risks
from jaxcal.errors import JaxcalError

_INTERVALS = (0, 1, 2, 4, 8, 16, 32)
_MOST_INTERVALS = 1000
_OVERLAP = np.arange(-3, 4)  # a cubic B-spline meets three others on each side


def fit_spline_weights(
    key: Array,
    predictions: ArrayLike,
    targets: ArrayLike,
    n_intervals: int | str = "cv",
    *,
    times: ArrayLike | None = None,
    lengths: Sequence[int] | None = None,
) -> Array:
    r"""Twice differentiable weights :math:`W(t) = \sum_b \phi_b(t) V_b` with the least risk.

    Cubic B-splines :math:`\phi_b` are positive and sum to one, so rows :math:`V_b` on the simplex keep :math:`W` on it.
    Mirror descent finds them. It stops within 0.1% of the least risk, or after 50,000 steps.

    Args:
        key: Deals the scenarios into folds.
        predictions: Shape ``(n, T, M)``.
        targets: Shape ``(n, T)``.
        n_intervals: The cubic pieces in a channel, of equal duration, up to 1,000; 0 gives constant weights.
            ``"cv"`` cross-validates up to 32 for each channel.
        times: Shape ``(T,)``; evenly spaced by default.
        lengths: The number of times in each channel, if several are laid end to end.

    Returns:
        Weights of shape ``(T, M)``.
    """
    validated = is_cross_validated("n_intervals", n_intervals)
    if not validated and n_intervals not in range(_MOST_INTERVALS + 1):
        raise JaxcalError(f"n_intervals is {n_intervals}. Pass a whole number from 0 to {_MOST_INTERVALS}.")

    def fit(channel: Channel, key: Array) -> Array:
        if not validated:
            return _fit(error_moments(channel.errors), channel.quadrature, _basis(channel.times, int(n_intervals)))
        bases = [_basis(channel.times, count) for count in _INTERVALS]
        padded = [np.pad(basis, ((0, 0), (0, bases[-1].shape[1] - basis.shape[1]))) for basis in bases]
        return _fit_best(key, channel, np.stack(padded))

    return fit_by_channel(fit, predictions, targets, times, lengths, key)


def _basis(times: np.ndarray, n_intervals: int) -> np.ndarray:
    from scipy.interpolate import BSpline  # slow to import

    if n_intervals == 0:
        return np.ones((times.size, 1))
    knots = np.pad(np.linspace(0, 1, n_intervals + 1), 3, "edge")
    return BSpline.design_matrix(times, knots, 3).toarray()


@jax.jit
def _fit_best(key: Array, channel: Channel, bases: Array) -> Array:
    def fit(shares: Array) -> Array:
        moments = error_moments(channel.errors, shares)
        return jax.lax.map(lambda basis: _fit(moments, channel.quadrature, basis), bases)

    best = first_least(held_out_risks(key, channel, fit))
    return _fit(error_moments(channel.errors), channel.quadrature, bases[best])


@jax.jit
def _fit(moments: Array, quadrature: Array, basis: Array) -> Array:
    n_splines = basis.shape[1]
    neighbours = np.arange(n_splines)[:, None] + _OVERLAP
    exists, neighbours = (neighbours >= 0) & (neighbours < n_splines), neighbours % n_splines
    overlaps = quadrature[:, None, None] * basis[:, :, None] * basis[:, neighbours] * exists
    band = jnp.einsum("tbo,tij->boij", overlaps, moments, precision="highest")
    variances = jnp.diagonal(band[:, _OVERLAP.size // 2], axis1=1, axis2=2)
    rows, _ = minimise(
        lambda rows: exact_gradient(band, rows[0, neighbours]).sum(axis=1)[None], variances[None], entropic=True
    )
    weights = jnp.matmul(basis, rows[0], precision="highest")
    return jnp.where(jnp.isfinite(variances.sum()), weights, jnp.nan)
