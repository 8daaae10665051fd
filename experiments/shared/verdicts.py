"""Intervals, and what they say of a claim: True, False, or None where they cannot tell."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

TIE = 0.02
"""Models that were trained once tie if their errors are this close, since another seed could swap them."""


class Interval(NamedTuple):
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float

    def below(self, level: float, tie: float = 0.0) -> bool | None:
        """Whether the quantity lies below ``level``, by more than the share ``tie`` of it."""
        if self.high < level * (1 - tie):
            return True
        return False if self.low > level * (1 + tie) else None

    def above(self, level: float, tie: float = 0.0) -> bool | None:
        below = self.below(level, tie)
        return None if below is None else not below

    def __format__(self, spec: str) -> str:
        estimate, low, high = (format(value, spec or "#.3g").replace("-", "−") for value in self)
        return f"{estimate} [{low}, {high}]"


def mean(values: ArrayLike) -> Interval:
    """Student's interval, over independent repeats. One repeat says nothing."""
    values = np.asarray(values, float)
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.inf
    return Interval(values.mean(), values.mean() - half, values.mean() + half)


def ratio(first: ArrayLike, second: ArrayLike) -> Interval:
    """The geometric mean of paired ratios."""
    return Interval(*np.exp(mean(np.log(np.asarray(first, float) / np.asarray(second, float)))))


def share(successes: ArrayLike) -> Interval:
    """The share of repeats that succeed, with Wilson's interval."""
    successes = np.asarray(successes, bool)
    test = stats.binomtest(int(successes.sum()), len(successes))
    return Interval(test.statistic, *test.proportion_ci(method="wilson"))


def bootstrap(statistic: Callable[[np.ndarray], float], n: int) -> Interval:
    """The percentile interval of a statistic of ``n`` independent cases, which it takes as their indices."""
    replicates = [statistic(rows) for rows in np.random.default_rng(0).integers(n, size=(1000, n))]
    return Interval(statistic(np.arange(n)), *np.quantile(replicates, [0.025, 0.975]))


def every(*verdicts: bool | None) -> bool | None:
    """The verdict on a claim with several parts."""
    if any(verdict is not None and not verdict for verdict in verdicts):
        return False
    return None if any(verdict is None for verdict in verdicts) else True
