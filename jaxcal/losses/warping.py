"""Losses that let one series run ahead of the other."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.losses.pointwise import rmse
from jaxcal.losses.samples import Samples, paired, to_front, unpaired
from jaxcal.losses.wavefront import Cells, Recursion, warp
from jaxcal.numerics.tracing import is_traced


class _Cost(NamedTuple):
    of_difference: Callable[[Array], Array]
    degree: int


_COSTS = {"squared": _Cost(jnp.square, 2), "absolute": _Cost(jnp.abs, 1)}


def dtw(
    y: ArrayLike,
    z: ArrayLike,
    *,
    cost: str = "squared",
    band: int | None = None,
    y_mask: ArrayLike | None = None,
    z_mask: ArrayLike | None = None,
) -> Array:
    r"""Dynamic time warping: the summed cost of the cheapest path that matches two series.

    .. math:: D_{ij} = c(y_i - z_j) + \min(D_{i-1,j}, D_{i,j-1}, D_{i-1,j-1})

    Channels share one path, and their costs add. A time that is blank or masked in any channel is left out.

    Args:
        y: Measured, shape ``(n,)`` or ``(n, R)``. NaN is a blank.
        z: Simulated, shape ``(m,)`` or ``(m, R)``.
        cost: ``"squared"`` or ``"absolute"``. No root is taken.
        band: The greatest shift :math:`|i - j|`, in samples; at least the difference of the lengths.
        y_mask: True where ``y`` counts, such as before the padding of a batch.
        z_mask: The same for ``z``.

    Returns:
        A scalar. It is NaN if a series has no samples or ``z`` is not finite, and infinite if masks leave no path in
        the band.

    References:
        Carlier (2024), section 1.2.1.
    """
    return _last_cell(*_checked(y, z, y_mask, z_mask, cost, band), 1.0, _cheapest, cost, band)


def soft_dtw(
    y: ArrayLike,
    z: ArrayLike,
    *,
    gamma: ArrayLike = 0.01,
    cost: str = "squared",
    band: int | None = None,
    y_mask: ArrayLike | None = None,
    z_mask: ArrayLike | None = None,
) -> Array:
    r"""Soft-DTW, :math:`-\gamma \log \sum_{\text{paths}} \exp(-\text{cost} / \gamma)`: smooth, but it can be negative.

    ``gamma`` is positive and in the units of the cost. The other arguments are those of :func:`dtw`.

    References:
        Cuturi and Blondel (2017).
    """
    _check_settings(gamma=gamma)
    return gamma * _last_cell(*_checked(y, z, y_mask, z_mask, cost, band), gamma, _softest, cost, band)


def soft_dtw_divergence(
    y: ArrayLike,
    z: ArrayLike,
    *,
    gamma: ArrayLike = 0.01,
    cost: str = "squared",
    band: int | None = None,
    y_mask: ArrayLike | None = None,
    z_mask: ArrayLike | None = None,
) -> Array:
    r""":math:`\ell(y, z) - \ell(y, y) / 2 - \ell(z, z) / 2` for :math:`\ell` = :func:`soft_dtw`: 0 for equal series.

    References:
        Blondel, Mensch and Vert (2021).
    """
    _check_settings(gamma=gamma)
    first, second = _checked(y, z, y_mask, z_mask, cost, band)
    soft = partial(_last_cell, gamma=gamma, cell=_softest, cost=cost, band=band)
    return gamma * (soft(first, second) - (soft(first, first) + soft(second, second)) / 2)


def dilate(
    y: ArrayLike,
    z: ArrayLike,
    *,
    alpha: ArrayLike = 0.5,
    gamma: ArrayLike = 0.01,
    cost: str = "squared",
    band: int | None = None,
    y_mask: ArrayLike | None = None,
    z_mask: ArrayLike | None = None,
) -> Array:
    r"""DILATE: :func:`soft_dtw` for the shape, and the soft path's distance from the diagonal for the timing.

    .. math:: \alpha \ell(y, z) + (1 - \alpha) \sum_{ij} \frac{\partial \ell}{\partial c_{ij}} \frac{(i - j)^2}{n m}

    References:
        Le Guen and Thome (2019).
    """
    _check_settings(gamma=gamma, alpha=alpha)
    first, second = _checked(y, z, y_mask, z_mask, cost, band)
    shape, shifts = (_last_cell(first, second, gamma, cell, cost, band) for cell in (_softest, _expected_shifts))
    area = first.valid.all(axis=1).sum(dtype=shape.dtype) * second.valid.all(axis=1).sum(dtype=shape.dtype)
    return jnp.where(jnp.isinf(shape), shape, alpha * gamma * shape + (1 - jnp.asarray(alpha)) * shifts / area)


def mix(
    y: ArrayLike, z: ArrayLike, *, alpha: ArrayLike = 0.5, band: int | None = None, mask: ArrayLike | None = None
) -> Array:
    r""":math:`\alpha\,\mathrm{RMSE} + (1 - \alpha)\,\mathrm{DTW}`, with DTW's absolute cost divided by the samples.

    The series have one shape, ``(T,)`` or ``(T, R)``.

    References:
        Carlier (2024), section 1.2.1.
    """
    _check_settings(alpha=alpha)
    first, second = paired(y, z, mask)
    warped = dtw(first.values, second.values, cost="absolute", band=band, y_mask=first.valid, z_mask=first.valid)
    n_samples = first.valid.all(axis=1).sum(dtype=warped.dtype) * first.values.shape[1]
    return alpha * rmse(y, z, mask=mask) + (1 - jnp.asarray(alpha)) * warped / n_samples


def _check_settings(gamma: ArrayLike = 1, alpha: ArrayLike = 0) -> None:
    if not is_traced(gamma) and not 0 < np.asarray(gamma) < np.inf:
        raise JaxcalError(f"gamma is {gamma!s}. Pass a positive number, or use dtw, which is the limit at 0.")
    if not is_traced(alpha) and not 0 <= np.asarray(alpha) <= 1:
        raise JaxcalError(f"alpha is {alpha!s}. Pass a number from 0 to 1.")


def _checked(
    y: ArrayLike, z: ArrayLike, y_mask: ArrayLike | None, z_mask: ArrayLike | None, cost: str, band: int | None
) -> tuple[Samples, Samples]:
    check_choice("cost", cost, _COSTS)
    first, second = unpaired(y, z, y_mask, z_mask)
    if band is None:
        return first, second
    if not isinstance(band, int | np.integer) or band < 0:
        raise JaxcalError(f"band is {band}. Pass a whole number of samples, 0 or more; under jit it must be static.")
    n, m = len(first.values), len(second.values)
    if y_mask is None and z_mask is None:
        if not is_traced(first.valid):
            n = int(first.valid.all(axis=1).sum()) or m
        if band < abs(n - m):
            raise JaxcalError(f"A band of {band} cannot join {n} samples to {m}. The smallest band is {abs(n - m)}.")
    return first, second


@partial(jax.jit, static_argnames=("cell", "cost", "band"))
def _last_cell(y: Samples, z: Samples, gamma: Array, cell: Callable[..., Cells], cost: str, band: int | None) -> Array:
    """The recursion's result for costs divided by gamma, which then needs no place in it."""
    y, z = sorted((y, z), key=lambda series: len(series.values))  # a diagonal is as long as the first
    if band is not None and band >= len(z.values) - 1:
        band = None
    recursion = Recursion(cell, 2 if cell is _expected_shifts else 1, _COSTS[cost].of_difference, band)
    dtype = jnp.promote_types(y.values.dtype, jnp.float32)
    scale = jnp.asarray(gamma, dtype) ** (-1 / _COSTS[cost].degree)
    rows = [series.valid.all(axis=1) for series in (y, z)]
    lengths = jnp.stack([valid.sum() for valid in rows])
    first, second = (to_front(series.values, valid).astype(dtype) for series, valid in zip((y, z), rows, strict=True))
    origin = lax.stop_gradient(first[0]) if cell is not _cheapest else 0  # so that scaling rounds away no digits
    result = warp(recursion, scale * (first - origin), scale * (second - origin), lengths)
    if band is not None:
        result = jnp.where(jnp.abs(lengths[0] - lengths[1]) > band, jnp.inf, result)
    return jnp.where((lengths.min() > 0) & jnp.isfinite(first).all() & jnp.isfinite(second).all(), result, jnp.nan)


