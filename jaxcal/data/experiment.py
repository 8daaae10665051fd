"""One physical test: what was measured, and under which conditions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxcal.data.axis import TIME, Axis, Moment, axis_named, axis_of, on_axis
from jaxcal.data.series import Series, as_measured
from jaxcal.errors import JaxcalError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from jaxcal.problem.noise import Noise

Measured: TypeAlias = "Mapping[str, ArrayLike] | pd.DataFrame | str | PathLike[str]"
"""A table with a ``"time"`` column, scalar targets by name, both in one mapping, or the path of a log."""

NoiseStatement: TypeAlias = "Noise | str | float | Mapping[str, NoiseStatement]"
"""A noise model, its name, its settings or a standard deviation; or one of these by channel."""


@dataclass(frozen=True, init=False, eq=False)
class Experiment:
    """A measured record, with what the simulator needs to repeat it.

    Args:
        measured: A mapping or DataFrame with a ``"time"`` column, or the path of a log. In a mapping, a single
            number is a scalar target.
        conditions: Known settings of this test. The simulator gets them as ``conditions=``.
        time: The column that is the axis, if it is not ``"time"``. A unit may follow, as in ``"frequency [Hz]"``.
        parameters: Unknowns of this test alone, such as its starting temperature, in the form of the shared ones.
        name: Its label in results. By default the name of its file.
        specimen: The unit that was tested, such as ``"car 7"``. Tests of one unit share its values of the parameters
            that vary. By default each test is a unit of its own name.
        noise: The noise model of this record, for all channels or by channel.
        weights: The weight of each channel in the loss.
        shift: The prior of the logger's clock shift: ``measured(t) = gain * simulated(t - shift) + offset``.
        gain: The prior of the logger's gain, by channel. A single prior gives each channel a gain of its own.
        offset: The prior of the logger's offset, in the same form. The simulator never sees these three unknowns.
        ignore: Windows ``(start, end)`` of times or dates, whose samples become blanks. None leaves an end open, and
            an end without a time of day takes in that whole day.
    """

    measured: Series
    conditions: Mapping[str, Any]
    parameters: Mapping[str, Any]
    name: str | None
    specimen: str | None
    noise: NoiseStatement | None
    weights: Mapping[str, float] | None
    shift: Any
    gain: Mapping[str, Any]
    offset: Mapping[str, Any]
    ignore: Sequence[tuple[float, float]]

    def __init__(
        self,
        measured: Measured,
        conditions: Mapping[str, Any] | None = None,
        *,
        time: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        name: str | None = None,
        specimen: str | int | None = None,
        noise: NoiseStatement | None = None,
        weights: Mapping[str, float] | None = None,
        shift: Any = None,
        gain: Any = None,
        offset: Any = None,
        ignore: Sequence[tuple[Moment | None, Moment | None]] = (),
    ) -> None:
        for label, value in (("conditions", conditions), ("parameters", parameters), ("weights", weights)):
            if value is not None and not isinstance(value, Mapping):
                raise JaxcalError(f"An experiment's {label} must be a dict by name, not a {type(value).__name__}.")
        if isinstance(measured, str | PathLike):
            from jaxcal.data.readers import read_series  # pandas stays out of workers

            name = Path(measured).stem if name is None else name
            measured, time = read_series(measured, time), None
        source = "The measured data" if name is None else f"Experiment {name!r}"
        series = as_measured(measured, source, None if time is None else _chosen(measured, time, source))
        windows = _windows(ignore, series, source)
        if "time" not in series and (shift is not None or windows):
            raise JaxcalError(f"{source} has only scalar targets, and so no times. Remove its shift and ignore.")
        for channel, values in series.items():
            for start, end in windows if values.ndim and channel != "time" else ():
                values[(series["time"] >= start) & (series["time"] <= end)] = np.nan
            if np.isnan(values).all():
                raise JaxcalError(f"{source}: ignore leaves no sample of {channel!r}. Shorten its windows.")
        vars(self).update(
            measured=series,
            conditions=on_axis(
                conditions or {}, TIME if axis_of(series).name in {*series} - {"time"} else axis_of(series)
            ),
            parameters=dict(parameters or {}),
            name=name,
            specimen=None if specimen is None else str(specimen),
            noise=noise,
            weights=weights,
            shift=shift,
            ignore=windows,
        )
        vars(self).update(gain=self._by_channel("gain", gain), offset=self._by_channel("offset", offset))

    @property
    def axis(self) -> Axis:
        """What the numbers under ``"time"`` stand for."""
        return axis_of(self.measured)

    @property
    def channels(self) -> list[str]:
        """The names of the measured channels."""
        return [name for name in self.measured if name != "time"]

    def _by_channel(self, kind: str, priors: Any) -> dict[str, Any]:
        if not isinstance(priors, Mapping):
            return {} if priors is None else dict.fromkeys(self.channels, priors)
        for name in set(priors) - set(self.channels):
            raise JaxcalError(f"{kind} names {name!r}, which is not a measured channel. {suggest(name, self.channels)}")
        return dict(priors)


def _chosen(measured: Any, time: str, source: str) -> Axis:
    """The axis that the argument ``time`` names."""
    axis, own = axis_named(str(time)), axis_of(measured)
    columns = [*getattr(measured, "keys", tuple)(), getattr(getattr(measured, "index", None), "name", None) or own.name]
    if axis.name not in (axis_named(str(name)).name for name in columns):
        raise JaxcalError(f"{source} has no column {time!r}. {suggest(time, map(str, columns[:-1]))}")
    return replace(own, unit=axis.unit or own.unit) if own.name == axis.name else axis


def _windows(ignore: Any, series: Series, source: str) -> list[tuple[float, float]]:
    """The windows to ignore, as pairs of numbers on the series' axis."""
    pairs = np.array([] if ignore is None else ignore, object, ndmin=2)
    if not pairs.size:
        return []
    if pairs.shape[1:] != (2,):
        raise JaxcalError(f"{source}: ignore is {ignore!r:.60}. Give pairs of times, such as [(0, 30)].")
    from jaxcal.data.readers.axis import place_of

    def place(end: Any, is_last: bool) -> float:
        if end is None or end != end:
            return np.inf if is_last else -np.inf
        return place_of(end, axis, series.get("time", np.zeros(1)), source, day_end=is_last)

    axis, windows = axis_of(series), []
    for start, end in ignore.reshape(-1, 2) if isinstance(ignore, np.ndarray) else pairs:
        low, high = place(start, False), place(end, True)
        if low > high and axis.is_time:  # a sweep may have been made downwards
            raise JaxcalError(f"{source}: the window to ignore, ({start}, {end}), is reversed. Give its start first.")
        windows.append((min(low, high), max(low, high)))
    return windows
