"""The values of a logger's unknowns that bring one stored run nearest to the data. Finding them costs no run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from jaxcal.data.series import Series
from jaxcal.model.noise.screening import screen
from jaxcal.problem import Case, Channel, Problem

_SCANNED = (5, 200)  # the fewest and the most shifts to try


def fit_logger(problem: Problem, case: Case, output: Series, by_noise: bool) -> dict[str, float]:
    """Fit the unknowns by least squares, without outliers. ``by_noise`` also weights each sample by its noise."""
    found = dict(problem.logger_start)
    for experiment in dict.fromkeys(channel.experiment for channel in case.channels if channel.logger):
        found |= _Fit(problem, problem.channels_of(experiment), output).solve(by_noise)
    return {name: found[name] for name in case.logger}


class _Fit:
    """The fit of one experiment's unknowns, each as a share of its range."""

    def __init__(self, problem: Problem, channels: Sequence[Channel], output: Series) -> None:
        self.problem, self.channels, space = problem, channels, problem.space
        self.maps = [problem.residual_map.part(problem.channel_spans[problem.channels.index(c)]) for c in channels]
        self.runs = [channel.read(output) for channel in channels]
        self.names = [name for name in space.names if any(name in channel.logger.values() for channel in channels)]
        self.low, self.high, start = (
            np.array([values[name] for name in self.names])
            for values in map(space.values, (space.lower, space.upper, space.start))
        )
        self.start = (start - self.low) / (self.high - self.low)

    def solve(self, by_noise: bool) -> dict[str, float]:
        if not self.names:
            return {}

        def descend(x: np.ndarray, weigh: Sequence) -> np.ndarray:
            def weighted(x: np.ndarray) -> np.ndarray:
                return np.concatenate([one(part) for one, part in zip(weigh, self.residuals(x), strict=True)])

            return least_squares(weighted, x, bounds=(0, 1), method="dogbox", x_scale="jac", gtol=None, max_nfev=30).x

        x = descend(self._scan(), [np.positive] * len(self.channels))
        records = [self.problem.record_of(c) for c in self.channels]
        records = [replace(one, block=i, span=slice(0, len(one.times))) for i, one in enumerate(records)]
        for _ in range(2):
            weigh = [
                (lambda part, one=one: one.whitened(part / one.record.factor))
                if by_noise
                else (1.0 * one.counted).__mul__
                for one in screen(records, self.residuals(x))
            ]
            x, before = descend(x, weigh), x
            if np.allclose(x, before, rtol=0, atol=1e-4):
                break
        return self._named(x)

    def residuals(self, x: np.ndarray) -> list[np.ndarray]:
        unknowns = self.problem.logger_start | self._named(x)
        parts = zip(self.channels, self.maps, self.runs, strict=True)
        return [scale(channel.expected(*run, unknowns)) for channel, scale, run in parts]

    def _named(self, x: np.ndarray) -> dict[str, float]:
        values = (self.low + x * (self.high - self.low)).clip(self.low, self.high)
        return dict(zip(self.names, values.tolist(), strict=True))

    def _scan(self) -> np.ndarray:
        """The start, with the best of some shifts that lie closer together than the output takes to change."""
        is_shift = np.isin(self.names, [channel.logger.get("shift", "") for channel in self.channels])
        if not is_shift.any():
            return self.start
        rates = [
            np.sqrt(np.mean((np.diff(values) / np.maximum(np.diff(times), np.ptp(times) / len(times))) ** 2))
            / values.std()
            for times, values in self.runs
            if np.ptp(values) and np.ptp(times)
        ]
        count = int(np.clip(2 * max(rates, default=0) * (self.high - self.low)[is_shift][0], *_SCANNED))

        def misfit(x: np.ndarray) -> float:
            pairs = zip(self.channels, self.residuals(x), strict=True)
            return sum(np.sum((part - part.mean() * ("offset" in channel.logger)) ** 2) for channel, part in pairs)

        return min([self.start, *np.where(is_shift, np.linspace(0, 1, count)[:, None], self.start)], key=misfit)
