"""Time columns: numbers, durations, clock times and date-times."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxcal.data.readers.cells import BLANKS, parse_numbers, to_numbers
from jaxcal.errors import JaxcalError

_CLOCK = re.compile(r"(?:\d+ days?,? )?\d+:\d\d:\d\d(?:\.\d+)?")
_MINUTES = re.compile(r"\d+:\d\d\.\d+")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_DAY = 86400.0
_LOGGING_INTERVALS = np.array([10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600])  # in seconds


class Times(NamedTuple):
    """The times of a table's rows."""

    values: np.ndarray
    in_seconds: bool = False  # they were stamps or durations, so the unit is known
    start: pd.Timestamp | None = None  # the date-time at which the values are 0


def to_times(column: pd.Series, *, name: str, decimal: str | None, time_format: str | None, source: str) -> Times:
    """Numbers as they are. Durations in seconds. Clock times and date-times in seconds after the earliest."""
    if column.dtype.kind == "m":
        return Times(column.dt.total_seconds().to_numpy(float, copy=True), True)
    if column.dtype.kind == "M":
        return _elapsed(column)
    if time_format is None and not holds_stamps(column, decimal):
        return Times(to_numbers(column, name=name, decimal=decimal, source=source))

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
    return rising[0]


def holds_stamps(column: pd.Series, decimal: str | None) -> bool:
    """Whether a column starts with cells that have digits but are not numbers."""
    if column.dtype.kind in "biuf":
        return False
    head = column.iloc[:1000].dropna().iloc[:9]
    unread = parse_numbers(head, decimal)[1].astype(str).str[:60]
    return 2 * unread.str.contains(r"\d[:/-]\d|\d\.\d+\.\d|[A-Za-z]{3}.*\d{4}").sum() > len(head)


def are_day_numbers(values: np.ndarray, *, named_as_dates: bool) -> bool:
    """Whether numbers look like a spreadsheet's dates. Seconds after midnight have their size, but other steps."""
    if not (np.fmin.reduce(values) > 20_000 and np.fmax.reduce(values) < 80_000):  # the years 1954 to 2119
        return False
    steps = np.diff(np.unique(values[np.isfinite(values)]))
    seconds = _DAY * np.median(steps) if len(steps) else np.inf
    return named_as_dates or seconds < 8 or bool(np.isclose(seconds, _LOGGING_INTERVALS, rtol=0.02).any())


def since_first(seconds: np.ndarray, period: float = _DAY) -> np.ndarray:
    """Clock readings as seconds after the earliest. A fall of over half a ``period`` is the clock turning over."""
    known = np.isfinite(seconds)
    running = seconds.copy()
    running[known] += period * np.cumsum(np.diff(seconds[known], prepend=-np.inf) < -period / 2)
    return np.round(running - np.min(running[known], initial=np.inf), 9)


def _patterns(first: str) -> list[str]:
    """The ways in which a column that starts with this stamp can be read."""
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
    return sorted(guess for guess in guesses if guess and not re.match(r"%Y.%d", guess))


def _read(text: pd.Series, pattern: str) -> Times:
    if pattern in ("hours", "minutes"):
        durations = pd.to_timedelta(text if pattern == "hours" else "0:" + text, errors="coerce")
        return Times(
            since_first(durations.dt.total_seconds().to_numpy(float), _DAY if pattern == "hours" else 3600), True
        )
    # Whole seconds are often written without their fraction.
    if "%S" in pattern:
        text = text.str.replace(r"(\d:\d\d:\d\d)(\s|$|[+Z-])", r"\1.0\2", regex=True, n=1)
        pattern = re.sub(r"(:%S)(?:[.,]%f)?", r"\1.%f", pattern)
    stamps = pd.to_datetime(text, format=pattern, utc=True, errors="coerce")
    if stamps.isna().all():
        return Times(np.full(len(text), np.nan))
    zone = pd.to_datetime(text[stamps.idxmin()], format=pattern).tz
    times = _elapsed(stamps.dt.tz_convert(zone))
    return times if re.search("%[dj]|ISO", pattern) else Times(since_first(times.values), True)


def _elapsed(stamps: pd.Series) -> Times:
    return Times(((stamps - stamps.min()) / pd.Timedelta(1, "s")).to_numpy(float, copy=True), True, stamps.min())
