"""Checks on what users pass in, and its split into channels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.typing import ArrayLike

from jaxcal.data.spans import spans_of
from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import float64
from jaxcal.numerics.tracing import is_traced

_BLOCK_ENTRIES = 2**18

Grid = tuple[slice, np.ndarray, np.ndarray]  # a channel's place, its times and their quadrature


class ChannelErrors(NamedTuple):
    """One output's errors, on a clock that runs from 0 to 1."""

    errors: Array  # (n, T, M), float64
    times: np.ndarray  # (T,)
    quadrature: np.ndarray  # (T,), sums to one


def fit_by_channel(
    fit: Callable[..., Any],
    predictions: ArrayLike,
    targets: ArrayLike,
    times: ArrayLike | None = None,
    lengths: Sequence[int] | None = None,
    *settings: Any,
    pointwise: bool = False,
    derivative: Callable[..., Array] | None = None,
) -> Array:
    """Check the data, call ``fit(channel, *settings)`` in float64, and join the weights in the data's precision.

    A ``pointwise`` fit couples no two times. It gets large NumPy data block by block, which spares two whole copies.
    ``derivative(weights, notes, grids, arguments, tangents)`` gives the weights' tangent, in the data's precision. A
    fit may return a tuple, whose further entries are that channel's ``notes``.
    """
    predictions, targets = (x if isinstance(x, Array) else np.asarray(x) for x in (predictions, targets))
    if predictions.ndim != 3 or predictions.shape[:2] != targets.shape or not predictions.size:
        raise JaxcalError(
            f"Predictions have shape {predictions.shape} and targets {targets.shape}. "
            "Pass (scenarios, times, experts) and (scenarios, times), with at least one of each."
        )
    _check_finite(predictions, "predictions", "Drop that scenario or that expert.")
    _check_finite(targets, "targets", "Drop that scenario or that time.")
    dtype = jnp.result_type(predictions, float)
    n_times = targets.shape[1]
    grids = _channel_grids(n_times, times, lengths)

    arguments = (predictions, targets, *settings)
    traced = any(is_traced(argument) for argument in arguments)
    if pointwise and not traced and isinstance(predictions, np.ndarray):
        grids = _blocks(n_times, max(1, _BLOCK_ENTRIES // predictions[:, 0].size))

    def fit_all(predictions: Any, targets: Any, *settings: Any) -> tuple[Array, list]:
        with float64():
            channels = (ChannelErrors(_errors(predictions[:, part], targets[:, part]), *grid) for part, *grid in grids)
            fits = [fit(channel, *settings) for channel in channels]
            parts, *notes = zip(*(found if isinstance(found, tuple) else (found,) for found in fits), strict=True)
            return _join(list(parts), n_times, dtype), jax.tree.map(
                lambda x: x.astype(dtype), list(zip(*notes, strict=True))
            )

    # JAX's own rules for batching and derivatives would run after the float64 scope has closed, and fail.
    @jax.custom_jvp
    def transformable(*arguments: Any) -> tuple[Array, list]:
        return sequential_vmap(fit_all)(*arguments)

    @transformable.defjvp
    def with_tangent(arguments: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[tuple, tuple]:
        if derivative is None:
            raise JaxcalError(
                "These weights have no derivative, because they come from a choice that jumps as the data change. Use "
                "fit_spline_weights, or fit_weights with a number as its smoothing, or put jax.lax.stop_gradient on "
                "the data."
            )
        weights, notes = transformable(*arguments)
        change = derivative(weights, notes, grids, arguments, tangents)
        return (weights, notes), (change, jax.tree.map(jnp.zeros_like, notes))

    return (transformable if traced else fit_all)(*arguments)[0]


def is_cross_validated(name: str, amount: ArrayLike | str) -> bool:
    """Whether a setting is ``"cv"``. Otherwise it must be a number that is not negative."""
    if isinstance(amount, str) and amount == "cv":
        return True
    if is_traced(amount):
        return False
    if np.ndim(amount) or np.asarray(amount).dtype.kind not in "iuf" or not np.asarray(amount) >= 0:
        raise JaxcalError(f'{name} is {amount!r}. Pass a number that is not negative, or "cv" to cross-validate it.')
    return False


@jax.jit
def _errors(predictions: Array, targets: Array) -> Array:
    return predictions.astype(float) - targets.astype(float)[..., None]


@partial(jax.jit, static_argnums=(1, 2))
def _join(parts: list[Array], n_times: int, dtype: Any) -> Array:
    """End to end, but the last part ends at the last time."""
    joined = jnp.concatenate(parts, axis=-2)[..., :n_times, :]
    return joined.at[..., -parts[-1].shape[-2] :, :].set(parts[-1]).astype(dtype)


def _blocks(n_times: int, most: int) -> list[Grid]:
    """Of one length, so that one is compiled; the last overlaps its neighbour."""
    size = min(most, n_times)
    ((_, *grid),) = _channel_grids(size, None, None)
    return [
        (slice(start, start + size), grid[0], grid[1]) for start in (*range(0, n_times - size, size), n_times - size)
    ]


def _check_finite(values: Array | np.ndarray, name: str, remedy: str) -> None:
    if is_traced(values):
        return
    if not jnp.issubdtype(values.dtype, jnp.floating) and not jnp.issubdtype(values.dtype, jnp.integer):
        raise JaxcalError(f"The {name} are of type {values.dtype}. Pass real numbers.")
    if not (finite := np.isfinite(values)).all():
        first = np.unravel_index(finite.argmin(), finite.shape)
        raise JaxcalError(f"The {name} must be finite, but {name}{list(map(int, first))} is {values[first]}. {remedy}")


def _channel_grids(n_times: int, times: ArrayLike | None, lengths: Sequence[int] | None) -> list[Grid]:
    lengths = [n_times] if lengths is None else [int(length) for length in lengths]
    if sum(lengths) != n_times or min(lengths) < 1:
        raise JaxcalError(f"lengths is {lengths}. Give each channel's number of times, which must add up to {n_times}.")
    times = np.asarray(np.arange(n_times) if times is None else times, float)
    if times.shape != (n_times,):
        raise JaxcalError(f"times has shape {times.shape}. Give one time for each of the {n_times} steps.")
    grids = []
    for span in spans_of(lengths):
        elapsed = times[span] - times[span.start]
        if not (np.isfinite(elapsed).all() and (np.diff(elapsed) > 0).all()):
            raise JaxcalError("times must be finite and increase. If they start again at each channel, pass lengths.")
        widths = np.gradient(elapsed) if elapsed.size > 1 else np.ones(1)
        grids.append((span, elapsed / (elapsed[-1] or 1), widths / widths.sum()))
    return grids
