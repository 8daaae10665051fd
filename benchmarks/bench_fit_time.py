"""Time that fit itself takes

CPU seconds outside the simulator. "Cold" is a fresh process, with its imports and without a compilation cache.
The large problem is a mildly nonlinear mix of 30 sine waves. Its whole fit includes storing the outputs in memory.
A proposal is timed on a history of random runs.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks.harness import ROOT, Row, seconds, yardstick
from jaxcal.strategies.history import History
from jaxcal.strategies.search import SearchState, propose

P = 30


def own_time(simulate, bounds, measured) -> tuple[float, int]:
    """The seconds of a whole fit that are not the simulator's, and its runs."""
    start, simulating = time.process_time(), []

    def timed(p):
        before, output = time.process_time(), simulate(p)
        simulating.append(time.process_time() - before)
        return output

    jaxcal.fit(timed, bounds, measured, budget=300, progress=False)
    return time.process_time() - start - sum(simulating), len(simulating)


def braking_time() -> float:
    problem = yardstick("problems").braking(0)
    return own_time(problem.simulate, problem.bounds, problem.measured)[0]


def waves(n_samples: int):
    shapes = np.sin(np.outer(np.arange(1, P + 1), np.linspace(0, 3, n_samples))) / P
    return lambda x: (x + x * np.roll(x, 1, axis=-1)) @ shapes


def large_fit(n_samples: int) -> Iterator[Row]:
    model, times, rng = waves(n_samples), np.arange(float(n_samples)), np.random.default_rng(0)
    measured = {"time": times, "y": model(rng.random(P)) + 0.002 * rng.standard_normal(n_samples)}
    bounds = {f"x{i}": (0, 1) for i in range(P)}
    spent, runs = own_time(lambda p: {"time": times, "y": model(np.array(list(p.values())))}, bounds, measured)
    yield Row(f"30 parameters, {n_samples:,} samples", f"whole fit of {runs} runs (s)", spent)


def proposal(n_runs: int, n_samples: int) -> Row:
    points = np.random.default_rng(0).random((n_runs, P))
    residuals = waves(n_samples)(points)
    residuals -= waves(n_samples)(np.full(P, 0.4))
    history = History(points, (residuals,), points[:0], np.ones((1, P), bool), np.zeros(P), np.ones(P), points[0])
    state, _ = propose(0, SearchState(), history, 1)
    spent = seconds(lambda: propose(0, state, history, 1), repeats=2)
    return Row(f"30 parameters, {n_runs:,} runs, {n_samples:,} samples", "one proposal (s)", spent)


def run() -> Iterator[Row]:
    script = "import time; from benchmarks.bench_fit_time import *; print(time.process_time() + braking_time())"
    bare = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    cold = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=bare, check=True, stdout=subprocess.PIPE)
    yield Row("braking", "whole fit, cold (s)", float(cold.stdout), target="about 10 or less")
    yield Row("braking", "whole fit, warm (s)", min(braking_time() for _ in range(2)))
    for n_samples in (10_000, 100_000):
        yield from large_fit(n_samples)
    for size in ((200, 10_000), (200, 100_000), (2000, 100_000)):
        yield proposal(*size)
