"""Whether a posterior has settled: real runs at its draws agree with the emulator, and it has stopped moving."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

UNCHECKED = 1e3  # the shift and the mismatch where there is nothing to compare with

_LEVELS = np.linspace(0.025, 0.975, 20)
_MOST_AXES = 32
_FEWEST_CHECKS = 3
_MOST_SHIFT, _STILL = 0.3, 0.15
_MOST_MISMATCH, _EXACT = 1.0, 0.1


class Round(NamedTuple):
    points: int  # finished so far
    shift: float  # since the round before, in posterior standard deviations
    error: float  # of the emulator over the posterior, in standard deviations of the noise
    mismatch: float  # the mean size of the error in the log-likelihood, at runs that the emulator had not seen


def outline(draws: np.ndarray) -> list[Any]:
    """Axes and quantiles along them: the parameters, and the thinnest principal axes so that a ridge's width counts."""
    sd = draws.std(0) + 1e-100
    standard = (draws - draws.mean(0)) / sd
    thinnest = np.linalg.eigh(standard.T @ standard)[1] if len(sd) <= _MOST_AXES else np.empty((len(sd), 0))
    axes = np.hstack([np.eye(len(sd))[:, np.argsort(sd)[:_MOST_AXES]], thinnest]) / sd[:, None]
    return [axes.tolist(), np.quantile(draws @ axes, _LEVELS, axis=0).tolist()]


def shift(before: Sequence[Any], draws: np.ndarray) -> float:
    """The largest Wasserstein distance from an earlier outline, along its axes.

    Beyond ten parameters it is scaled down, since sampling noise alone makes the largest of many grow.
    """
    if not before:
        return UNCHECKED
    along = draws @ np.array(before[0])
    moved = np.abs(np.quantile(along, _LEVELS, axis=0) - before[1]).mean(0) / (along.std(0) + 1e-100)
    return float(min(moved.max() / np.sqrt(np.clip(draws.shape[1], 10, _MOST_AXES) / 10), UNCHECKED))


def mismatch(expected: np.ndarray, seen: np.ndarray, earlier: float) -> float:
    """Each difference of log-likelihoods is the logarithm of the weight that would correct the draw.

    If there are too few runs to judge by, the ``earlier`` round's mismatch stands in for those that are missing.
    """
    gaps = np.abs(seen - expected).clip(max=UNCHECKED)
    if len(gaps) < _FEWEST_CHECKS and earlier == UNCHECKED:
        return UNCHECKED
    return float(np.mean([*gaps, *[earlier] * (_FEWEST_CHECKS - len(gaps))]))


def is_settled(latest: Round, p: int) -> bool:
    """The draws' own log-likelihoods spread by the root of p / 2, so more parameters allow a larger mismatch.

    Part of a shift is the sampler's own scatter, so runs that agree closely excuse a somewhat larger one.
    """
    mismatch = latest.mismatch / (_MOST_MISMATCH * max(1, np.sqrt(p / 8)))
    return mismatch < 1 and latest.shift < _MOST_SHIFT * (1.5 if mismatch < 0.5 else 1)


def needs_no_more(rounds: Sequence[Round], p: int) -> bool:
    """It has settled, and the emulator is almost exact or three rounds have hardly moved the posterior."""
    exact = max(rounds[-1].mismatch, rounds[-1].error) < _EXACT
    return is_settled(rounds[-1], p) and (exact or all(one.shift < _STILL for one in rounds[-3:]))
