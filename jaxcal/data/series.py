"""Time series as plain dictionaries of float64 arrays, checked once where they enter."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxcal.data.repeated_times import Keep, with_repeats_resolved
from jaxcal.errors import JaxcalError, suggest

Series = dict[str, np.ndarray]
"""``"time"``, and one array of the same length for each channel. NaN marks a blank sample."""

# A logger that stutters repeats a few stamps. Many more mean a coarse clock, or several records in one table.

# An output is stored as arrays by name. So its first date, and why a column could not be read, are kept in the names
# of empty arrays.
_SINCE, _UNREAD = "time: seconds since ", "unread: "

NO_DATE = date(1900, 1, 1)
"""The day of a clock time that has no date, as in ``strptime``."""


class Origin(NamedTuple):
    """The date at which the times of a dated record are 0."""

    date: datetime
    unit: float = 1.0  # of the times, in seconds
    certain: bool = True  # False if the day and the month could be swapped


class DatedSeries(dict[str, np.ndarray]):
    """A series whose times were dates, so that a simulator's dated output can be aligned with it."""

    origin: Origin


def dated(series: Series, origin: Origin | None) -> Series:
    """The series with its origin, if it has one."""
    if origin is None:
        return series
    series = DatedSeries(series)
    series.origin = origin
    return series


def origin_of(data: object) -> Origin | None:
    """The origin of measured data or of a run's output, or None if their times were plain numbers."""
    if isinstance(data, DatedSeries):
        return data.origin
    notes = (name for name in data if str(name).startswith(_SINCE)) if isinstance(data, Mapping) else ()
    return next((Origin(datetime.fromisoformat(note.removeprefix(_SINCE))) for note in notes), None)


def output_notes(origin: Origin | None, unread: Mapping[str, str]) -> Series:
    """The entries that tell an output's first date, and the fault of each column that could not be read."""
    notes = [f"{_UNREAD}{name}: {fault}" for name, fault in unread.items()]
    return dict.fromkeys([*unread, *notes, *([_SINCE + origin.date.isoformat()] if origin else [])], np.empty(0))


class NotCovered(JaxcalError):
    """A simulated series does not span the measured times."""


def as_series(data: Any, *, source: str, rows: np.ndarray | None = None, keep: Keep = "means") -> Series:
    """Check measured data.

    Times must rise, or fall throughout, in which case the rows are reversed. Rows that share a time are merged into
    their mean or, at a step, into the value after it. Date-times become seconds after the earliest one.

    Args:
        data: A mapping or DataFrame with a ``"time"`` column.
        source: What to call the data in messages.
        rows: The number that messages give each row. Counted from 1 by default.
        keep: What stays of rows that share a time and differ.
    """
    columns = _columns(data, source)
    time, origin = _times(columns.pop("time"), source)
    origin = origin or origin_of(data)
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
        return dated(series, origin)
    order = np.flatnonzero(timed)
    if (np.diff(time[order]) <= 0).all():
        order = order[::-1]
    if (back := np.flatnonzero(np.diff(time[order]) < 0)).size:
        before, after = order[back[0]], order[back[0] + 1]
        raise JaxcalError(
            f"{source}: time steps backwards in row {row(after)}, from {time[before]:.15g} to {time[after]:.15g}. "
            "Sort the rows by time. If the table holds several records, name the column that tells them apart as by, "
            "in read_experiments or in a study file."
        )
    series = {name: values[order] for name, values in series.items()}
    return dated(with_repeats_resolved(series, keep, lambda index: row(order[index]), source), origin)


def as_measured(data: Any, source: str) -> Series:
    """Check an experiment's data, in which a single number is a scalar target. That becomes an array with no axis."""
    scalars = {str(name): value for name, value in data.items() if _is_single(value)} if hasattr(data, "items") else {}
    for name, value in scalars.items():
        if (number := _real_vector([value])) is None or not np.isfinite(number[0]) or name == "time":
            raise JaxcalError(
                f"{source}: {name!r} is {value!r}. Give a list of numbers, or a scalar target's one number."
            )
    rest = {name: values for name, values in data.items() if str(name) not in scalars} if scalars else data
    series = {} if scalars and set(rest) <= {"time"} else as_series(rest, keep="replicates", source=source)
    copies = {name: np.array(values, float) for name, values in (series | scalars).items()}
    return dated(copies, origin_of(series) or origin_of(data))


def as_output(output: Any) -> Series:
    """Check and copy what a simulator returned.

    Times may repeat, as they do at events, and values need not be finite. A single number becomes an array of one,
    and an output of such numbers alone gets the time 0. Any other channel that is not one real number for each time
    becomes an empty array: it harms nothing unless :func:`channel_of` is asked for it. Date-times become seconds
    after the first, which :func:`origin_of` gives.
    """
    source = "The simulator's output"
    if hasattr(output, "items"):
        single = {name: np.reshape(value, 1) for name, value in output.items() if _is_single(value)}
        untimed = {"time": np.zeros(1)} if single and len(single) == len(output) else {}
        output = dated({**untimed, **output, **single}, origin_of(output)) if single else output
    columns = _columns(output, source)
    time, origin = _times(columns.pop("time"), source)
    if not np.isfinite(time).all():
        raise JaxcalError(f"{source} has times that are not finite.")
    if (back := np.flatnonzero(np.diff(time) < 0)).size:
        before, after = time[back[0] : back[0] + 2]
        raise JaxcalError(f"{source} steps backwards in time, from {before:.15g} to {after:.15g}. Sort it by time.")
    series = {"time": time.copy()}
    for name, column in columns.items():
        values = _real_vector(column)
        series[name] = values.copy() if values is not None and len(values) in (1, len(time)) else np.empty(0)
    return series | output_notes(origin or origin_of(output), {})


