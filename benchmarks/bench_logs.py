"""Whether the intervals hold on the logs that instruments write, beside SciPy's least squares with a Laplace fit.

Each family of `benchmarks/problems/logs.py` draws a fresh truth and a fresh log for every seed, and the calibration is
told nothing of the noise. A posterior is wrong if the truth lies over four of its standard deviations away. It is right
if each of those is also within half to three times that of emcee on the exact likelihood. The two families whose
errors the parameters absorb wholly are left out. The seeds, 700 to 707, played no part in development.

The real records of `benchmarks/problems/real_logs.py` are each predicted from the others. The error is that of the best
run, and the interval score is that of the 90% band, both over those of least squares.
"""

import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row, separately
from benchmarks.problems import logs, real_logs

SEEDS = range(700, 708)
PEER = "SciPy with a Laplace fit"
TARGETS = {"wrong": "2 or less", "right": "85 or more", "covered": "85 or more"}


def shares(case: str, scores: list[dict], targets: dict[str, str]) -> Iterator[Row]:
    ours, theirs = logs.tally(scores), logs.tally([score["baseline"] for score in scores])
    for name in TARGETS:
        yield Row(case, f"{name}, %", 100 * ours[name], PEER, 100 * theirs[name], targets.get(name, ""))


def synthetic() -> Iterator[Row]:
    everything = []
    for name in (name for name in logs.FAMILIES if name not in logs.ABSORBED):
        scores = [logs.attempt(logs.FAMILIES[name](seed), seed) for seed in SEEDS]
        yield from shares(name, scores, {})
        if name == "white":
            width = np.median([score["width"] for score in scores])
            yield Row(name, "width over the exact one", width, target="1.3 or less")
        else:
            everything += scores
    yield from shares(f"all {len(everything)} logs", everything, TARGETS)


def real() -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore"):  # most of these predictions extrapolate
        folds = [fold for make in real_logs.CASES.values() for fold in make()]
        found = real_logs.summary([real_logs.attempt(fold, SEEDS[0]) for fold in folds])
    case = f"{len(folds)} real records"
    yield Row(
        case, "in the band, %", 100 * found["in_band"], "least squares", 100 * found["plain in_band"], "80 or more"
    )
    yield Row(case, "relative error", found["error"], target="1.1 or less")
    yield Row(case, "relative interval score", found["score"], target="0.8 or less")


def run() -> Iterator[Row]:
    yield from separately(synthetic(), real())
