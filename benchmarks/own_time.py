"""The time that a study takes outside its simulator."""

import time
from collections.abc import Callable

import numpy as np

from benchmarks import problems
from benchmarks.processes import cost

N_WAVES, WAVE_NOISE = 30, 0.002


def own_time(method: Callable, simulate: Callable, *arguments: dict, budget: int) -> tuple:
    """The CPU seconds of a whole study that are not the simulator's, and its result."""
    start, simulating = time.process_time(), []

    def timed(p):
        before, output = time.process_time(), simulate(p)
        simulating.append(time.process_time() - before)
        return output

    result = method(timed, *arguments, budget=budget, progress=False)
    return time.process_time() - start - sum(simulating), result


def braking_time(method: str) -> float:
    import jaxcal

    problem = problems.braking(0)
    return own_time(getattr(jaxcal, method), problem.simulate, problem.bounds, problem.measured, budget=200)[0]


def cold_braking_time(method: str) -> float:
    """In a fresh process, with its imports and without a compilation cache."""
    script = f"from benchmarks.own_time import *; print(time.process_time() + braking_time({method!r}))"
    return float(cost("-c", script).printed)


def waves(n_samples: int) -> Callable:
    """A mildly nonlinear mix of sine waves, with a parameter for each."""
    shapes = np.sin(np.outer(np.arange(1, N_WAVES + 1), np.linspace(0, 3, n_samples))) / N_WAVES
    return lambda x: (x + x * np.roll(x, 1, axis=-1)) @ shapes


def wave_study(n_samples: int) -> tuple[Callable, dict, dict]:
    """The simulator, the bounds and noisy data."""
    model, times, rng = waves(n_samples), np.arange(float(n_samples)), np.random.default_rng(0)
    measured = {"time": times, "y": model(rng.random(N_WAVES)) + WAVE_NOISE * rng.standard_normal(n_samples)}
    bounds = {f"x{i}": (0, 1) for i in range(N_WAVES)}
    return lambda p: {"time": times, "y": model(np.array(list(p.values())))}, bounds, measured
