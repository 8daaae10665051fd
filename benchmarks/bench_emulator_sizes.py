"""The default emulator at small and large sizes.

Each case trains `auto` in a process of its own, whose peak memory includes the runs. The simulator is a sum of two
steps whose times and heights mix all the parameters. The error is as in `emulator_braking`, on 200 unseen runs.
"""

import multiprocessing
import resource
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.emulator_problems import Runs, train
from benchmarks.harness import Row
from benchmarks.problems.surrogates import error

CASES = {  # runs, parameters, times, channels
    "40 runs": (40, 4, 100, 1),
    "30 parameters (600 runs)": (600, 30, 650, 4),
    "20,000 time points (200 runs, 4 channels)": (200, 8, 20_000, 4),
    "45,000 runs (4 channels of 650)": (45_000, 8, 650, 4),
}


def steps(n_runs: int, n_parameters: int, n_times: int, n_channels: int, seed: int) -> Runs:
    x = np.random.default_rng(seed).uniform(-1, 1, (n_parameters, n_runs))
    mixing = np.random.default_rng(0).normal(0, n_parameters**-0.5, (n_channels + 2, n_parameters))
    first, second, *heights = (mixing @ x)[..., None]
    time = np.linspace(0, 1, n_times)
    rise, fall = np.tanh(40 * (time - 0.3 - 0.1 * first)), np.tanh(15 * (time - 0.7 - 0.1 * np.sin(2 * second)))
    channels = {f"y{k}": np.exp(0.3 * height) * rise - k / 2 * fall for k, height in enumerate(heights)}
    return {f"x{k}": column for k, column in enumerate(x)}, {"time": time, **channels}


def measure(n_runs: int, *shape: int) -> tuple[float, float, float]:
    emulator, spent = train(steps(n_runs, *shape, seed=1), "auto")
    inputs, exact = steps(200, *shape, seed=2)
    found = error(emulator.predict(inputs), exact)
    return found, spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def run() -> Iterator[Row]:
    for case, sizes in CASES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found, spent, peak = pool.submit(measure, *sizes).result()
        yield Row(case, "peak memory, GB", peak, target="8 or less")
        yield Row(case, "training, CPU s", spent)
        yield Row(case, "error", found)
