"""Time series as plain dictionaries of float64 arrays, checked once where they enter."""

from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError, suggest

Series = dict[str, np.ndarray]
"""``"time"``, and one array of the same length for each channel. NaN marks a blank sample."""

# A logger that stutters repeats a few stamps. Many more mean a coarse clock, or several records in one table.
_MAX_CLASHING_SHARE = 0.05


class NotCovered(JaxcalError):
    """A simulated series does not span the measured times."""


def as_series(data: Any, *, source: str, rows: np.ndarray | None = None) -> Series:
    """Check measured data.

    Times must rise, or fall throughout, in which case the rows are reversed. Rows that share a time are merged into
    their mean, unless more than 5% of a channel's times hold different values. Date-times become seconds after the
    earliest one.

    Args:
        data: A mapping or DataFrame with a ``"time"`` column.
        source: What to call the data in messages.
        rows: The number that messages give each row. Counted from 1 by default.
    """
    columns = _columns(data, source)
    time = _times(columns.pop("time"), source)
    if not columns:
        raise JaxcalError(f"{source} has times but no channel. Add at least one measured channel.")
    channels = {name: _measured(values, name, len(time), source) for name, values in columns.items()}

    def row(index: Any) -> int:
        return int(index + 1 if rows is None else rows[index])

    dated = np.isfinite(time)
    for name, values in channels.items():
        if (bad := np.isinf(values)).any():
            raise JaxcalError(f"{source}: {name!r} is infinite in row {row(bad.argmax())}. Leave that cell blank.")
        if (blank := np.isnan(values)).all():
            raise JaxcalError(f"{source}: channel {name!r} is blank throughout. Leave it out of the channels.")
        if (bad := ~(dated | blank)).any():
            raise JaxcalError(f"{source}: row {row(bad.argmax())} has values but no time. Fill it in or delete it.")

    series = {"time": time, **channels}
    if dated.all() and (time[1:] > time[:-1]).all():
        return series
    order = np.flatnonzero(dated)
    if (np.diff(time[order]) <= 0).all():
        order = order[::-1]
    if (back := np.flatnonzero(np.diff(time[order]) < 0)).size:
        before, after = order[back[0]], order[back[0] + 1]
        raise JaxcalError(
            f"{source}: time steps backwards in row {row(after)}, from {time[before]:.15g} to {time[after]:.15g}. "
            "Sort the rows by time, or keep one record to a file."
        )
    series = {name: values[order] for name, values in series.items()}
    starts = np.flatnonzero(np.diff(series["time"], prepend=-np.inf))
    for name in channels:
        values = series[name]
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        clashes = starts[low < high]
        if len(clashes) > max(2, _MAX_CLASHING_SHARE * np.isfinite(low).sum()):
            raise JaxcalError(
                f"{source}: {len(clashes)} times repeat with different values of {name!r}, first in row "
                f"{row(order[clashes[0] + 1])}. Save the times with more digits, keep one record to a file, or "
                "average repeated measurements."
            )
        counts = np.maximum(np.add.reduceat(np.isfinite(values), starts, dtype=int), 1)
        series[name] = np.where(low < high, np.add.reduceat(np.nan_to_num(values), starts) / counts, low)
    return {**series, "time": series["time"][starts]}


def as_output(output: Any) -> Series:
    """Check and copy what a simulator returned.

    Times may repeat, as they do at events, and values need not be finite. A channel that is not one real number
    for each time becomes an empty array: it harms nothing unless :func:`resample` is asked for it.
    """
    source = "The simulator's output"
    columns = _columns(output, source)
    time = _times(columns.pop("time"), source).copy()
    if not np.isfinite(time).all():
        raise JaxcalError(f"{source} has times that are not finite.")
    if (back := np.flatnonzero(np.diff(time) < 0)).size:
        before, after = time[back[0] : back[0] + 2]
        raise JaxcalError(f"{source} steps backwards in time, from {before:.15g} to {after:.15g}. Sort it by time.")
    series = {"time": time}
    for name, column in columns.items():
        values = _real_vector(column)
        series[name] = values.copy() if values is not None and values.shape == time.shape else np.empty(0)
    return series