def times_of(output: Mapping[str, np.ndarray], origin: Origin | None) -> np.ndarray:
    """An output's times on the axis of data with this origin. They move only if both are dated."""
    if origin is None or (own := origin_of(output)) is None:
        return output["time"]
    if NO_DATE in (own.date.date(), origin.date.date()):  # a clock time is taken to be on the other's day
        own = own._replace(date=datetime.combine(origin.date, own.date.timetz()))
    elif not origin.certain:
        raise JaxcalError("The log's dates may start with the day or with the month. Give its time_format.")
    if (own.date.tzinfo is None) != (origin.date.tzinfo is None):
        raise JaxcalError(
            f"The simulation starts at {own.date} and the data at {origin.date}, and only one has a time zone. "
            "Give both a time zone, or neither."
        )
    return (output["time"] * own.unit + (own.date - origin.date).total_seconds()) / origin.unit


def channel_in(output: Mapping[str, np.ndarray], channel: str) -> str:
    """The output's name for a measured channel: the same, or in another letter case, or followed by its unit."""
    if channel in output:
        return channel
    for unit in ("", r"\s*(\[.*\]|\(\D.*\))"):
        spellings = [name for name in output if re.fullmatch(re.escape(channel.casefold()) + unit, name.casefold())]
        if len(spellings) == 1:
            return spellings[0]
    returned = [name for name in output if name != "time" and not name.startswith((_SINCE, _UNREAD))]
    raise JaxcalError(f"The simulator returns no channel {channel!r}. {suggest(channel, returned)}")


def channel_of(
    output: Series, channel: str, origin: Origin | None = None, scalar: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """A simulated channel's times and values. With ``scalar``, it may also be a single number."""
    time, channel = times_of(output, origin), channel_in(output, channel)
    if output[channel].shape != time.shape and not (scalar and output[channel].size):
        for note in (name for name in output if name.startswith(f"{_UNREAD}{channel}: ")):
            raise JaxcalError(note.removeprefix(f"{_UNREAD}{channel}: "))
        raise JaxcalError(
            f"The simulator's channel {channel!r} is text, complex or of the wrong shape. "
            f"Return one real number{f' for each of its {len(time)} times' * (not scalar)}."
        )
    return time[-len(output[channel]) :], output[channel]


def resample(output: Series, channel: str, times: np.ndarray, origin: Origin | None = None) -> np.ndarray:
    """A simulated channel, interpolated linearly to ascending ``times``. At an event it takes the later value.

    If the times are those of dated data, give their ``origin``.

    Raises:
        NotCovered: The output does not span ``times``.
        JaxcalError: The channel is missing, or is not one real number for each time.
    """
    time, values = channel_of(output, channel, origin)
    if len(times) and (times[0] < time[0] - slack_of(time) or times[-1] > time[-1] + slack_of(time)):
        raise not_covered(output, channel, times, origin)
    return np.interp(times, time, values)


def slack_of(time: Any) -> Any:
    """Room for times that were summed or stored in float32, but never a real part of a step. They may be traced."""
    xp = time.__array_namespace__()
    return xp.minimum(1e-5 * xp.maximum(abs(time[0]), abs(time[-1])), 0.1 * (time[-1] - time[0]) / len(time))


def not_covered(output: Series, channel: str, times: np.ndarray, origin: Origin | None) -> NotCovered:
    """The error for an output that does not span the measured ``times``."""
    ends = [*times_of(output, origin)[[0, -1]], times[0], times[-1]]
    if origin and origin_of(output):
        shown = [str(origin.date + timedelta(seconds=end * origin.unit)) for end in ends]
    else:
        shown = [f"{end:.10g}" for end in ends]
    return NotCovered(
        f"The simulation covers times {shown[0]} to {shown[1]}, but {channel!r} was measured from "
        f"{shown[2]} to {shown[3]}. Simulate that whole span, or cut the data with a time window."
    )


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


def _times(column: Any, source: str) -> tuple[np.ndarray, Origin | None]:
    origin = None
    kind = getattr(getattr(column, "dtype", None), "kind", "")
    may_be_dated = isinstance(column, list | tuple) or (kind in ("m", "M", "O") and np.ndim(column) == 1)
    first = next(iter(column), None) if may_be_dated else None
    if first is not None and (kind in ("m", "M") or isinstance(first, date | timedelta | np.datetime64)):
        import pandas as pd

        stamps = pd.Index(list(column) if kind == "O" else column)
        if stamps.dtype.kind != "m":
            stamps = pd.to_datetime(stamps, utc=getattr(first, "tzinfo", None) is not None)
            origin = None if stamps.isna().all() else origin_at(stamps.min())
            stamps = stamps - stamps.min()
        column = stamps / pd.Timedelta(1, "s")
    time = _real_vector(column)
    if time is None or not time.size:
        raise JaxcalError(f"{source}: 'time' must be a list of numbers, with at least one.")
    return time, origin


def origin_at(stamp: Any, unit: float = 1.0, certain: bool = True) -> Origin:
    """The origin at a pandas time stamp. Its zone becomes a fixed offset, so that summer time cannot upset sums."""
    return Origin(datetime.fromisoformat(stamp.isoformat()), unit, certain)


def _measured(column: Any, name: str, length: int, source: str) -> np.ndarray:
    values = _real_vector(column)
    if values is None:
        raise JaxcalError(f"{source}: channel {name!r} is not a list of real numbers. Leave it out of the channels.")
    if len(values) != length:
        raise JaxcalError(f"{source}: channel {name!r} has {len(values)} values for {length} times. Mark gaps by NaN.")
    return values


def _is_single(value: Any) -> bool:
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
