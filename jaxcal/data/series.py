"""Time series as plain dictionaries of float64 arrays, checked once where they enter."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np

from jaxcal.data.axis import NO_DATE, NOTE, TIME, Axis, axis_named, axis_of, on_axis
from jaxcal.data.repeated_times import Keep, with_repeats_resolved
from jaxcal.errors import JaxcalError, suggest

Series = dict[str, np.ndarray]
"""``"time"``, and one array of the same length for each channel. NaN marks a blank sample."""

_UNREAD = "unread: "
_SEVERAL = (
    "If the table holds several records, name the column that tells them apart as by, in read_experiments or in a "
    "study file."
)


def unread_notes(unread: Mapping[str, str]) -> Series:
    """Empty arrays for an output's unreadable columns, and further ones whose names hold each column's fault."""
    return dict.fromkeys([*unread, *(f"{_UNREAD}{name}: {fault}" for name, fault in unread.items())], np.empty(0))


class NotCovered(JaxcalError):
    """A simulated series does not span the measured times."""


def as_series(
    data: Any, *, source: str, axis: Axis | None = None, rows: np.ndarray | None = None, keep: Keep = "means"
) -> Series:
    """Check measured data.

    Times must rise, or fall throughout, in which case the rows are reversed. Rows that share a time are merged into
    their mean or, at a step, into the value after it. Date-times become seconds after the earliest one.

    Args:
        data: A mapping or DataFrame with a ``"time"`` column.
        source: What to call the data in messages.
        axis: Their axis, if they do not remember it. Its own name may then stand for ``"time"``.
        rows: The number that messages give each row. Counted from 1 by default.
        keep: What stays of rows that share a time and differ.
    """
    time, columns, axis = _split(data, source, axis or axis_of(data))
    if not columns:
        raise JaxcalError(f"{source} has times but no channel. Add at least one measured channel.")
    channels = {name: _measured(values, name, len(time), source) for name, values in columns.items()}

    def row(index: Any) -> int:
        return int(index + 1 if rows is None else rows[index])

    timed = np.isfinite(time)
    for name, values in channels.items():
        if (bad := np.isinf(values)).any():
            raise JaxcalError(f"{source}: {name!r} is infinite in row {row(bad.argmax())}. Leave that cell blank.")
        if (blank := np.isnan(values)).all():
            raise JaxcalError(f"{source}: channel {name!r} is blank throughout. Leave it out of the channels.")
        if (bad := ~(timed | blank)).any():
            raise JaxcalError(f"{source}: row {row(bad.argmax())} has values but no time. Fill it in or delete it.")

    series = {"time": time, **channels}
    if timed.all() and (time[1:] > time[:-1]).all():
        return on_axis(series, axis)
    order = np.flatnonzero(timed)
    if (np.diff(time[order]) <= 0).all():
        order = order[::-1]
    if (np.diff(time[order]) < 0).any():
        raise _out_of_order(time[order], axis, lambda index: row(order[index]), source, f" {_SEVERAL}")
    series = {name: values[order] for name, values in series.items()}
    return on_axis(with_repeats_resolved(series, keep, lambda index: row(order[index]), source), axis)


def _out_of_order(time: np.ndarray, axis: Axis, row: Callable[[int], int], source: str, hint: str = "") -> JaxcalError:
    """The error for an axis that neither rises nor falls throughout: a clock that jumps back, or a hysteresis loop."""
    moves = np.flatnonzero(np.diff(time))
    falls = np.diff(time)[moves] < 0
    if axis.date or (axis.is_time and not (falls[:-2] & falls[1:-1] & falls[2:]).any()):
        at = moves[falls.argmax()]
        before, after = (axis.text(one) if axis.is_dated else f"{one:.15g}" for one in time[at : at + 2])
        if axis.is_dated and axis.date and not axis.date.tzinfo and (time[at] - time[at + 1]) * axis.seconds <= 3600:
            hint = " If summer time ended there, save the times in UTC or with their offset instead." + hint
        return JaxcalError(
            f"{source}: time steps backwards in row {row(at + 1)}, from {before} to {after}. "
            f"Sort the rows by time.{hint}"
        )
    at, name = moves[np.argmax(falls != falls[0])], "stroke" if axis.is_time else axis.name
    return JaxcalError(
        f"{source}: {axis.name!r} goes back and forth, and first turns in row {row(at)}, at {time[at]:.6g}. For a "
        "loop, keep the rows in their order. Take the time or the row number as the axis (time_step=1 counts a file's "
        f"rows), give {name!r} to the simulator as a logged input, and draw the loop with x={name!r}. "
        f"Only rows that are separate measurements may be put in rising order.{hint}"
    )


def as_measured(data: Any, source: str, axis: Axis | None = None) -> Series:
    """Check an experiment's data. A single number is a scalar target, and becomes an array of shape ``()``."""
    scalars = {str(name): value for name, value in data.items() if _is_scalar(value)} if hasattr(data, "items") else {}
    for name, value in scalars.items():
        if (number := _real_vector([value])) is None or not np.isfinite(number[0]) or name == "time":
            raise JaxcalError(
                f"{source}: {name!r} is {value!r}. Give a list of numbers, or a scalar target's one number."
            )
    rest = {name: values for name, values in data.items() if str(name) not in scalars} if scalars else data
    series = (
        {}
        if scalars and set(rest) <= {"time"}
        else as_series(rest, keep="replicates", source=source, axis=axis or axis_of(data))
    )
    copies = {name: np.array(values, float) for name, values in (series | scalars).items()}
    return on_axis(copies, axis_of(series))


