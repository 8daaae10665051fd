"""The one time axis of a log: its window, its zero, and the union of the times of its tables."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.axis import Axis, Moment, on_axis
from jaxcal.data.readers.times import Times
from jaxcal.data.series import Series, as_series
from jaxcal.data.units import differ
from jaxcal.errors import JaxcalError

_DAY = pd.Timedelta(days=1)


class Part(NamedTuple):
    """The channels that come from one table."""

    times: Times
    channels: dict[str, np.ndarray]
    rows: np.ndarray
    axis: Axis  # its name, and its unit after any conversion


def join(
    parts: Sequence[Part], window: Sequence[Moment | None] | None, time_zero: Moment | None, unit: float, source: str
) -> Series:
    """Cut each part to the window, and lay them all on the union of their times, with NaN where one has no sample.

    ``unit`` is that of the times in seconds, where they were dates.
    """
    for one, other in combinations(sorted({part.axis.unit for part in parts} - {""}), 2):
        if differ(one, other):
            raise JaxcalError(f"{source} has times in {one!r} and in {other!r}. Give the unit of 'time' that you want.")
    start = min((part.times.start for part in parts if part.times.start is not None), default=None)
    certain = all(part.times.certain for part in parts)
    axes = [t.values if t.start is None else t.values + (t.start - start).total_seconds() / unit for t, *_ in parts]

    axis = parts[0].axis if start is None else replace(parts[0].axis.starting(start), seconds=unit, certain=certain)

    def moment(value: Moment) -> float:
        return place_of(value, axis, np.concatenate(axes), source)

    pieces = []
    for time, (_, channels, rows, _) in zip(axes, parts, strict=True):
        columns = {"time": time, **channels}
        if window is not None:
            inside = _inside(time, window, moment, axis, source)
            columns, rows = {name: values[inside] for name, values in columns.items()}, rows[inside]
        pieces.append(as_series(on_axis(columns, axis), source=source, rows=rows, keep="steps"))

    series = pieces[0]
    if len(pieces) > 1:
        frames = [pd.DataFrame(piece) for piece in pieces]
        # A step has two rows of one time, so the rows of each time are numbered.
        frames = [frame.set_index(["time", frame.groupby("time").cumcount()]) for frame in frames]
        union = pd.concat(frames, axis=1).sort_index()
        named = [("time", union.index.get_level_values("time")), *union.items()]
        series = {name: values.to_numpy(copy=True) for name, values in named}
    zero = 0.0 if time_zero is None else series["time"][0] if time_zero == "start" else moment(time_zero)
    series["time"] = series["time"] - zero
    return on_axis(series, axis if start is None else axis.starting(start + pd.Timedelta(seconds=zero * unit)))


def place_of(value: Moment, axis: Axis, times: np.ndarray, source: str, *, day_end: bool = False) -> float:
    """A number, a date or a clock time as a number on the axis of a log with these times.

    A date without a time of day is the start of that day or, with ``day_end``, its last instant.
    """
    if isinstance(value, Real):
        return float(value)
    span = axis.dates([np.nanmin(times), np.nanmax(times)]) if axis.date else None
    if span is None or not (candidates := _candidates(value, span[0])):
        raise JaxcalError(
            f"{source}: {value!r} is not a time of this log. Give a number or, if the log has dates, a date-time "
            "such as '2025-05-14 22:49:35'."
        )
    start, end = span
    if _is_clock(value):  # it is on the next day if the log passes midnight, and that day is nearer
        days = [candidates[0], candidates[0] + _DAY][: 1 + (end.date() > start.date())]
        candidates = [min(days, key=lambda stamp: max(start - stamp, stamp - end, 0 * _DAY))]
    elif len(candidates) > 1 or not axis.certain:
        candidates = [stamp for stamp in candidates if start - _DAY <= stamp <= end + _DAY]
    if len(candidates) != 1:
        raise JaxcalError(
            f"{source}: cannot tell where {value!r} lies in this log, because the day and the month could be "
            "swapped. Write it like '2025-05-14 22:49:35', and give the log's time_format."
        )
    stamp = candidates[0]
    if day_end and ":" not in str(value) and stamp == stamp.normalize():
        length = {4: {"years": 1}, 7: {"months": 1}}.get(len(str(value)), {"days": 1})  # "2021" or "2021-06"
        stamp = stamp + pd.DateOffset(**length) - pd.Timedelta(1, "ms")
    return (stamp - pd.Timestamp(axis.date)).total_seconds() / axis.seconds


def _is_clock(value: Moment) -> bool:
    return bool(re.fullmatch(r"\d\d?:[\d:.]+ ?(?:[AP]M)?", str(value)))


def _candidates(value: Moment, start: pd.Timestamp) -> list[pd.Timestamp]:
    """The date-times that a value can mean. It takes the log's first day and its time zone, if it names none."""
    text, stamps = f"{start.date()} {value}" if _is_clock(value) else str(value), set()
    sign = re.match(r"\s*\d\d?([./-])\d", text)
    for dayfirst in [False] if not sign else [True] if sign[1] == "." else [True, False]:
        with suppress(TypeError, ValueError):
            stamp = pd.to_datetime(text, format="mixed", dayfirst=dayfirst)
            stamp = stamp.tz_localize(start.tz) if stamp.tz is None else stamp
            stamps.add(start + (stamp - start))  # this fails if only the value has a time zone
    return [stamp for stamp in stamps if stamp is not pd.NaT]


def _inside(
    time: np.ndarray, window: Sequence[Moment | None], moment: Callable[[Moment], float], axis: Axis, source: str
) -> np.ndarray:
    if isinstance(window, str | Real) or len(window) != 2:
        raise JaxcalError(f"window must be a start and an end, such as (10, 25), not {window!r}.")
    low = -np.inf if window[0] is None else moment(window[0])
    high = np.inf if window[1] is None else moment(window[1])
    low, high = (low, high) if axis.is_time else sorted([low, high])  # a sweep may have been made downwards
    inside = (time >= low - 4e-16 * abs(low)) & (time <= high + 4e-16 * abs(high))  # a converted time is rounded
    if not inside.any():
        ends = [axis.text(end) if np.isfinite(end) else end for end in (low, high, np.nanmin(time), np.nanmax(time))]
        raise JaxcalError(
            "{}: the window from {} to {} holds no samples. The log runs from {} to {}.".format(source, *ends)
        )
    return inside
