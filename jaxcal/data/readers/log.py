"""Reading the channels of a log, or of a simulator's output file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxcal.data.axis import TIME, Axis, Moment, axis_named, axis_of, on_axis
from jaxcal.data.readers.axis import Part, join
from jaxcal.data.readers.cells import is_text, parse_numbers, to_numbers
from jaxcal.data.readers.formats import open_tables
from jaxcal.data.readers.names import by_name, closest, find_column, find_time, full_name, stem, usual_time
from jaxcal.data.readers.table import Excerpt, Hints, RawTable
from jaxcal.data.readers.times import Times, are_day_numbers, to_times, with_dates
from jaxcal.data.series import Series, as_output, unread_notes
from jaxcal.data.units import convert, differ
from jaxcal.errors import JaxcalError, suggest

Conversion: TypeAlias = str | Sequence[str] | Mapping[str, str]
"""The unit wanted, or the file's unit and the one wanted."""

Codes: TypeAlias = float | str | Iterable[float | str]
"""Numbers or texts that stand for a blank."""

_DATES = ("date", "datum")


class _Options(NamedTuple):
    """Those arguments of :func:`read_series` that apply to each table. ``source`` names the file in messages."""

    source: str
    time: str | None
    time_format: str | None = None
    time_step: float | None = None
    units: Mapping[str, tuple[str | None, str]] = {}
    missing: Codes | Mapping[str, Codes] = ()