def resample(output: Series, channel: str, times: np.ndarray) -> np.ndarray:
    """A simulated channel, interpolated linearly to ascending ``times``. At an event it takes the later value.

    Raises:
        NotCovered: The output does not span ``times``.
        JaxcalError: The channel is missing, or is not one real number for each time.
    """
    time = output["time"]
    if channel not in output:
        spellings = [name for name in output if name.casefold() == channel.casefold()]
        if len(spellings) != 1:
            returned = [name for name in output if name != "time"]
            raise JaxcalError(f"The simulator returns no channel {channel!r}. {suggest(channel, returned)}")
        (channel,) = spellings
    if output[channel].shape != time.shape:
        raise JaxcalError(
            f"The simulator's channel {channel!r} is text, complex or of the wrong shape. "
            f"Return one real number for each of its {len(time)} times."
        )
    # Room for times that were summed or stored in float32, but never a real part of a step.
    slack = min(1e-5 * max(abs(time[0]), abs(time[-1])), 0.1 * (time[-1] - time[0]) / len(time))
    if len(times) and (times[0] < time[0] - slack or times[-1] > time[-1] + slack):
        raise NotCovered(
            f"The simulation covers times {time[0]:.10g} to {time[-1]:.10g}, but {channel!r} was measured from "
            f"{times[0]:.10g} to {times[-1]:.10g}. Simulate that whole span, or cut the data with a time window."
        )
    return np.interp(times, time, output[channel])


def _columns(data: Any, source: str) -> dict[str, Any]:
    """The named columns of a mapping, DataFrame or record array, with the time under ``"time"``."""
    if getattr(getattr(data, "dtype", None), "names", None):
        pairs = [(name, data[name]) for name in data.dtype.names]
    elif hasattr(data, "items"):
        pairs = [(str(name), values) for name, values in data.items()]
    else:
        raise JaxcalError(
            f"{source} is {'None' if data is None else 'of type ' + type(data).__name__}. "
            "It must be a dict or DataFrame such as {'time': t, 'speed': v}."
        )
    columns = dict(pairs)
    if len(columns) < len(pairs):
        raise JaxcalError(f"{source} has two columns of one name among {[name for name, _ in pairs]}. Rename one.")
    if "time" in columns:
        return columns
    if len(spellings := [name for name in columns if name.lower() == "time"]) == 1:
        return {"time": columns.pop(spellings[0]), **columns}
    index = getattr(data, "index", None)
    if index is not None and (str(index.name).lower() == "time" or index.dtype.kind in "mM"):
        return {"time": index, **columns}
    raise JaxcalError(f"{source} has no 'time' among {list(columns)[:20]}. Give its times under that name.")


def _times(column: Any, source: str) -> np.ndarray:
    kind = getattr(getattr(column, "dtype", None), "kind", "")
    if kind in ("m", "M") and len(column):
        ticks = np.asarray(column, dtype="datetime64[ns]" if kind == "M" else "timedelta64[ns]")
        column = (ticks - np.nanmin(ticks) if kind == "M" else ticks) / np.timedelta64(1, "s")
    time = _real_vector(column)
    if time is None or not time.size:
        raise JaxcalError(f"{source}: 'time' must be a list of numbers, with at least one.")
    return time


def _measured(column: Any, name: str, length: int, source: str) -> np.ndarray:
    values = _real_vector(column)
    if values is None:
        raise JaxcalError(f"{source}: channel {name!r} is not a list of real numbers. Leave it out of the channels.")
    if len(values) != length:
        raise JaxcalError(f"{source}: channel {name!r} has {len(values)} values for {length} times. Mark gaps by NaN.")
    return values


def _real_vector(column: Any) -> np.ndarray | None:
    """The column in float64, or None if it is text, complex, ragged or a matrix."""
    try:
        values = np.asanyarray(column)
        if values.dtype.kind in "cSUmM" or values.ndim == 0 or sum(size != 1 for size in values.shape) > 1:
            return None
        return np.ma.filled(values.astype(np.float64, copy=False), np.nan).reshape(-1)
    except (TypeError, ValueError):
        return None
