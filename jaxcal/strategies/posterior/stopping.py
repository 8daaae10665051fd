"""Whether a posterior has stopped moving from one round of runs to the next."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_LEVELS = np.linspace(0.025, 0.975, 20)
_FAR = 1e3
_STILL, _NEARLY_STILL = 0.15, 0.3
_EXACT, _TOLERABLE = 0.1, 0.75


class Round(NamedTuple):
    points: int  # finished so far
    shift: float  # since the round before, in posterior standard deviations
    error: float  # of the emulator over the posterior, in standard deviations of the noise


def outline(draws: np.ndarray) -> list[Any]:
    """Axes and quantiles along them: each parameter, and each principal axis so that a ridge's width counts too."""
    sd = draws.std(0) + 1e-100
    standard = (draws - draws.mean(0)) / sd
    axes = np.hstack([np.eye(len(sd)), np.linalg.eigh(standard.T @ standard)[1]]) / sd[:, None]
    return [axes.tolist(), np.quantile(draws @ axes, _LEVELS, axis=0).tolist()]


def shift(before: Sequence[Any], draws: np.ndarray) -> float:
    """The largest Wasserstein distance from an earlier outline, along its axes.

    Beyond ten parameters it is scaled down, since sampling noise alone makes the largest of many grow.
    """
    if not before:
        return _FAR
    along = draws @ np.array(before[0])
    moved = np.abs(np.quantile(along, _LEVELS, axis=0) - before[1]).mean(0) / (along.std(0) + 1e-100)
    return float(min(moved.max() / max(1, np.sqrt(draws.shape[1] / 10)), _FAR))


def needs_no_more(rounds: Sequence[Round]) -> bool:
    """The emulator is all but exact, or it is rough and three rounds have hardly moved the posterior."""
    still = [one.shift < _STILL for one in rounds]
    return still[-1] and ((rounds[-1].error < _EXACT and rounds[-2].error < 3 * _EXACT) or all(still[-3:]))


def good_enough(rounds: Sequence[Round]) -> bool:
    """The weaker test that decides, when the budget has ended, whether the posterior is reported as it stands."""
    calm = rounds[-1].error < _TOLERABLE or max(one.shift for one in rounds[-2:]) < (_STILL + _NEARLY_STILL) / 2
    return calm and rounds[-1].shift < _NEARLY_STILL
