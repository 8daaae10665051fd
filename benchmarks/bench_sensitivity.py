"""Sobol indices of the braking problem.

The error is the largest difference, over 8 parameters, 4 channels and both first-order and total indices, from a direct
estimate on 147,456 runs. jaxcal uses its defaults. SALib uses its own design and estimators without second
order, and its indices are summed over time as jaxcal's are. It needs the fewest runs, doubling from 640, at which its
median error over five seeds is at most 0.02.

The analysis time is for 2,600 outputs on 18,432 runs, with second order and intervals. SALib's `analyze` takes one
output at a time, so it is timed on 20 and scaled up.
"""

import time
from collections.abc import Iterator

import jax
import numpy as np
from SALib.analyze import sobol as salib
from SALib.sample.sobol import sample

import jaxcal
from benchmarks import problems
from benchmarks.harness import Row, seconds
from jaxcal.analysis import saltelli_design, sobol_indices
from jaxcal.workflow.sensitivity.indices import estimate
from jaxcal.workflow.sensitivity.models import Model

BUDGETS, TOLERANCE, N_SEEDS = (300, 100), 0.02, 2


def direct(problem, unit):
    """Each channel at quantiles ``(n, p)``. The simulator takes arrays."""
    values = {
        name: low + (high - low) * u for (name, (low, high)), u in zip(problem.bounds.items(), unit.T, strict=True)
    }
    return {name: series for name, series in problem.simulate(values).items() if name != "time"}


def reference(problem):
    """Indices of shape (order, parameter, channel)."""
    channels = {name: problem.measured["time"] for name in problem.measured if name != "time"}
    design = saltelli_design(jax.random.key(100), 8192, len(problem.bounds))
    found, _ = estimate(Model(lambda unit: direct(problem, unit), channels), design, 0.95)
    return np.stack([one.overall.value[:2] for one in found.values()], axis=-1)


def salib_errors(problem, exact, seed, sizes):
    p = len(problem.bounds)
    unit = sample(
        {"num_vars": p, "names": list(problem.bounds), "bounds": [[0, 1]] * p},
        sizes[-1],
        calc_second_order=False,
        seed=seed,
    )
    found = np.empty((len(sizes), *exact.shape))
    for c, series in enumerate(direct(problem, unit).values()):
        series = series[:, series.std(axis=0) > 1e-9]
        for k, n in enumerate(sizes):
            y = series[: n * (p + 2)]
            y = (y - y.mean(axis=0)).reshape(n, p + 2, -1)
            variance = y[:, [0, -1]].var(axis=(0, 1))
            for order, index in enumerate((salib.first_order, salib.total_order)):
                found[k, order, :, c] = [
                    np.average(index(y[:, 0], y[:, 1 + i], y[:, -1]), 0, variance) for i in range(p)
                ]
    return np.abs(found - exact).max(axis=(1, 2, 3))


def trial(problem, exact, budget, seed):
    start = time.process_time()
    found = jaxcal.sensitivity(problem.simulate, problem.bounds, budget=budget, seed=seed, progress=False)
    spent = time.process_time() - start
    value, low, high = np.stack([[end[:2] for end in one.overall] for one in found.sobol.values()], axis=-1)
    return np.abs(value - exact).max(), np.mean((low <= exact) & (exact <= high)), spent


def accuracy(problem) -> Iterator[Row]:
    exact, enough = reference(problem), []
    for budget in BUDGETS:
        errors, covered, spent = np.transpose([trial(problem, exact, budget, seed) for seed in range(N_SEEDS)])
        yield Row(f"{budget} runs", f"error, worst of {N_SEEDS} seeds", errors.max(), target="0.02")
        yield Row(f"{budget} runs", "share of direct estimates within the 95% intervals", covered.mean())
        yield Row(f"{budget} runs", "CPU seconds, simulator included", spent.mean())
        enough += [budget] * bool(errors.max() <= TOLERANCE)
    sizes = 2 ** np.arange(6, 11)
    peer = np.median([salib_errors(problem, exact, seed, sizes) for seed in range(5)], axis=0)
    runs = sizes * (len(problem.bounds) + 2)
    for n, error in zip(runs, peer, strict=True):
        yield Row(f"SALib on {n:,} runs", "SALib's error, median of 5 seeds", error)
    for budget in enough:
        yield Row("to within 0.02", "simulator runs", budget, "SALib", runs[peer <= TOLERANCE].min(), "20x")


def speed(problem) -> Iterator[Row]:
    p = len(problem.bounds)
    design = saltelli_design(jax.random.key(0), 1024, p)
    outputs = np.hstack(list(direct(problem, design.reshape(-1, p)).values())).reshape(*design.shape[:2], -1)
    outputs = np.ascontiguousarray(outputs)
    varying = np.flatnonzero(outputs[:, 0].std(axis=0) > 1e-6)
    columns = [outputs[:, [0, *range(2, 2 * p + 2), 1], t].ravel() for t in varying[:: len(varying) // 20][:20]]
    setting = {"num_vars": p, "names": list(problem.bounds)}
    each = seconds(lambda: [salib.analyze(setting, y, seed=1) for y in columns], 1) / len(columns)
    for case, part, repeats in (("cold", outputs, 1), ("warm", outputs, 3)):
        ours = seconds(lambda part=part: sobol_indices(part), repeats)
        yield Row(f"2,600 outputs, {case}", "CPU seconds", ours, "SALib", each * part.shape[-1], "50x")
    small = np.ascontiguousarray(outputs[..., ::10])
    yield Row("260 outputs, warm", "CPU seconds", seconds(lambda: sobol_indices(small)), "SALib", each * 260)


def run() -> Iterator[Row]:
    problem = problems.braking(0)
    yield from speed(problem)
    yield from accuracy(problem)
