"""Time columns of numbers, durations, clock times or dates."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxcal.data.axis import NO_DATE
from jaxcal.data.readers.cells import BLANKS, parse_numbers, to_numbers
from jaxcal.errors import JaxcalError

_CLOCK = re.compile(r"(?:\d+ days?,? )?\d+:\d\d:\d\d(?:\.\d+)?")
_MINUTES = re.compile(r"\d+:\d\d\.\d+")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_DAY = 86400.0
_DAY_NUMBERS = 20_000, 80_000  # the years 1954 to 2119, as a spreadsheet counts days
_DIGIT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SAMPLING_RATES = np.append(np.outer([1, 2, 2.5, 4, 5], [1, 10, 100, 1000]), [30, 60, 10_000])  # in hertz


class Times(NamedTuple):
    """The times of a table's rows."""

    values: np.ndarray
    in_seconds: bool = False  # they were stamps or durations, so the unit is known
    start: pd.Timestamp | None = None  # the date-time at which the values are 0
    certain: bool = True  # False if the day and the month of the start could be swapped


def to_times(column: pd.Series, *, name: str, decimal: str | None, time_format: str | None, source: str) -> Times:
    """Numbers as they are. Durations in seconds. Clock times and date-times in seconds after the earliest."""
    if column.dtype.kind == "m":
        return Times(column.dt.total_seconds().to_numpy(float, copy=True), True)
    if column.dtype.kind == "M":
        return _elapsed(column)
    if time_format is None and not holds_stamps(column, decimal):
        numbers = to_numbers(column, name=name, decimal=decimal, source=source)
        return _digit_dates(numbers) or Times(numbers)

    text = column.astype("string").str.strip()
    if text.str.contains(",", regex=False).any():
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    text = text.mask(text.str.lower().isin(BLANKS))
    first = "".join(text.dropna()[:1])
    readings = [_read(text, pattern) for pattern in ([time_format] if time_format else _patterns(first))]
    unread = [np.isnan(reading.values) & text.notna().to_numpy() for reading in readings]
    whole = [reading for reading, missed in zip(readings, unread, strict=True) if not missed.any()]
    if not whole:
        position = min(unread, key=np.sum).argmax() if unread else text.notna().argmax()
        raise JaxcalError(
            f"{source}: cannot read the time {text.iloc[position][:60]!r} in row {text.index[position]} of {name!r}. "
            "Correct or delete that row, or give the pattern, such as time_format='%d.%m.%y %H:%M:%S'."
        )
    rising = [reading for reading in whole if pd.Series(reading.values).dropna().is_monotonic_increasing] or whole
    if not np.array_equal(rising[0].values, rising[-1].values, equal_nan=True):
        raise JaxcalError(
            f"{source}: {first!r} in {name!r} may start with the day or with the month. "
            f"Give time_format={' or '.join(map(repr, _patterns(first)))}."
        )
    return rising[0]._replace(certain=rising[0].start == rising[-1].start)


