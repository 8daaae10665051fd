"""Training runs for an emulator, and its test error.

The error is the mean, over unseen runs, of a run's RMSE with each channel divided
by its standard deviation over all runs and times. Training inputs are uniform draws.
"""

import numpy as np

from benchmarks.problems import Problem


def sample(problem: Problem, n: int, seed: int) -> tuple[dict, dict]:
    rng = np.random.default_rng(seed)
    inputs = {name: rng.uniform(low, high, n) for name, (low, high) in problem.bounds.items()}
    runs = [problem.simulate({name: column[i] for name, column in inputs.items()}) for i in range(n)]
    channels = {name: np.array([run[name] for run in runs]) for name in runs[0] if name != "time"}
    return inputs, {"time": runs[0]["time"], **channels}


def error(predicted: dict, exact: dict) -> float:
    channels = [name for name in exact if name != "time"]
    squares = [(((np.asarray(predicted[c]) - exact[c]) / exact[c].std()) ** 2).mean(1) for c in channels]
    return float(np.sqrt(np.mean(squares, axis=0)).mean())
