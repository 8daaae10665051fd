"""Time that fit itself takes

CPU seconds outside the simulator. "Cold" is a fresh process, with its imports and without a compilation cache.
The large problem is a mildly nonlinear mix of 30 sine waves. Its whole fit includes storing the outputs in memory.
A proposal is timed on a history of random runs.
"""

from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks.harness import Row, seconds
from benchmarks.own_time import N_WAVES as P
from benchmarks.own_time import braking_time, cold_braking_time, own_time, wave_study, waves
from jaxcal.strategies.history import History
from jaxcal.strategies.search import SearchState, propose


def large_fit(n_samples: int) -> Row:
    spent, result = own_time(jaxcal.fit, *wave_study(n_samples), budget=300)
    return Row(f"30 parameters, {n_samples:,} samples", f"whole fit of {result.n_runs} runs (s)", spent)


def proposal(n_runs: int, n_samples: int) -> Row:
    points = np.random.default_rng(0).random((n_runs, P))
    residuals = waves(n_samples)(points)
    residuals -= waves(n_samples)(np.full(P, 0.4))
    history = History(points, (residuals,), points[:0], np.ones((1, P), bool), np.zeros(P), np.ones(P), points[0])
    state, _ = propose(0, SearchState(), history, 1)
    spent = seconds(lambda: propose(0, state, history, 1), repeats=2)
    return Row(f"30 parameters, {n_runs:,} runs, {n_samples:,} samples", "one proposal (s)", spent)


def run() -> Iterator[Row]:
    yield Row("braking", "whole fit, cold (s)", cold_braking_time("fit"), target="about 10 or less")
    yield Row("braking", "whole fit, warm (s)", min(braking_time("fit") for _ in range(2)))
    for n_samples in (10_000, 100_000):
        yield large_fit(n_samples)
    for size in ((200, 10_000), (200, 100_000), (2000, 100_000)):
        yield proposal(*size)
