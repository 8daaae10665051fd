"""Time that calibrate itself takes.

CPU seconds outside the simulator, summed over both cores. "Cold" is a fresh process, with its imports. The
large problem is a mildly nonlinear mix of 30 sine waves. A round is timed on runs drawn from around the posterior.
The long records are of a damped wave with four parameters. Their lengths are prime, which suits a transform least.
The peer is the checkout of commit 0b94033 that `JAXCAL_BASELINE` names.
"""

import resource
import time
from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks.harness import Row
from benchmarks.own_time import N_WAVES, WAVE_NOISE, braking_time, own_time, wave_study, waves
from benchmarks.processes import beside_baseline


def large_round(n_runs: int, n_samples: int, centre: np.ndarray, spread: np.ndarray) -> Row:
    simulate, bounds, measured = wave_study(n_samples)
    with jaxcal.Study(bounds, measured, budget=int(1.3 * n_runs)) as study:
        points = np.random.default_rng(1).multivariate_normal(centre, spread, n_runs).clip(0, 1)
        evaluations = study.evaluations
        jobs = study.store.add(evaluations.requests(points, "near", 0))
        while not jobs[0].request.labels["phase"].startswith("round"):  # the search may want a few steps first
            for job in jobs:
                study.tell(job.id, simulate(job.request.inputs))
            evaluations.update(study.store.runs)
            start = time.process_time()
            jobs = study.ask()
    return Row(f"30 parameters, {n_runs:,} runs, {n_samples:,} samples", "one round (s)", time.process_time() - start)


def long_record(n_samples: int) -> Row:
    times = np.linspace(0, 10, n_samples)

    def simulate(p: dict) -> dict:
        return {"time": times, "y": p["level"] + p["size"] * np.exp(-p["decay"] * times) * np.cos(p["rate"] * times)}

    measured = simulate({"level": 1, "size": 2, "decay": 0.3, "rate": 1.5})
    measured["y"] += np.random.default_rng(0).normal(0, 0.05, n_samples)
    bounds = {"level": (0, 2), "size": (1, 3), "decay": (0.1, 0.6), "rate": (1, 2)}
    spent, _ = own_time(jaxcal.calibrate, simulate, bounds, measured, budget=200)
    return Row(f"ringing, {n_samples:,} samples", "whole study (s)", spent, target="linear in the samples")


def run() -> Iterator[Row]:
    ours, theirs = beside_baseline("benchmarks.own_time", "time.process_time() + braking_time('calibrate')")
    yield Row("braking, 200 runs", "cold (s)", ours, "0b94033", theirs, "2x; goal 4x")
    yield Row("braking, 200 runs", "warm (s)", min(braking_time("calibrate") for _ in range(2)))
    spent, result = own_time(jaxcal.calibrate, *wave_study(10_000), budget=250)
    yield Row(f"{N_WAVES} parameters, 10,000 samples", f"whole study of {result.n_runs} runs (s)", spent)
    centre, model = result.draws.mean().to_numpy(), waves(10_000)
    slopes = (model(centre + 1e-6 * np.eye(N_WAVES)) - model(centre)) / 1e-6
    ratios = result.draws.std() / np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T))) / WAVE_NOISE
    yield Row(f"{N_WAVES} parameters, 10,000 samples", "posterior sd over the linearised one, median", ratios.median())
    yield from map(long_record, (10_007, 100_003, 1_000_003))
    for size in ((200, 10_000), (200, 100_000), (2000, 100_000)):
        yield large_round(*size, centre, 2 * result.draws.cov().to_numpy())
    yield Row("the largest of these", "peak memory (GB)", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