def read_series(
    path: str | PathLike[str] | Excerpt,
    time: str | None = None,
    channels: Iterable[str] | Mapping[str, str] | None = None,
    *,
    units: Mapping[str, Conversion] | None = None,
    missing: Codes | Mapping[str, Codes] | None = None,
    window: Sequence[Moment | None] | None = None,
    time_zero: Moment | None = None,
    time_format: str | None = None,
    time_step: float | None = None,
    group: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Series:
    """Read a log: delimited text (also gzipped), xlsx, Parquet, MDF, TDMS, MATLAB, a Modelica result or VBOX.

    Names match in any letter case, and without the unit that follows them in the header. Nothing is resampled:
    channels of different rates share the union of their times, with NaN where one has no sample. A step that is
    logged as two rows of one time keeps both.

    Args:
        path: The file. Its extension names the format.
        time: The column of times, or of a swept quantity. By default the format's own, or one with a usual name.
            Numbers are kept as they are, and clock times and date-times become seconds after the earliest.
        channels: The columns to read, or ``{name to give it: column}``. By default every column of numbers.
        units: Conversions by channel, or for ``"time"``: ``{"speed": ("km/h", "m/s")}``, or ``{"speed": "m/s"}`` to
            convert from the unit that the file states. Nothing else is converted.
        missing: Numbers or texts that stand for a blank, such as ``[-9999, "ERR"]``, for all channels or by channel.
        window: The first and the last time to keep. Either may be None, or a date-time if the log has them.
        time_zero: The time that becomes 0 after the window is cut, or ``"start"`` for the first one kept.
        time_format: The ``strptime`` pattern of stamps that are ambiguous or unusual.
        time_step: The time between rows, for a log that has no time column.
        group: The sheet, channel group or MATLAB table to look in. A channel can also be ``"group/name"``.
        separator: The character between cells. By default it is found from the file.
        decimal: The decimal mark, ``"."`` or ``","``, for a file in which a number such as 1,250 is ambiguous.
        encoding: The text encoding, if it is not UTF-8, UTF-16 or Windows-1252.

    Returns:
        ``"time"`` and the channels, as float64 arrays of one length. They remember their axis.
    """
    if not isinstance(path, str | PathLike | Excerpt):
        raise JaxcalError(
            f"Give the path of a log, not a {type(path).__name__}. fit and calibrate take tables as they are."
        )
    if not isinstance(units, Mapping | None):
        raise JaxcalError("Give units by channel, such as units={'speed': ('km/h', 'm/s')}.")
    channels = None if channels is None else by_name(channels)
    if channels is not None and (not channels or "time" in channels):
        raise JaxcalError("channels must name at least one column, and none may be given the name 'time'.")
    if not isinstance(time, str | None) or not all(isinstance(column, str) for column in (channels or {}).values()):
        raise JaxcalError("Give columns by name. In a file with no names, they are 'column1', 'column2' and so on.")
    if time_step is not None and (time is not None or not 0 < time_step < np.inf):
        raise JaxcalError("time_step must be a positive number, and is for logs without a time column: leave time out.")
    if not isinstance(missing, Mapping):
        missing = [] if missing is None else _listed(missing)
    conversions = {name: _unit_pair(name, pair) for name, pair in (units or {}).items()}
    if time is not None and (axis_name := axis_named(time).name) in conversions:  # the axis, by its own name
        conversions["time"] = conversions[axis_name] if axis_name in (channels or ()) else conversions.pop(axis_name)
    options = _Options(str(path), time, time_format, time_step, conversions, missing)
    hints = Hints(tuple(filter(None, [time, *(channels or {}).values()])), separator, decimal, encoding, time)

    with (
        nullcontext([path.table]) if isinstance(path, Excerpt) else open_tables(Path(path).expanduser(), hints, group)
    ) as tables:
        if channels is None:
            chosen = _every_column(tables, options)
        else:
            found = {name: find_column(column, tables, options.source) for name, column in channels.items()}
            chosen = [(table, {name: at for name, (home, at) in found.items() if home is table}) for table in tables]
        parts = [_read_part(table, positions, options, channels is None) for table, positions in chosen if positions]
    names = ["time", *(channels or [name for part in parts for name in part.channels])]
    if len(names) == 1:
        raise JaxcalError(f"{path} has no column of numbers beside its times. Check that it is the right file.")
    for option, given in (("units", conversions), ("missing", missing if isinstance(missing, Mapping) else {})):
        for name in set(given) - set(names):
            raise JaxcalError(f"{option} names {name!r}, which is not among the channels read. {suggest(name, names)}")
    parts = [part for part in parts if part.channels]
    converted = "time" in conversions and parts[0].times.start is not None
    unit = float(convert(np.ones(1), conversions["time"][1], "s", name="time")[0]) if converted else 1.0
    series = join(parts, window, time_zero, unit, options.source)
    return on_axis({name: series[name] for name in names}, axis_of(series))


def read_output(path: Path, time: str = "time", wanted: Axis = TIME) -> Series:
    """A simulator's output from a file, which is read as a log is. Its axis may have the name of the ``wanted`` one.

    A column with a cell that is not a number harms nothing until it is needed, and the error then names the cell.
    """
    source, channels, unread = str(path), {}, {}
    with open_tables(path, Hints((time,), time=time)) as tables:
        if time == "time" and closest(wanted.name, tables):
            has_clock = any(usual_time(table, source) is not None for table in tables)
            time = time if wanted.is_time and has_clock else wanted.name
        table, at = _output_times(tables, time, source)
        frame = _rows(table, [k for k, name in enumerate(table.names) if name], source)
        for position, name in enumerate(table.names):
            if name not in ("", "time") and position != at:
                column, decimal = frame[position], table.marks.of(frame[position])
                try:
                    channels[name] = to_numbers(column, name=name, decimal=decimal, source=path.name, remedy="")
                except JaxcalError as error:
                    unread[name] = str(error)
        if unread and not channels:
            raise JaxcalError(" ".join(list(unread.values())[:3]))
        if at is None:
            return as_output({"time": [0.0], **channels}) | unread_notes(unread)
        times = _row_times(frame, table, at, channels, _Options(source, time))
    kept = np.isfinite([times.values, *channels.values()]).any(axis=0)  # without remarks and blank rows
    axis = axis_named(table.names[at], table.units[at]) if wanted == TIME and time != "time" else TIME
    output = {name: values[kept] for name, values in {"time": times.values, **channels}.items()}
    output = on_axis(output, axis if times.start is None else TIME.starting(times.start))
    return as_output(output, wanted) | unread_notes(unread)


def _output_times(tables: list[RawTable], time: str, source: str) -> tuple[RawTable, int | None]:
    """The table and its time column. A single row of scalar results needs none."""
    if len(tables) == 1 and time == "time" and usual_time(tables[0], source) is None and len(tables[0].load([0])) == 1:
        return tables[0], None
    found = []
    for table in tables:
        with suppress(JaxcalError):
            found.append((table, find_time(None if time == "time" else time, table, source)))
    if len(found) != 1:
        raise JaxcalError(
            f"The output has no one column {time!r} among {[name for table in tables for name in table.names][:20]}. "
            "Name its time column with the simulator's option time, or with jaxcal tell --time."
        )
    return found[0]


def _every_column(tables: list[RawTable], options: _Options) -> list[tuple[RawTable, dict[str, int]]]:
    """The named columns of each table that has times. Namesakes in several groups keep the name of their group."""
    if len(tables) > 1 and options.time is None and options.time_step is None:
        tables = [table for table in tables if usual_time(table, options.source) is not None] or tables
    homes = Counter(name for table in tables for name in table.names)
    chosen = []
    for table in tables:
        time = None if options.time_step else find_time(options.time, table, options.source)
        clocks = {time, *_date_column(table)}
        named = [
            (at, name) for at, name in enumerate(table.names) if at not in clocks and name.lower() not in ("", "time")
        ]
        chosen.append((table, {name if homes[name] == 1 else full_name(table, at): at for at, name in named}))
    return chosen


def _read_part(table: RawTable, positions: dict[str, int], options: _Options, skip_text: bool) -> Part:
    """The channels at these positions of a table, with their times. ``skip_text`` leaves out columns of words."""
    source = options.source
    time = None if options.time_step else find_time(options.time, table, source)
    axis = TIME if time is None else axis_named(table.names[time], table.units[time])
    if options.time and stem(options.time) == stem(axis.name):  # as with a channel, the user's spelling counts
        axis = replace(axis, name=axis_named(options.time).name)
    for name, at in positions.items():
        if at == time and name not in (table.names[at], axis.name):
            raise JaxcalError(f"{source}: the only column that matches {name!r} holds the times. Name another column.")
    frame = _rows(table, [*positions.values(), *([] if time is None else [time])], source)

    channels = {}
    for name, at in positions.items():
        codes = _listed(options.missing.get(name, ()) if isinstance(options.missing, Mapping) else options.missing)
        column = _without_codes(frame[at], codes, table.marks.of(frame[at])) if codes else frame[at]
        decimal = table.marks.of(column)
        if not (skip_text and is_text(column, decimal)):
            remedy = "Correct that cell, or name it in missing=."
            values = to_numbers(column, name=table.names[at], decimal=decimal, source=source, remedy=remedy)
            channels[name] = _converted(values, name, table.units[at], options)

    if time is None:
        times, unit = Times(np.arange(len(frame)) * float(options.time_step or 1)), ""
    else:
        times = _row_times(frame, table, time, channels, options)
        unit, name = "s" if times.in_seconds else table.units[time], table.names[time]
        unstated = not (unit in ("s", "ms") or "time" in options.units) and (axis.is_time or not unit)
        if unstated and are_day_numbers(times.values, named_as_dates=stem(name) in (*_DATES, "datetime", "timestamp")):
            raise JaxcalError(
                f"{source}: {name!r} seems to hold a spreadsheet's day numbers. Give the units of 'time' as ('day', "
                "'s') and time_zero='start', or format the cells as dates. Otherwise state their unit, as ('s', 's')."
            )
    times = times._replace(values=_converted(times.values, "time", unit, options))
    axis = replace(axis, unit=options.units["time"][1] if "time" in options.units else unit or axis.unit)
    return Part(times, channels, frame.index.to_numpy(), axis)


def _date_column(table: RawTable) -> list[int]:
    return [at for at, name in enumerate(table.names) if stem(name) in _DATES][:1]


def _rows(table: RawTable, positions: list[int], source: str) -> pd.DataFrame:
    frame = table.load(sorted({*positions, *_date_column(table)}))
    if frame.empty:
        raise JaxcalError(f"{source} has column names but no rows of data. Export it again.")
    return frame


def _row_times(frame: pd.DataFrame, table: RawTable, at: int, channels: Series, options: _Options) -> Times:
    column, pattern, decimal = frame[at], options.time_format, table.marks.of(frame[at])
    read = partial(to_times, name=table.names[at], decimal=decimal, time_format=pattern, source=options.source)
    if table.start is not None:
        return Times(convert(read(column).values, table.units[at], "s", name="time"), True, table.start)
    if column.dtype.kind != "O":
        return read(column)
    column = _without_remarks(column, list(channels.values()))
    dates = [other for other in _date_column(table) if other != at and pattern is None]
    return with_dates(column, frame[dates[0]], read) if dates else read(column)


def _listed(codes: Codes) -> list[float | str]:
    listed = list(codes) if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
    if not all(isinstance(code, Real | str) for code in listed):
        raise JaxcalError(f"missing must list numbers or texts, such as [-9999, 'ERR'], not {codes!r:.60}.")
    return listed


def _without_codes(column: pd.Series, codes: list[float | str], decimal: str | None) -> pd.Series:
    """A column with NaN in place of the codes for a blank."""
    numbers = parse_numbers(pd.Series(codes, dtype=object), decimal)[0]
    with np.errstate(over="ignore"):  # a logger may have held the code in single precision
        coded = np.isin(parse_numbers(column, decimal)[0], [*numbers, *numbers.astype(np.float32)])
    if column.dtype.kind == "O":
        coded |= column.astype(str).str.strip().isin([str(code).strip() for code in codes]).to_numpy()
    return column.mask(coded)


def _without_remarks(column: pd.Series, channels: list[np.ndarray]) -> pd.Series:
    """A column of times without the footers and remarks that stand in rows with no sample."""
    sampled = np.logical_or.reduce([np.isfinite(values) for values in channels])
    spare = column[~sampled].astype(str) if np.any(sampled) else column.iloc[:0].astype(str)
    return column.mask(column.index.isin(spare.index[~spare.str.match(r"\s*[+-]?\.?\d")]))


def _unit_pair(name: str, pair: Conversion) -> tuple[str | None, str]:
    match pair:
        case str(target):
            return None, target
        case [str(source), str(target)] | {"file": str() | None as source, "simulator": str(target)}:
            return source, target
    raise JaxcalError(f"The units of {name!r} must be the file's and the one wanted, such as ('km/h', 'm/s').")


def _converted(values: np.ndarray, name: str, stated: str, options: _Options) -> np.ndarray:
    if name not in options.units:
        return values
    source, target = options.units[name]
    if not (source or stated):
        raise JaxcalError(f"{options.source} states no unit for {name!r}. Give the file's unit as well as {target!r}.")
    if source and stated and differ(source, stated):
        raise JaxcalError(
            f"{options.source} states that {name!r} is in {stated!r}, and units says {source!r}. "
            f"Give only the unit that you want, {target!r}, or correct the file."
        )
    return convert(values, source or stated, target, name=name)
