"""The way from a stored output to one channel's measurements: the logger, the end of the run, and then the noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxcal.data.axis import TIME, Axis
from jaxcal.data.series import Series, channel_of, not_covered, slack_of
from jaxcal.model.noise.errors import Errors
from jaxcal.problem.noise import Noise

_RAMP, _TREND = 0.05, 0.003  # shares of a log's span


@dataclass(frozen=True, eq=False)
class Channel:
    """One measured channel of one experiment, without its blanks. A scalar target has one value, at time 0."""

    experiment: str
    name: str
    time: np.ndarray
    values: np.ndarray
    noise: Noise
    weight: float  # its share of the squared loss
    case: int
    span: slice  # its place in the vector of its case
    axis: Axis = TIME
    scalar: bool = False
    logger: Mapping[str, str] = field(default_factory=dict)  # the names in results of its shift, gain and offset
    shifts: tuple[float, float] = (0.0, 0.0)  # how far the shift reaches to either side of 0

    def factor(self, values: np.ndarray) -> float:
        """What multiplies an error so that its squares sum to this channel's share of the squared s-RMSE."""
        return float(np.sqrt(self.weight / len(values)) / spread_of(values))

    def read(self, output: Series) -> tuple[np.ndarray, np.ndarray]:
        """An output's times and values of this channel. Raises ``NotCovered`` if it starts late or ends at once."""
        times, values = channel_of(output, self.name, self.axis, self.scalar)
        late = times[0] - slack_of(times) > self.time[0] - self.shifts[0]
        if not self.scalar and (late or self.missing(times)[min(1, len(self.time) - 1)]):
            raise not_covered(output, self.name, self.time, self.axis)
        return times, values

    def missing(self, times: Any) -> Any:
        """How long after the end of a run with these times each sample was taken, or 0."""
        return (self.time - self.shifts[1] - times[-1] - slack_of(times)).clip(min=0) * (not self.scalar)

    def expected(self, times: Any, values: Any, unknowns: Mapping[str, Any]) -> Any:
        """What a logger with these unknowns would record of a run, without noise. Takes NumPy or traced arrays."""
        xp, at = values.__array_namespace__(), self.time - unknowns.get(self.logger.get("shift", ""), 0.0)
        recorded = self.scaled(values[-1:] if self.scalar else xp.interp(at, times, values), unknowns)
        missing = self.missing(times)
        if self.scalar or len(self.time) == 1 or (isinstance(missing, np.ndarray) and not missing[-1]):
            return recorded
        # Past its end a run goes on as it was heading, and then strays by a spread of the data and more. So the misfit
        # grows smoothly with the time that is missing. If that would lead towards the data, it leads the other way.
        span, spread = np.ptp(self.time), spread_of(self.values)
        step = max(_TREND * span, float(np.median(np.diff(self.time))))
        before, last = self.scaled(xp.interp(times[-1] - np.array([step, 0.0]), times, values), unknowns)
        rate = xp.maximum(abs(last - before) / (step * spread), 1 / (_RAMP * span))
        away = xp.where(last < before, -spread, spread) * xp.log1p(rate * missing)
        return recorded + xp.where(away @ (recorded - self.values + away / 4) < 0, -away, away)

    def scaled(self, values: Any, unknowns: Mapping[str, Any]) -> Any:
        """Apply the logger's gain and offset."""
        gain, offset = (self.logger.get(kind, "") for kind in ("gain", "offset"))
        return unknowns.get(gain, 1.0) * values + unknowns.get(offset, 0.0)

    def draw(self, rng: np.random.Generator, expected: np.ndarray, sd: float | None = None) -> np.ndarray:
        """New measurements around ``expected`` ``(..., n)``, with the stated noise. ``sd`` is a size left unstated."""
        runs = np.atleast_2d(expected)
        return Errors.stated(self.noise.stated, None, sd).sample(rng, self.time, runs).reshape(expected.shape)


def spread_of(values: np.ndarray) -> float:
    """What a record's errors are divided by: its standard deviation or, if it is constant, its size."""
    return float(values.std() if np.ptp(values) > 1e-14 * np.abs(values).max() else np.abs(values).max() or 1.0)
