"""One time axis for the channels of a log: its unit, its window and its zero."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.readers.stamps import Times
from jaxcal.data.series import Series, as_series
from jaxcal.errors import JaxcalError


class Part(NamedTuple):
    """The channels that come from one table."""

    times: Times
    channels: dict[str, np.ndarray]
    rows: np.ndarray


def join(parts: Sequence[Part], window: Sequence[Any] | None, time_zero: Any, per_second: float, source: str) -> Series:
    """Cut each part to the window, and lay them all on the union of their times, with NaN where one has no sample."""
    start = min((part.times.start for part in parts if part.times.start is not None), default=None)

    def moment(value: Any) -> float:
        if isinstance(value, Real):
            return float(value)
        try:
            stamp = pd.Timestamp(value)
            return per_second * ((stamp.tz_localize(start.tz) if stamp.tz is None else stamp) - start).total_seconds()  # type: ignore[union-attr]
        except (AttributeError, TypeError, ValueError):
            raise JaxcalError(
                f"{source}: {value!r} is not a time of this log. Give a number or, if the log has dates, a date-time "
                "such as '2025-05-14 22:49:35'."
            ) from None

    pieces = []
    for times, channels, rows in parts:
        time = times.values if times.start is None else times.values + moment(times.start)
        columns = {"time": time, **channels}
        if window is not None:
            inside = _inside(time, window, moment, source)
            columns, rows = {name: values[inside] for name, values in columns.items()}, rows[inside]
        pieces.append(as_series(columns, source=source, rows=rows))

    series = pieces[0]
    if len(pieces) > 1:
        series = {"time": np.unique(np.concatenate([piece["time"] for piece in pieces]))}
        for piece in pieces:
            places = np.searchsorted(series["time"], piece.pop("time"))
            for name, values in piece.items():
                series[name] = np.full(len(series["time"]), np.nan)
                series[name][places] = values
    if time_zero is not None:
        series["time"] = series["time"] - (series["time"][0] if time_zero == "start" else moment(time_zero))
    return series


def _inside(time: np.ndarray, window: Sequence[Any], moment: Any, source: str) -> np.ndarray:
    if isinstance(window, str | Real) or len(window) != 2:
        raise JaxcalError(f"window must be a start and an end, such as (10, 25), not {window!r}.")
    low = -np.inf if window[0] is None else moment(window[0])
    high = np.inf if window[1] is None else moment(window[1])
    inside = (time >= low - 4e-16 * abs(low)) & (time <= high + 4e-16 * abs(high))  # a converted time is rounded
    if not inside.any():
        raise JaxcalError(
            f"{source}: the window from {low:.15g} to {high:.15g} holds no samples. "
            f"The log runs from {np.nanmin(time):.15g} to {np.nanmax(time):.15g}."
        )
    return inside