def with_dates(clock: pd.Series, dates: pd.Series, read: Callable[[pd.Series], Times]) -> Times:
    """Clock times combined with the column of dates beside them, so that a gap of days is not lost."""
    if dates.dtype.kind in "iuf" and dates.between(*_DAY_NUMBERS).any():
        dates = pd.to_datetime(dates // 1, unit="D", origin="1899-12-30")
    elif dates.dtype.kind in "iuf" and (days := _digit_dates(dates.to_numpy(float))):
        dates = pd.Series(days.start + pd.to_timedelta(days.values, "s"), dates.index)
    if not (holds_stamps(dates, ".") and clock.dropna()[:1].astype(str).str.match(r"\s*\d\d?:\d\d").all()):
        return read(clock)
    stamps = dates.ffill().astype("string").str.removesuffix(" 00:00:00") + " " + clock.astype("string")
    if dates.nunique() > 1:
        return read(stamps)
    times = read(clock)  # the date is that of the start, and the clock may pass midnight
    with suppress(JaxcalError):
        return read(stamps.iloc[[np.nanargmin(times.values)]])._replace(values=times.values)
    return times


def holds_stamps(column: pd.Series, decimal: str | None) -> bool:
    """Whether a column starts with cells that have digits but are not numbers."""
    if column.dtype.kind in "biuf":
        return False
    head = column.iloc[:1000].dropna().iloc[:9]
    unread = parse_numbers(head, decimal)[1].astype(str).str[:60]
    return 2 * unread.str.contains(r"\d[:/-]\d|\d\.\d+\.\d|[A-Za-z]{3}.*\d{4}").sum() > len(head)


def are_day_numbers(values: np.ndarray, *, named_as_dates: bool) -> bool:
    """Whether numbers look like a spreadsheet's dates. Seconds after midnight are as large, but have regular steps."""
    if not _DAY_NUMBERS[0] < np.fmin.reduce(values) <= np.fmax.reduce(values) < _DAY_NUMBERS[1]:
        return False
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    step = np.median(steps) if len(steps) else 1.0
    whole = step.is_integer() and (step < 7 or (step % 5 == 0 and step != 365))  # no week, month or year
    logged = whole or np.isclose(1 / step, _SAMPLING_RATES, rtol=0.01).any()
    return not logged or (named_as_dates and step > 0.11)


def since_first(seconds: np.ndarray, period: float = _DAY) -> np.ndarray:
    """Clock readings as seconds after the earliest. A fall of over half a ``period`` is the clock turning over."""
    known = np.isfinite(seconds)
    running = seconds.copy()
    running[known] += period * np.cumsum(np.diff(seconds[known], prepend=-np.inf) < -period / 2)
    return np.round(running - np.min(running[known], initial=np.inf), 9)


def _digit_dates(numbers: np.ndarray) -> Times | None:
    """Numbers such as 20250514 as dates, if every one of them is a date from 1900 to 2099."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for digits, pattern in _DIGIT_DATES.items():
        if 19 * 10 ** (digits - 2) <= low <= high < 21 * 10 ** (digits - 2):
            text = pd.Series(numbers).map("{:.15g}".format, na_action="ignore")
            stamps = pd.to_datetime(text, format=pattern, errors="coerce")
            return _elapsed(stamps) if stamps.count() == text.count() else None
    return None


def _patterns(first: str) -> list[str]:
    """The ``strptime`` patterns that fit a column's first stamp, or the name of a kind of duration."""
    if _CLOCK.fullmatch(first):
        return ["hours"]
    if _MINUTES.fullmatch(first):
        return ["minutes"]
    if _CLOCK.fullmatch(first.removesuffix(" AM").removesuffix(" PM")):
        return ["%I:%M:%S %p"]
    if _ISO.match(first):
        return ["ISO8601"]
    first = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"10\1AM", first)  # pandas guesses a twelve-hour clock only before noon
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on the order of day and month
        guesses = {guess_datetime_format(first, dayfirst=dayfirst) for dayfirst in (True, False)}
    return sorted(guess for guess in guesses if guess and not re.match(r"%Y.%d|%m\.%d", guess))  # nobody writes these


def _read(text: pd.Series, pattern: str) -> Times:
    if pattern in ("hours", "minutes"):
        durations = pd.to_timedelta(text if pattern == "hours" else "0:" + text, errors="coerce")
        return _clock(pd.Timestamp(NO_DATE) + durations, _DAY if pattern == "hours" else 3600)
    # Whole seconds are often written without their fraction.
    if "%S" in pattern:
        text = text.str.replace(r"(\d:\d\d:\d\d)(\s|$|[+Z-])", r"\1.0\2", regex=True, n=1)
        pattern = re.sub(r"(:%S)(?:[.,]%f)?", r"\1.%f", pattern)
    stamps = pd.to_datetime(text, format=pattern, utc=True, errors="coerce")
    if stamps.isna().all():
        return Times(np.full(len(text), np.nan))
    zone = pd.to_datetime(text[stamps.idxmin()], format=pattern).tz
    stamps = stamps.dt.tz_convert(zone)
    return _elapsed(stamps) if re.search("%[djmYy]|ISO", pattern) else _clock(stamps, _DAY)


def _clock(stamps: pd.Series, period: float) -> Times:
    seconds = since_first(_elapsed(stamps).values, period)
    return Times(seconds, True, None if stamps.isna().all() else stamps.iloc[np.nanargmin(seconds)])


def _elapsed(stamps: pd.Series) -> Times:
    seconds = ((stamps - stamps.min()) / pd.Timedelta(1, "s")).to_numpy(float, copy=True)
    return Times(seconds, True, stamps.min() if stamps.count() else None)
