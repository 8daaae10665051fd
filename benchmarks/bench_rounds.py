"""The posterior after a few batches of 32 runs.

The problems are the three braking data sets with an exact model. The error is the largest Wasserstein distance from the
reference draws, in their standard deviations. Each figure is over three seeds on each of the three. Runs end in whole
batches, or out of step after log-normal times. The reference knows that the noise is AR(1), so the rows that are "told"
state that too. The timed study has a simulator that sleeps for two seconds, and a local Dask cluster of 32 threads on
the loopback address. One worker's time is that of the same number of runs without the sleep, plus the sleep.
"""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

import jaxcal
from benchmarks import problems
from benchmarks.harness import Row, separately
from benchmarks.problems.posterior import load_reference, posterior_error
from benchmarks.problems.rounds import WORKERS, error_after, error_out_of_step

SLEEP, SEEDS = 2.0, (20, 21, 22)
TIMINGS = {"in step": error_after, "out of step": error_out_of_step}
TARGETS = {4: "0.8 or less", 8: "0.3 or less"}


def slow_braking(seconds: float, p: dict) -> dict:
    time.sleep(seconds)
    return problems.simulate_braking(p)


def study(seed: int, seconds: float, **options) -> tuple[float, float]:
    """The error, and the wall time."""
    problem, start = problems.braking(seed, track=False), time.perf_counter()
    result = jaxcal.calibrate(
        partial(slow_braking, seconds), problem.bounds, problem.measured, progress=False, **options
    )
    return posterior_error(result.draws.to_numpy(), load_reference(seed)), time.perf_counter() - start


def accuracy() -> Iterator[Row]:
    cases = [(problems.braking(k, track=False), load_reference(k)) for k in range(3)]
    for (rounds, target), (name, error) in product(TARGETS.items(), TIMINGS.items()):
        for told, noise in {"": None, ", told": "ar1"}.items() if rounds == max(TARGETS) else [("", None)]:
            errors = [error(*case, rounds, seed=seed, noise=noise) for case in cases for seed in SEEDS]
            yield Row(f"{rounds} batches, {name}{told}", "median posterior error", np.median(errors), target=target)
            yield Row(f"{rounds} batches, {name}{told}", "worst posterior error", max(errors))


def on_a_cluster() -> Iterator[Row]:
    from distributed import Client, LocalCluster

    budget, local = 8 * WORKERS, {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=WORKERS // 2, **local) as cluster, Client(cluster) as client:
        error, seconds = study(0, SLEEP, budget=budget, workers=client)
    alone = study(0, 0.0, budget=budget)
    yield Row("Dask cluster of 32, 256 runs", "wall seconds", seconds, "one worker", alone[1] + budget * SLEEP)
    yield Row("Dask cluster of 32, 256 runs", "posterior error", error, "one worker", alone[0])


def run() -> Iterator[Row]:
    yield from separately(accuracy(), on_a_cluster())
