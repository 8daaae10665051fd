"""One physical test: what was measured, and under which conditions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxcal.data.series import Series, as_measured
from jaxcal.errors import JaxcalError, suggest

if TYPE_CHECKING:
    import pandas as pd

    from jaxcal.workflow.problem.noise import Noise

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
        parameters: Unknowns of this test alone, such as its starting temperature, in the form of the shared ones.
        name: Its label in results. By default the name of its file.
        specimen: The unit that was tested, such as ``"car 7"``. Tests of one unit share its values of the parameters
            that vary. By default each test is a unit of its own name.
        noise: The noise model of this record, for all channels or by channel.
        weights: The weight of each channel in the loss.
        shift: The prior of the logger's clock shift: ``measured(t) = gain * simulated(t - shift) + offset``.
        gain: The prior of the logger's gain, by channel. A single prior gives each channel a gain of its own.
        offset: The prior of the logger's offset, in the same form. The simulator never sees these three unknowns.
        ignore: Windows of time ``(start, end)``, whose samples become blanks. None leaves an end open.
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
        parameters: Mapping[str, Any] | None = None,
        name: str | None = None,
        specimen: str | int | None = None,
        noise: NoiseStatement | None = None,
        weights: Mapping[str, float] | None = None,
        shift: Any = None,
        gain: Any = None,
        offset: Any = None,
        ignore: Sequence[tuple[float | None, float | None]] = (),
    ) -> None:
        for label, value in (("conditions", conditions), ("parameters", parameters), ("weights", weights)):
            if value is not None and not isinstance(value, Mapping):
                raise JaxcalError(f"An experiment's {label} must be a dict by name, not a {type(value).__name__}.")
        if isinstance(measured, str | PathLike):
            from jaxcal.data.readers import read_series  # pandas stays out of workers

            name = Path(measured).stem if name is None else name
            measured = read_series(measured)
        source = "The measured data" if name is None else f"Experiment {name!r}"
        series, windows = as_measured(measured, source), _windows(ignore, source)
        if "time" not in series and (shift is not None or windows):
            raise JaxcalError(f"{source} has only scalar targets, and so no times. Remove its shift and ignore.")
        for channel, values in series.items():
            for start, end in windows if values.ndim and channel != "time" else ():
                values[(series["time"] >= start) & (series["time"] <= end)] = np.nan
            if np.isnan(values).all():
                raise JaxcalError(f"{source}: ignore leaves no sample of {channel!r}. Shorten its windows.")
        vars(self).update(
            measured=series,
            conditions=dict(conditions or {}),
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
    def channels(self) -> list[str]:
        """The names of the measured channels."""
        return [name for name in self.measured if name != "time"]

    def _by_channel(self, kind: str, priors: Any) -> dict[str, Any]:
        if not isinstance(priors, Mapping):
            return {} if priors is None else dict.fromkeys(self.channels, priors)
        for name in set(priors) - set(self.channels):
            raise JaxcalError(f"{kind} names {name!r}, which is not a measured channel. {suggest(name, self.channels)}")
        return dict(priors)


def _windows(ignore: Any, source: str) -> list[tuple[float, float]]:
    try:
        ends = np.array(ignore if np.size(ignore) and ignore is not None else np.empty((0, 2)), float, ndmin=2)
        windows = [(start, end) for start, end in np.where(np.isnan(ends), [-np.inf, np.inf], ends).tolist()]
    except (TypeError, ValueError):
        raise JaxcalError(f"{source}: ignore is {ignore!r:.60}. Give pairs of times, such as [(0, 30)].") from None
    for start, end in windows:
        if start > end:
            raise JaxcalError(
                f"{source}: the window to ignore, ({start:g}, {end:g}), is reversed. Give its start first."
            )
    return windows
