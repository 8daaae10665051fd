"""Whether new runs at the same inputs and seed reproduce a stored one."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from jaxcal.data.axis import axis_of
from jaxcal.data.series import channel_in, times_of
from jaxcal.errors import JaxcalError

Output = Mapping[str, np.ndarray]

_JITTER = 1e-4  # of a channel's spread: what another processor, thread count or warm start may do to a solver
_ROUNDING = 1e-9  # of its size
_SCATTERS = 3.0


def compared_channels(stored: Output, measured: Collection[str]) -> list[str]:
    """The time and the measured channels, or else all. Others may hold a clock's reading, or a process id."""
    names = []
    for channel in sorted(measured):
        with suppress(JaxcalError):
            names.append(channel_in(stored, channel))
    return ["time", *names] if names else list(stored)


def reproduces(stored: Output, again: Sequence[Output], channel: str) -> bool:
    """Whether a channel of ``stored`` lies within jitter of the new outputs, or within their own scatter.

    Both the values and their running means are compared. Noise cancels in the second, and a shift does not.
    """
    values = stored[channel]
    time = stored["time"][-len(values) :]  # a single number belongs to the end
    finite = np.isfinite(values)
    if not finite.any():
        return True
    if channel == "time":  # an adaptive solver chooses its own steps, so only the span counts
        values, rows = time[[0, -1]], np.array([times_of(output, axis_of(stored))[[0, -1]] for output in again])
    else:
        values, rows = values[finite], np.array([_at(time, output, channel)[finite] for output in again])
    size = np.abs(values).max() or 1.0
    errors = (rows - values) / size
    if not np.isfinite(errors).all():
        return False
    jitter = _JITTER * np.std(values / size) + _ROUNDING
    for view in (errors, np.cumsum(errors, axis=1) / len(values)):
        scatter = np.sqrt(np.mean([np.mean((one - other) ** 2) for one, other in combinations(view, 2)] or 0.0))
        if np.sqrt(np.mean(view**2)) > jitter + _SCATTERS * scatter:
            return False
    return True


def _at(time: np.ndarray, output: Output, channel: str) -> np.ndarray:
    """A channel at the stored run's times, and NaN if the output lacks it."""
    if len(time) == 1 and output.get(channel, time[:0]).size:
        return output[channel][-1:]
    if channel not in output or output[channel].shape != output["time"].shape:
        return np.full(len(time), np.nan)
    if output["time"].shape == time.shape and np.allclose(output["time"], time, rtol=0, atol=_ROUNDING * np.ptp(time)):
        return output[channel]
    return np.interp(time, output["time"], output[channel])