def as_output(output: Any, wanted: Axis = TIME) -> Series:
    """Check and copy what a simulator returned, under ``"time"`` or the name of the ``wanted`` axis.

    Times may fall throughout, or repeat as they do at events. Values need not be finite. A single number becomes an
    array of one, and an output of such numbers alone gets the time 0. Any other channel that is not one real number
    for each time becomes an empty array: it harms nothing unless :func:`channel_of` is asked for it. Date-times become
    seconds after the first, which :func:`axis_of` gives.
    """
    source, own = "The simulator's output", axis_of(output)
    if hasattr(output, "items"):
        single = {name: np.reshape(value, 1) for name, value in output.items() if _is_scalar(value)}
        untimed = {"time": np.zeros(1)} if single and len(single) == len(output) else {}
        output = {**untimed, **output, **single} if single else output
    time, columns, axis = _split(output, source, Axis(wanted.name, wanted.unit) if own == TIME else own)
    if not np.isfinite(time).all():
        raise JaxcalError(f"{source} has times that are not finite.")
    order = slice(None, None, -1 if time[0] > time[-1] else 1)
    if (np.diff(time[order]) < 0).any():
        raise _out_of_order(time, axis, lambda index: index + 1, source)
    series = {"time": time[order] * axis.seconds}
    for name, column in columns.items():
        values = _real_vector(column)
        series[name] = values[order].copy() if values is not None and len(values) in (1, len(time)) else np.empty(0)
    return series | axis.notes()


def times_of(output: Mapping[str, np.ndarray], axis: Axis) -> np.ndarray:
    """An output's times on the axis of some data. They move only if both have dates."""
    if axis.date is None or (start := (own := axis_of(output)).date) is None:
        return output["time"]
    if NO_DATE in (start.date(), axis.date.date()):  # a clock time is taken to be on the other's day
        start = datetime.combine(axis.date, start.timetz())
    elif not axis.certain:
        raise JaxcalError("The log's dates may start with the day or with the month. Give its time_format.")
    if (start.tzinfo is None) != (axis.date.tzinfo is None):
        raise JaxcalError(
            f"The simulation starts at {start} and the data at {axis.date}, and only one has a time zone. "
            "Give both a time zone, or neither."
        )
    return (output["time"] * own.seconds + (start - axis.date).total_seconds()) / axis.seconds


