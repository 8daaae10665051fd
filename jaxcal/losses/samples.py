"""Series as the losses see them: one column per channel, and a mask of the samples that count."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError


class Samples(NamedTuple):
    """Both fields have shape ``(T, R)``. Values that do not count are zero, so that they spoil no gradient."""

    values: Array
    valid: Array

    @property
    def counts(self) -> Array:
        return self.valid.sum(axis=0, dtype=self.values.dtype)

    def only(self, valid: Array) -> "Samples":
        return Samples(jnp.where(valid, self.values, 0), self.valid & valid)

    def mean(self, values: Array) -> Array:
        """Each channel's mean of ``values`` over the samples that count; 0 if there are none."""
        return jnp.where(self.valid, values, 0).sum(axis=0) / jnp.maximum(self.counts, 1)


def unpaired(y: ArrayLike, z: ArrayLike, y_mask: ArrayLike | None, z_mask: ArrayLike | None) -> tuple[Samples, Samples]:
    """Two series of any lengths. NaN is a blank in the measured ``y``, but a failure in the simulated ``z``."""
    y, z = jnp.asarray(y), jnp.asarray(z)
    dtype = jnp.result_type(y, z, float)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise JaxcalError(f"The series are of type {dtype}. Pass real numbers.")
    first, second = _samples(y.astype(dtype), y_mask), _samples(z.astype(dtype), z_mask)
    if first.values.shape[1] != second.values.shape[1]:
        raise JaxcalError(f"The series have shapes {y.shape} and {z.shape}. Give both the same channels, as columns.")
    return first.only(~jnp.isnan(first.values)), second


def paired(y: ArrayLike, z: ArrayLike, mask: ArrayLike | None) -> tuple[Samples, Samples]:
    """Two series at the same times, with one mask."""
    first, second = unpaired(y, z, mask, None)
    if len(first.values) != len(second.values):
        raise JaxcalError(
            f"The series have {len(first.values)} and {len(second.values)} samples, and this loss compares them time "
            "by time. Interpolate one to the other's times, or use dtw."
        )
    return first, second.only(first.valid)


def to_front(values: Array, valid: Array) -> Array:
    """The rows of ``values`` where ``valid`` of shape ``(T,)`` holds, in order, and then zeros."""
    places = jnp.where(valid, jnp.cumsum(valid) - 1, len(values))
    return jnp.zeros_like(values).at[places].set(values, mode="drop")


def root(square: Array) -> Array:
    """A square root whose gradient at a perfect fit is 0 rather than NaN."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def _samples(series: Array, mask: ArrayLike | None) -> Samples:
    if series.ndim not in (1, 2) or not series.size:
        raise JaxcalError(
            f"A series has shape {series.shape}. Pass (times,) or (times, channels) with at least one sample, "
            "and use jax.vmap for a batch."
        )
    mask = jnp.ones(len(series), bool) if mask is None else jnp.asarray(mask, bool)
    if mask.shape not in (series.shape, series.shape[:1]):
        raise JaxcalError(
            f"A mask of shape {mask.shape} does not fit a series of shape {series.shape}. Make them equal."
        )
    values = series.reshape(len(series), -1)
    return Samples(values, jnp.ones(values.shape, bool)).only(mask.reshape(len(series), -1))
