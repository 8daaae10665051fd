"""What the study loop and the store add to a run.

The simulator returns a fixed output of 326 times and four channels for eight parameters, and the strategy asks for
one run at a time, so all that is timed is the loop and the store. Every job and output is written to an SQLite file.
Each figure is the mean over the last 1,000 runs. The peer is Optuna's ask and tell with a random sampler, its default
SQLite storage and the same eight parameters, over its first 100 trials; it stores one number and no series.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Row
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.store import RunStore

NAMES = [f"p{i}" for i in range(8)]
OUTPUT = dict.fromkeys(["time", "a", "b", "c", "d"], np.linspace(0, 6.5, 326))
SIMULATOR = Simulator(lambda p: OUTPUT)
WINDOW = 1000


def _propose(store: RunStore, idle: int) -> Batch:
    return Batch([Request(dict.fromkeys(NAMES, store.n_jobs / 7))], {"n": store.n_jobs})


def _milliseconds_a_run(folder: str, n_runs: int, workers: int, clock: Callable[[], float]) -> float:
    ends: list[float] = []
    with RunStore(folder, SIMULATOR, NAMES) as store:
        drive(store, _propose, SIMULATOR, budget=n_runs, workers=workers, on_run=lambda run: ends.append(clock()))
    return 1e3 * (ends[-1] - ends[-1 - WINDOW]) / WINDOW


def _optuna_milliseconds(n_trials: int = 100) -> float:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = dict.fromkeys(NAMES, optuna.distributions.FloatDistribution(0, 1))
    with tempfile.TemporaryDirectory() as folder:
        study = optuna.create_study(storage=f"sqlite:///{folder}/trials.db", sampler=optuna.samplers.RandomSampler(0))
        study.tell(study.ask(space), 0.0)
        start = time.process_time()
        for _ in range(n_trials):
            study.tell(study.ask(space), 0.0)
        return 1e3 * (time.process_time() - start) / n_trials


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        early = _milliseconds_a_run(folder, 1100, 1, time.process_time)
        yield Row("at 1,100 runs", "CPU ms a run", early, "Optuna", _optuna_milliseconds(), "under 5")
        late = _milliseconds_a_run(folder, 50_000, 1, time.process_time)
        yield Row("at 50,000 runs", "CPU ms a run", late, target="no more than at 1,100")
        for n_runs, workers, where in [(51_100, 1, "in the calling process"), (52_600, 2, "on two worker processes")]:
            wall = _milliseconds_a_run(folder, n_runs, workers, time.perf_counter)
            yield Row(f"past 50,000 runs, {where}", "wall ms a run", wall, target="under 5")

        start = time.process_time()
        RunStore(folder, SIMULATOR, NAMES).close()
        yield Row("opening those 52,600 runs (690 MB)", "CPU seconds", time.process_time() - start)
        tracemalloc.start()
        RunStore(folder, SIMULATOR, NAMES).close()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row("opening those 52,600 runs (690 MB)", "peak MB", peak / 1e6)
