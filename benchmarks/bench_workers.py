"""Eight workers against one.

`calibrate` with a budget of 200 on the first exact-model braking problem. Each run also sleeps for 3.5 to 6.5 seconds,
so that the runs end out of order. The time is the wall time from the call to the end of the last run: it includes
starting the workers and all that the strategy computes between runs, with JAX's code already compiled. Accuracy is the
`posterior_error` against reference draws from a million runs: the worst marginal Wasserstein distance in reference
standard deviations. The peer is jaxcal with one worker.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxcal
from benchmarks import problems
from benchmarks.harness import Row
from benchmarks.problems import posterior

MEAN_SLEEP = 5.0


def _calibrate(workers: int, sleep: float) -> tuple[float, int, float]:
    """Seconds to the end of the last run, the number of runs, and the posterior's error."""
    problem = problems.braking(0, track=False)
    simulate = problem.simulate
    with tempfile.TemporaryDirectory() as folder:
        stamp = Path(folder, "last run")

        def simulator(p: dict[str, float], seed: int) -> dict[str, np.ndarray]:
            time.sleep(sleep * np.random.default_rng(seed).uniform(0.7, 1.3))
            stamp.touch()
            return simulate(p)

        start = time.time()
        options = {"budget": 200, "seed": 0, "workers": workers, "progress": False}
        result = jaxcal.calibrate(simulator, problem.bounds, problem.measured, store=Path(folder, "store"), **options)
        seconds = stamp.stat().st_mtime - start
    draws = result.draws[list(problem.bounds)].to_numpy()
    return seconds, result.n_runs, posterior.posterior_error(draws, posterior.load_reference(0))


def run() -> Iterator[Row]:
    _calibrate(1, sleep=0)
    eight, one = _calibrate(8, MEAN_SLEEP), _calibrate(1, MEAN_SLEEP)
    yield Row("8 workers", "wall seconds", eight[0], "1 worker", one[0], "5x sooner")
    yield Row("8 workers", "runs", eight[1], "1 worker", one[1])
    yield Row("8 workers", "posterior error", eight[2], "1 worker", one[2], "the same")
