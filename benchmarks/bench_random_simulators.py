"""The default calibration of slow random simulators, with 1,000 runs.

Five tasks are sbibm's, each with its first observation. Accuracy is that of a classifier that tells 4,000 draws from
the reference's, where 0.5 is perfect. The peer's figure is the best of the eight methods in Lueckmann et al. (2021) at
10,000 runs, as a mean over ten observations. Own time is the CPU time of the study less that of the simulator.

Two more tasks have noise inside their dynamics and an exact likelihood. Their widths are standard deviations over the
exact ones, and their bias is the mean's error in the draws' standard deviations, over five data sets and all
parameters. Coverage is over 100 data sets, each from a truth that is drawn from the prior.

The package sbi runs neural posterior estimation in five rounds of 200 runs, with its defaults. It needs an environment
of its own, whose Python is named by SBI_PYTHON.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jaxcal
from benchmarks.harness import ROOT, Gap, Row, separately
from benchmarks.problems.random_simulators import BUDGET, PUBLISHED, TASKS, Task, classifier_accuracy

TARGETS = {"gaussian_linear": 0.536, "sir": 0.561, "lotka_volterra": 0.738, "two_moons": 0.643, "slcp": 0.921}
BESIDE_SBI = ("sir", "two_moons")


def study(task: Task, measured: dict | None = None, seed: int = 0) -> tuple[np.ndarray, float]:
    """The draws, and the study's own CPU seconds."""
    own = -time.process_time()

    def simulate(p: dict, seed: int) -> dict:
        nonlocal own
        own += time.process_time()
        output = task.simulate(p, seed)
        own -= time.process_time()
        return output

    result = jaxcal.calibrate(
        simulate, task.priors, measured or task.measured, budget=BUDGET, seed=seed, progress=False
    )
    return result.draws[list(task.priors)].to_numpy(), own + time.process_time()


def sbibm_rows(name: str) -> Iterator[Row | Gap]:
    draws, seconds = study(task := TASKS[name]())
    accuracy = classifier_accuracy(draws, task.reference)
    yield Row(name, "classifier accuracy", accuracy, "published", PUBLISHED[name][1], f"{TARGETS[name]} or less")
    yield Row(name, "own CPU seconds", seconds, target="under 120")
    if name in BESIDE_SBI and "SBI_PYTHON" not in os.environ:
        yield Gap("SBI_PYTHON does not name a Python that has sbi.")
    elif name in BESIDE_SBI:
        with tempfile.TemporaryDirectory() as folder:
            command = [
                os.environ["SBI_PYTHON"],
                "-m",
                "benchmarks.with_sbi",
                name,
                str(path := Path(folder, "sbi.npz")),
            ]
            subprocess.run(
                command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True, capture_output=True
            )
            theirs = dict(np.load(path))
        case, peer = f"{name}, beside sbi", f"sbi {theirs['version']}"
        yield Row(case, "classifier accuracy", accuracy, peer, classifier_accuracy(theirs["draws"], task.reference))
        yield Row(case, "own CPU seconds", seconds, peer, float(theirs["seconds"]))


def exact_rows(name: str) -> Iterator[Row]:
    widths, biases = [], []
    for seed in range(10, 15):
        draws, _ = study(task := TASKS[name](seed))
        widths.append(draws.std(0) / task.reference.std(0))
        biases.append(np.abs(draws.mean(0) - task.reference.mean(0)) / draws.std(0))
    yield Row(name, "least width", np.min(widths), target="0.8 or more")
    yield Row(name, "greatest width", np.max(widths), target="1.6 or less")
    yield Row(name, "greatest bias", np.max(biases), target="under 1")


def coverage_rows(name: str) -> Iterator[Row]:
    task, rng, covered = TASKS[name](), np.random.default_rng(0), []
    for seed in range(100):
        truth = rng.uniform(*np.transpose(list(task.priors.values())))
        draws, _ = study(task, task.simulate(dict(zip(task.priors, truth, strict=True)), 2**31 + seed), seed)
        low, high = np.quantile(draws, [0.05, 0.95], axis=0)
        covered.append((low <= truth) & (truth <= high))
    for parameter, share in zip(task.priors, np.mean(covered, axis=0), strict=True):
        yield Row(f"{name}, {parameter}", "coverage of 90% intervals", share, target="0.85 to 0.96")
    yield Row(name, "coverage of 90% intervals", np.mean(covered), target="0.85 to 0.96")


def run() -> Iterator[Row | Gap]:
    yield from separately(
        *map(sbibm_rows, TARGETS), exact_rows("outbreak"), exact_rows("wander"), coverage_rows("wander")
    )