def _cheapest(cost: Array, shift: Array, diagonal: Cells, above: Cells, left: Cells) -> Cells:
    return (cost + jnp.minimum(diagonal[0], jnp.minimum(above[0], left[0])),)


def _softest(cost: Array, shift: Array, diagonal: Cells, above: Cells, left: Cells) -> Cells:
    return (cost + _soft_minimum(diagonal[0], above[0], left[0]),)


def _expected_shifts(cost: Array, shift: Array, *neighbours: Cells) -> Cells:
    """The soft cost, and its derivative when every cell's cost grows by its squared shift."""
    costs, slopes = zip(*neighbours, strict=True)
    least, shifts = jax.jvp(_soft_minimum, costs, slopes)
    return cost + least, shift**2 + shifts


@jax.custom_jvp
def _soft_minimum(a: Array, b: Array, c: Array) -> Array:
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    least = jnp.minimum(low, c)
    total = 1 + jnp.exp(least - high) + jnp.exp(least - jnp.maximum(low, c))  # the least cost's term is 1
    return least - _log_up_to_three(total)


@_soft_minimum.defjvp
def _soft_minimum_jvp(costs: Cells, tangents: Cells) -> tuple[Array, Array]:
    least = lax.stop_gradient(jnp.minimum(costs[0], jnp.minimum(costs[1], costs[2])))
    a, b, c = (jnp.exp(least - cost) for cost in costs)
    total = a + b + c
    return least - _log_up_to_three(total), (a * tangents[0] + b * tangents[1] + c * tangents[2]) / total


def _log_up_to_three(x: Array) -> Array:
    """The logarithm on [1, 3]. XLA does not vectorise its own in float64, so there it is the series of artanh."""
    if x.dtype != "float64":
        return jnp.log(x)
    ratio = (x - 3**0.5) / (x + 3**0.5)
    series = reduce(lambda total, k: total * ratio**2 + 2 / k, range(27, 0, -2), jnp.zeros_like(x))
    return np.log(3) / 2 + ratio * series