def channel_in(output: Mapping[str, np.ndarray], channel: str) -> str:
    """The output's name for a measured channel: the same, or in another letter case, or followed by its unit."""
    if channel in output:
        return channel
    for unit in ("", r"\s*(\[.*\]|\(\D.*\))"):
        spellings = [name for name in output if re.fullmatch(re.escape(channel.casefold()) + unit, name.casefold())]
        if len(spellings) == 1:
            return spellings[0]
    returned = [name for name in output if name != "time" and not name.startswith((NOTE, _UNREAD))]
    raise JaxcalError(f"The simulator returns no channel {channel!r}. {suggest(channel, returned)}")


def channel_of(output: Series, channel: str, axis: Axis = TIME, scalar: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A simulated channel's times and values. With ``scalar``, it may also be a single number."""
    time, channel = times_of(output, axis), channel_in(output, channel)
    if output[channel].shape != time.shape and not (scalar and output[channel].size):
        for note in (name for name in output if name.startswith(f"{_UNREAD}{channel}: ")):
            raise JaxcalError(note.removeprefix(f"{_UNREAD}{channel}: "))
        raise JaxcalError(
            f"The simulator's channel {channel!r} is text, complex or of the wrong shape. "
            f"Return one real number{f' for each of its {len(time)} times' * (not scalar)}."
        )
    return time[-len(output[channel]) :], output[channel]


def resample(output: Series, channel: str, times: np.ndarray, axis: Axis = TIME) -> np.ndarray:
    """A simulated channel, interpolated linearly to ascending ``times``. At an event it takes the later value.

    If the times are those of dated data, give their ``axis``.

    Raises:
        NotCovered: The output does not span ``times``.
        JaxcalError: The channel is missing, or is not one real number for each time.
    """
    time, values = channel_of(output, channel, axis)
    if len(times) and (times[0] < time[0] - slack_of(time) or times[-1] > time[-1] + slack_of(time)):
        raise not_covered(output, channel, times, axis)
    return np.interp(times, time, values)


def slack_of(time: Any) -> Any:
    """How far an output may fall short of the data through rounding of its times, which may be traced arrays."""
    xp = time.__array_namespace__()
    return xp.minimum(1e-5 * xp.maximum(abs(time[0]), abs(time[-1])), 0.1 * (time[-1] - time[0]) / len(time))


def not_covered(output: Series, channel: str, times: np.ndarray, axis: Axis) -> NotCovered:
    """The error for an output that does not span the measured ``times``."""
    ends = [*times_of(output, axis)[[0, -1]], times[0], times[-1]]
    shown = [axis.text(end) for end in ends]
    return NotCovered(
        f"The simulation covers {'times' if axis.is_time else axis.name} {shown[0]} to {shown[1]}, but {channel!r} was "
        f"measured from {shown[2]} to {shown[3]}. Simulate that whole span, or cut the data with a window."
    )


def axis_column(columns: Mapping[str, Any], axis: Axis) -> str | None:
    """The name under which a mapping holds this axis. A sweep's own name comes first, as there may be a clock too."""
    own = [name for name in (axis.name, *columns) if name in columns and axis_named(name).name == axis.name]
    own = [name for name in own if np.size(columns[name]) > 1 or "time" not in columns]
    spellings = [name for name in columns if name.lower() == "time"]
    usual = ["time"] if "time" in columns else spellings * (len(spellings) == 1)
    respelt = [name for name in columns if name.casefold() == axis.name.casefold()]
    return next(iter([*usual, *own] if axis.is_time else [*own, *usual, *respelt]), None)


def _split(data: Any, source: str, axis: Axis) -> tuple[np.ndarray, dict[str, Any], Axis]:
    """The times of a mapping, DataFrame or record array, its other columns, and their axis."""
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
    index = data.index if hasattr(data, "columns") and hasattr(data, "index") else None
    by_name = TIME if axis == axis_of(data) else axis  # what remembers its axis has it under "time"
    if name := axis_column(columns, by_name) or next((name for name in columns if name.lower() == "date"), None):
        column = columns.pop(name)
    elif (
        index is not None and index.nlevels == 1 and (index.name or index.dtype.kind in "mM" or hasattr(index, "freq"))
    ):
        name, column = str(index.name or "time"), getattr(index, "start_time", index)  # a period counts by its start
    else:
        raise JaxcalError(
            f"{source} has no {' or '.join(map(repr, dict.fromkeys(['time', axis.name])))} among {list(columns)[:20]}. "
            "Give its times under that name. For a sweep, name the measured axis, as Experiment(data, time='voltage')."
        )
    columns.pop("time", None)
    named = axis_named(name)
    time, axis = as_times(column, source, named if axis == TIME else replace(axis, unit=axis.unit or named.unit))
    return time, columns, axis


def as_times(column: Any, source: str, axis: Axis = TIME) -> tuple[np.ndarray, Axis]:
    """A column as numbers, and their axis. Durations become seconds, and dates the seconds after the earliest."""
    kind = getattr(getattr(column, "dtype", None), "kind", "")
    may_be_dated = isinstance(column, list | tuple) or (kind in ("m", "M", "O", "U") and np.ndim(column) == 1)
    first = next(iter(column), None) if may_be_dated else None
    is_text = isinstance(first, str) and re.match(r"\d{4}-\d\d-\d\d", first)
    if first is not None and (is_text or isinstance(first, date | timedelta | np.datetime64 | np.timedelta64)):
        import pandas as pd

        stamps, axis = pd.Index(list(column) if kind == "O" else column), replace(axis, unit="s", seconds=1.0)
        if stamps.dtype.kind != "m":
            try:
                zone = pd.Timestamp(str(first) if is_text else first).tz
                stamps = pd.to_datetime(stamps, utc=zone is not None, format="ISO8601" if is_text else None)
            except ValueError as error:
                raise JaxcalError(
                    f"{source}: cannot read its dates ({error!s:.80}). Write them like 2025-05-14."
                ) from None
            axis = (
                axis if stamps.isna().all() else axis.starting(stamps.min().tz_convert(zone) if zone else stamps.min())
            )
            stamps = stamps - stamps.min()
        column = stamps / pd.Timedelta(1, "s")
    time = _real_vector(column)
    if time is None or not time.size:
        raise JaxcalError(f"{source}: {axis.name!r} must be a list of numbers or of dates, with at least one.")
    return time, axis


def logged_times(conditions: Mapping[str, Any], axis: Axis) -> np.ndarray | None:
    """The times of the logged inputs among some conditions, on this axis. None if they have none."""
    with suppress(JaxcalError):
        time, own = as_times(conditions.get("time", conditions.get(axis.name)), "", axis_of(conditions))
        return times_of(on_axis({"time": time}, own), axis) if own.date and own != axis else time
    return None


def _measured(column: Any, name: str, length: int, source: str) -> np.ndarray:
    values = _real_vector(column)
    if values is None:
        raise JaxcalError(f"{source}: channel {name!r} is not a list of real numbers. Leave it out of the channels.")
    if len(values) != length:
        raise JaxcalError(f"{source}: channel {name!r} has {len(values)} values for {length} times. Mark gaps by NaN.")
    return values


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Real) or getattr(value, "shape", None) == ()


def _real_vector(column: Any) -> np.ndarray | None:
    """The column in float64, or None if it is text, complex, ragged or a matrix."""
    try:
        values = np.asanyarray(column)
        if values.dtype.kind in "cSUmM" or values.ndim == 0 or sum(size != 1 for size in values.shape) > 1:
            return None
        return np.ma.filled(values.astype(np.float64, copy=False), np.nan).reshape(-1)
    except (TypeError, ValueError):
        return None
