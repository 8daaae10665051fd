"""Weights that are cubic splines of time."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.aggregation.accelerated import minimise
from jaxcal.aggregation.banded import Band, band_of, finish, respond
from jaxcal.aggregation.inputs import ChannelErrors, Grid, fit_by_channel, is_cross_validated
from jaxcal.aggregation.risk import error_moments
from jaxcal.aggregation.simplex import first_least
from jaxcal.aggregation.validation import held_out_risks
from jaxcal.errors import JaxcalError

_INTERVALS = (0, 1, 2, 4, 8, 16, 32)
_MOST_INTERVALS = 1000

Spline = tuple[Array, Array, Array, Array]  # the weights, the basis, its rows on the simplex, and their support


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
    Mirror descent comes within 0.1% of the least risk, or stops after 50,000 steps. Newton steps then finish the work.

    Args:
        key: Deals the scenarios into folds.
        predictions: Shape ``(n, T, M)``.
        targets: Shape ``(n, T)``.
        n_intervals: The cubic pieces in a channel, of equal duration, up to 1,000; 0 gives constant weights.
            ``"cv"`` cross-validates up to 32 for each channel.
        times: Shape ``(T,)``; evenly spaced by default.
        lengths: The number of times in each channel, if several are laid end to end.

    Returns:
        Weights of shape ``(T, M)``. Their derivative is that of the exact minimiser, for the pieces that were chosen.
    """
    validated = is_cross_validated("n_intervals", n_intervals)
    if not validated and n_intervals not in range(_MOST_INTERVALS + 1):
        raise JaxcalError(f"n_intervals is {n_intervals}. Pass a whole number from 0 to {_MOST_INTERVALS}.")

    def fit(channel: ChannelErrors, key: Array) -> Spline:
        if not validated:
            return _fit(channel, _basis(channel.times, int(n_intervals)))
        bases = [_basis(channel.times, count) for count in _INTERVALS]
        padded = [np.pad(basis, ((0, 0), (0, bases[-1].shape[1] - basis.shape[1]))) for basis in bases]
        return _fit_best(key, channel, np.stack(padded))

    return fit_by_channel(fit, predictions, targets, times, lengths, key, derivative=_tangent)


def _basis(times: np.ndarray, n_intervals: int) -> np.ndarray:
    from scipy.interpolate import BSpline  # slow to import

    if n_intervals == 0:
        return np.ones((times.size, 1))
    knots = np.pad(np.linspace(0, 1, n_intervals + 1), 3, "edge")
    return BSpline.design_matrix(times, knots, 3).toarray()


@jax.jit
def _fit_best(key: Array, channel: ChannelErrors, bases: Array) -> Spline:
    def fit(shares: Array) -> Array:
        moments = error_moments(channel.errors, shares)
        return jax.lax.map(lambda basis: _weights(basis, _descend(band_of(moments, channel.quadrature, basis))), bases)

    return _fit(channel, bases[first_least(held_out_risks(key, channel, fit))])


@jax.jit
def _fit(channel: ChannelErrors, basis: Array) -> Spline:
    band = band_of(error_moments(channel.errors), channel.quadrature, basis)
    rows, support = finish(band, _descend(band))
    return _weights(basis, rows), basis, rows, support


def _descend(band: Band) -> Array:
    rows, _ = minimise(lambda rows: band.times(rows[0])[None], band.variances[None], entropic=True)
    return jnp.where(jnp.isfinite(band.variances.sum()), rows[0], jnp.nan)


def _weights(basis: Array, rows: Array) -> Array:
    return jnp.matmul(basis, rows, precision="highest")


def _tangent(weights: Array, notes: list, grids: list[Grid], arguments: tuple, tangents: tuple) -> Array:
    """On its support each row's gradient stays level, so the rows move against the change of that gradient."""

    def channel(grid: Grid, basis: Array, rows: Array, support: Array) -> Array:
        part, _, quadrature = grid

        def band_at(predictions: Array, targets: Array) -> Band:
            errors = (predictions[:, part] - targets[:, part, None]).astype(weights.dtype)
            return band_of(error_moments(errors), quadrature.astype(weights.dtype), basis)

        band, change = jax.jvp(band_at, arguments[:2], tangents[:2])
        return _weights(basis, respond(band, support > 0, change.times(rows)))

    return jnp.concatenate([channel(grid, *note) for grid, note in zip(grids, notes, strict=True)])
