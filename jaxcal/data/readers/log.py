"""Reading the channels of a log."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.readers.cells import parse_numbers, to_numbers
from jaxcal.data.readers.formats import open_tables
from jaxcal.data.readers.names import find_column, find_time, full_name, stem, usual_time
from jaxcal.data.readers.stamps import Times, are_day_numbers, holds_stamps, to_times
from jaxcal.data.readers.table import Hints, Table
from jaxcal.data.readers.timeline import Part, join
from jaxcal.data.series import Series
from jaxcal.data.units import convert
from jaxcal.errors import JaxcalError, suggest

_DATES = ("date", "datum")


class _Request(NamedTuple):
    source: str
    time: str | None
    time_format: str | None
    time_step: float | None
    units: Mapping[str, tuple[str | None, str]]


def read_series(
    path: str | PathLike[str],
    time: str | None = None,
    channels: Iterable[str] | Mapping[str, str] | None = None,
    *,
    units: Mapping[str, Any] | None = None,
    window: Sequence[Any] | None = None,
    time_zero: Any = None,
    time_format: str | None = None,
    time_step: float | None = None,
    group: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Series:
    """Read a log: delimited text (also gzipped), xlsx, Parquet, MDF, MATLAB or VBOX.

    Names match in any letter case, and without the unit that follows them in the header. Nothing is resampled:
    channels of different rates share the union of their times, with NaN where one has no sample.

    Args:
        path: The file. Its extension names the format.
        time: The column of times. By default the format's own, or one with a usual name. Numbers are kept as they
            are, and clock times and date-times become seconds after the earliest.
        channels: The columns to read, or ``{name to give it: column}``. By default every column of numbers.
        units: Conversions by channel, or for ``"time"``: ``{"speed": ("km/h", "m/s")}``, or ``{"speed": "m/s"}`` to
            convert from the unit that the file states. Nothing else is converted.
        window: The first and the last time to keep. Either may be None, or a date-time if the log has them.
        time_zero: The time that becomes 0 after the window is cut, or ``"start"`` for the first one kept.
        time_format: The ``strptime`` pattern of stamps that are ambiguous or unusual.
        time_step: The time between rows, for a log that has no time column.
        group: The sheet or MDF channel group to look in. A channel can also be asked for as ``"group/name"``.
        separator: The character between cells, if it is not found.
        decimal: ``"."`` or ``","``, where the numbers leave it open.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.

    Returns:
        ``"time"`` and the channels, as float64 arrays of one length.
    """
    if not isinstance(path, str | PathLike):
        raise JaxcalError(
            f"Give the path of a log, not a {type(path).__name__}. fit and calibrate take tables as they are."
        )
    if not isinstance(units, Mapping | None):
        raise JaxcalError("Give units by channel, such as units={'speed': ('km/h', 'm/s')}.")
    if not isinstance(channels, Mapping | None):
        channels = {name: name for name in ([channels] if isinstance(channels, str) else channels)}
    if channels is not None and (not channels or "time" in channels):
        raise JaxcalError("channels must name at least one column, and none may be given the name 'time'.")
    if not isinstance(time, str | None) or not all(isinstance(column, str) for column in (channels or {}).values()):
        raise JaxcalError("Give columns by name. In a file with no names, they are 'column1', 'column2' and so on.")
    if time_step is not None and (time is not None or not 0 < time_step < np.inf):
        raise JaxcalError("time_step must be a positive number, and is for logs without a time column: leave time out.")
    conversions = {name: _unit_pair(name, pair) for name, pair in (units or {}).items()}
    request = _Request(str(path), time, time_format, time_step, conversions)
    hints = Hints(tuple(filter(None, [time, *(channels or {}).values()])), separator, decimal, encoding)

    with open_tables(Path(path).expanduser(), hints, group) as tables:
        if channels is None:
            chosen = _every_column(tables, request)
        else:
            found = {name: find_column(column, tables, request.source) for name, column in channels.items()}
            chosen = [(table, {name: at for name, (home, at) in found.items() if home is table}) for table in tables]
        parts = [_read_part(table, places, request, channels is None) for table, places in chosen if places]
    names = ["time", *(channels or [name for part in parts for name in part.channels])]
    if len(names) == 1:
        raise JaxcalError(f"{path} has no column of numbers beside its times. Check that it is the right file.")
    for name in set(conversions) - set(names):
        raise JaxcalError(f"units names {name!r}, which is not among the channels read. {suggest(name, names)}")
    parts = [part for part in parts if part.channels]
    dated = "time" in conversions and parts[0].times.start is not None
    per_second = float(convert(np.ones(1), "s", conversions["time"][1], name="time")[0]) if dated else 1.0
    series = join(parts, window, time_zero, per_second, request.source)
    return {name: series[name] for name in names}


def _every_column(tables: list[Table], request: _Request) -> list[tuple[Table, dict[str, int]]]:
    """The named columns of each table that has times. Namesakes in several groups keep the name of their group."""
    if len(tables) > 1 and request.time is None and request.time_step is None:
        tables = [table for table in tables if usual_time(table, request.source) is not None] or tables
    homes = Counter(name for table in tables for name in table.names)
    chosen = []
    for table in tables:
        time = None if request.time_step else find_time(request.time, table, request.source)
        named = [(at, name) for at, name in enumerate(table.names) if at != time and name.lower() not in ("", "time")]
        chosen.append((table, {name if homes[name] == 1 else full_name(table, at): at for at, name in named}))
    return chosen


def _read_part(table: Table, places: dict[str, int], request: _Request, skip_text: bool) -> Part:
    source = request.source
    time = None if request.time_step else find_time(request.time, table, source)
    for name in (name for name, at in places.items() if at == time and name != table.names[at]):
        raise JaxcalError(f"{source}: the only column that matches {name!r} holds the times. Name another column.")
    dates = [at for at, name in enumerate(table.names) if stem(name) in _DATES and at != time][:1]
    frame = table.load(sorted({*places.values(), *dates, *([] if time is None else [time])}))
    if frame.empty:
        raise JaxcalError(f"{source} has column names but no rows of data. Export it again.")

    channels = {}
    for name, at in places.items():
        if not (skip_text and _is_text(frame[at], table.decimal)):
            values = to_numbers(frame[at], name=table.names[at], decimal=table.decimal, source=source)
            channels[name] = _converted(values, name, table.units[at], request)

    if time is None:
        times, unit = Times(np.arange(len(frame)) * float(request.time_step or 1)), ""
    else:
        column = frame[time]
        if column.dtype.kind == "O":
            column = _without_remarks(column, list(channels.values()))
            if dates and request.time_format is None:
                column = _with_date(frame[dates[0]], column, table.decimal)
        times = _times(column, table.names[time], table.units[time], table.decimal, request)
        unit = "s" if times.in_seconds else table.units[time]
    times = times._replace(values=_converted(times.values, "time", unit, request))
    return Part(times, channels, frame.index.to_numpy())


def _times(column: pd.Series, name: str, unit: str, decimal: str | None, request: _Request) -> Times:
    times = to_times(column, name=name, decimal=decimal, time_format=request.time_format, source=request.source)
    unstated = not (times.in_seconds or unit in ("s", "ms") or "time" in request.units)
    if unstated and are_day_numbers(times.values, named_as_dates=stem(name) in (*_DATES, "datetime")):
        raise JaxcalError(
            f"{request.source}: {name!r} seems to hold a spreadsheet's day numbers. Give the units of 'time' as "
            "('day', 's') and time_zero='start', or format the cells as dates. If they are seconds, give ('s', 's')."
        )
    return times


def _without_remarks(column: pd.Series, channels: list[np.ndarray]) -> pd.Series:
    """A footer or a remark in the time column costs nothing if its row has no sample."""
    sampled = np.logical_or.reduce([np.isfinite(values) for values in channels])
    spare = column[~sampled].astype(str) if np.any(sampled) else column.iloc[:0].astype(str)
    return column.mask(column.index.isin(spare.index[~spare.str.match(r"\s*[+-]?\.?\d")]))


def _is_text(column: pd.Series, decimal: str | None) -> bool:
    """Whether a column is mostly words or stamps, and not numbers with a faulty cell among them."""
    if column.dtype.kind in "biuf":
        return False
    sample = column.dropna().iloc[:200]
    return 2 * len(parse_numbers(sample, decimal or ".")[1]) > len(sample)


def _with_date(dates: pd.Series, clock: pd.Series, decimal: str | None) -> pd.Series:
    """Clock times joined with the column of dates beside them, so that a gap of days is not lost."""
    is_clock = clock.dropna().iloc[:1].astype(str).str.match(r"\s*\d\d?:\d\d").all()
    if not (is_clock and dates.nunique() > 1 and holds_stamps(dates, decimal)):
        return clock
    return dates.ffill().astype("string").str.removesuffix(" 00:00:00") + " " + clock.astype("string")


def _unit_pair(name: str, pair: Any) -> tuple[str | None, str]:
    match pair:
        case str(target):
            return None, target
        case [str(source), str(target)] | {"file": str(source), "simulator": str(target)}:
            return source, target
    raise JaxcalError(f"The units of {name!r} must be the file's and the one wanted, such as ('km/h', 'm/s').")


def _converted(values: np.ndarray, name: str, stated: str, request: _Request) -> np.ndarray:
    if name not in request.units:
        return values
    source, target = request.units[name]
    if not (source or stated):
        raise JaxcalError(f"{request.source} states no unit for {name!r}. Give the file's unit as well as {target!r}.")
    return convert(values, source or stated, target, name=name)
