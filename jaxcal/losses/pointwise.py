"""Losses that compare two series time by time, or by their moments."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import check_choice
from jaxcal.losses.samples import Samples, paired, root, to_front, unpaired


def rmse(y: ArrayLike, z: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    r"""The root mean square error, :math:`\sqrt{\mathrm{mean} (y - z)^2}`, over all times and channels.

    Args:
        y: Measured, shape ``(T,)`` or ``(T, R)``. NaN is a blank.
        z: Simulated, of the same shape.
        mask: True where a sample counts; shape ``(T,)``, or that of ``y``.

    Returns:
        A scalar. It is NaN if no sample counts, or if ``z`` is NaN at one that does.
    """
    first, second = paired(y, z, mask)
    return root(jnp.sum((first.values - second.values) ** 2) / first.counts.sum())


def mae(y: ArrayLike, z: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    r"""The mean absolute error, :math:`\mathrm{mean} |y - z|`. The arguments are those of :func:`rmse`."""
    first, second = paired(y, z, mask)
    return jnp.sum(jnp.abs(first.values - second.values)) / first.counts.sum()


def s_rmse(
    y: ArrayLike, z: ArrayLike, *, scale: str = "reference", reduction: str = "pooled", mask: ArrayLike | None = None
) -> Array:
    r"""The RMSE of standardised channels, so that their units do not matter.

    Args:
        y: Measured, shape ``(T,)`` or ``(T, R)``. NaN is a blank.
        z: Simulated, of the same shape.
        scale: ``"reference"`` divides both by the standard deviation of ``y``; for a constant channel, by its size, or
            by 1 if that is 0. ``"own"`` standardises each series by its own mean and deviation, which gives
            :math:`\sqrt{2 (1 - \rho)}` for a correlation :math:`\rho`, and sees neither an offset nor a gain.
        reduction: ``"pooled"`` takes one mean over all samples. ``"norm"`` gives :math:`\sqrt{\sum_r s_r^2}` of the
            channels' values :math:`s_r`.
        mask: True where a sample counts; shape ``(T,)``, or that of ``y``.

    References:
        Carlier (2024), sections 1.2.1 and 4.2.1.
    """
    check_choice("scale", scale, ("reference", "own"))
    check_choice("reduction", reduction, ("pooled", "norm"))
    first, second = paired(y, z, mask)
    mean, deviation, scores = _standardise(first)
    if scale == "own":
        residuals = scores - _standardise(second)[2]
    else:
        residuals = (first.values - second.values) / jnp.where(deviation > 0, deviation, jnp.where(mean == 0, 1, mean))
    squares = first.mean(residuals**2)
    if reduction == "pooled":
        return root(jnp.sum(squares * first.counts) / first.counts.sum())
    return jnp.where(first.valid.any(), root(squares.sum()), jnp.nan)


def deriv(y: ArrayLike, z: ArrayLike, *, mask: ArrayLike | None = None) -> Array:
    r""":math:`\mathrm{RMSE}(y, z) + \mathrm{RMSE}(\Delta y, \Delta z)`. The arguments are those of :func:`rmse`.

    :math:`\Delta` is the difference from the last sample that counts, not divided by the time step.
    """
    first, second = paired(y, z, mask)
    changes = jnp.diff(jax.vmap(to_front, 1, 1)(first.values - second.values, first.valid), axis=0)
    counted = jnp.arange(1, len(first.values))[:, None] < first.valid.sum(axis=0)
    n_changes = jnp.maximum(counted.sum(dtype=changes.dtype), 1)
    return rmse(y, z, mask=mask) + root(jnp.sum(changes**2, where=counted) / n_changes)


def stat(y: ArrayLike, z: ArrayLike, *, y_mask: ArrayLike | None = None, z_mask: ArrayLike | None = None) -> Array:
    """The Euclidean distance between the means, variances, skewnesses and kurtoses of all channels.

    The lengths may differ, as in :func:`dtw`. A constant channel has a skewness and a kurtosis of 0.
    """

    def moments(series: Samples) -> Array:
        mean, deviation, scores = _standardise(series)
        return jnp.stack([mean, deviation**2, series.mean(scores**3), series.mean(scores**4)])

    first, second = unpaired(y, z, y_mask, z_mask)
    return _unless_empty(root(jnp.sum((moments(first) - moments(second)) ** 2)), first, second)


def corr(y: ArrayLike, z: ArrayLike, *, y_mask: ArrayLike | None = None, z_mask: ArrayLike | None = None) -> Array:
    r"""The cross-correlation, averaged over all lags and channels: :math:`\sum y \sum z / (n + m - 1)`.

    It depends on the two sums alone, so it is no distance. The lengths may differ, as in :func:`dtw`.
    """
    first, second = unpaired(y, z, y_mask, z_mask)
    products = first.values.sum(axis=0) * second.values.sum(axis=0)
    return _unless_empty(jnp.mean(products / (first.counts + second.counts - 1)), first, second)


def _standardise(series: Samples) -> tuple[Array, Array, Array]:
    """Means, standard deviations and scores. Measuring from a sample makes a constant's deviation exactly 0."""
    origin = jnp.max(jax.lax.stop_gradient(series.values), axis=0, where=series.valid, initial=-jnp.inf)
    origin = jnp.where(series.valid.any(axis=0), origin, 0)
    offset = series.mean(series.values - origin)
    centred = jnp.where(series.valid, series.values - origin - offset, 0)
    deviation = root(series.mean(centred**2))
    return origin + offset, deviation, centred / jnp.where(deviation == 0, 1, deviation)


def _unless_empty(value: Array, *series: Samples) -> Array:
    return jnp.where(jnp.stack([each.counts for each in series]).all(), value, jnp.nan)
