"""The times at which a run stops to take its inputs and give its outputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.runs.simulators.fmu.inputs import Signal

_MEASURED_STOPS = 10_000  # this many measured times are always worth a stop each


class Clock(NamedTuple):
    """The span of a run, and the step between its regular outputs."""

    start: float
    stop: float
    step: float

    @property
    def resolution(self) -> float:
        """Times closer than this are one time."""
        return max(1e-11 * (self.stop - self.start), 4 * math.ulp(max(abs(self.start), abs(self.stop))))

    def grid(self) -> np.ndarray:
        """Equal steps, up to the stop or just past it."""
        n_steps = max(1, math.ceil((self.stop - self.start - self.resolution / 2) / self.step))
        return self.start + self.step * np.arange(n_steps + 1)

    def stops(self, signals: Sequence[Signal], measured: np.ndarray) -> np.ndarray:
        """Where the solver stops: the grid, the measured times, and the inputs' knots so that no pulse is missed."""
        grid = self.grid()

        def inside(times: np.ndarray) -> np.ndarray:
            return np.unique(times[(grid[0] <= times) & (times <= grid[-1] + self.resolution)])

        stops = inside(np.concatenate([[], *(signal.time for signal in signals)]))
        stops = _joined(stops, grid[[0, -1]], self.resolution)
        # The times of many experiments together would slow every run. The grid is as dense as each of them.
        if len(measured := inside(measured)) <= max(_MEASURED_STOPS, 2 * len(grid)):
            stops = _joined(stops, measured[np.diff(measured, prepend=-np.inf) > self.resolution], self.resolution)
        return _joined(stops, grid, 0.01 * self.step)


def spacing(times: np.ndarray) -> float:
    """The usual interval between samples."""
    intervals = np.diff(np.unique(times))
    return float(np.median(intervals)) if len(intervals) else math.inf


def _joined(times: np.ndarray, others: np.ndarray, distance: float) -> np.ndarray:
    """Sorted times, with those of the others that are not within a distance of any."""
    apart = np.searchsorted(times, others - distance) == np.searchsorted(times, others + distance, side="right")
    return np.union1d(times, others[apart])
