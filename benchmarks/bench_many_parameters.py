"""The posterior of 16 to 1,000 parameters, beside an ensemble smoother.

The problems are `cascade` and `bridge` of `benchmarks/problems/field.py`, on seeds that the method was not developed
on. The misfit is the truth's log-likelihood less the median of the draws', which is about 0 for exact draws. The miss
is the truth's largest distance from the draws' mean, in their standard deviations, and over 4.5 counts as wrong. ES-
MDA, from the package `iterative_ensemble_smoother`, gets the same budget in five steps, and is told the true noise.
It updates the parameters' normal scores. Times are CPU seconds, with the cheap simulator included.
"""

import resource
import time
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from benchmarks.harness import Row, separately
from benchmarks.problems import field

STEPS = 5
CASES = {
    "cascade, 16 parameters, 400 runs": (field.cascade, 0.05, (100, 101, 102)),
    "bridge, 40 parameters, 300 runs": (field.FAMILIES["bridge-40"], 0.01, (100, 101, 102)),
    "bridge, 150 parameters, 500 runs": (field.FAMILIES["bridge-150"], 0.01, (100, 101, 102)),
    "bridge, 1,000 parameters, 2,500 runs": (lambda seed: field.bridge(seed, 1000, 2500), 0.01, (100,)),
}


def smoother_draws(case: field.Case, noise_share: float, seed: int) -> np.ndarray:
    from iterative_ensemble_smoother import ESMDA

    low, high = np.array(list(case.bounds.values())).T
    channels, clean = field.channels(case.measured), case.simulate(case.truth)

    def vector(series: dict) -> np.ndarray:
        return np.concatenate([series[channel] for channel in channels])

    variances = vector({c: np.full(clean[c].size, (noise_share * clean[c].std()) ** 2) for c in channels})
    smoother = ESMDA(variances, vector(case.measured), alpha=STEPS, seed=seed)
    scores = np.random.default_rng(seed).standard_normal((len(low), case.budget // STEPS))
    for _ in range(STEPS):
        points = low + (high - low) * ndtr(scores.T)
        smoother.prepare_assimilation(
            Y=np.array([vector(case.simulate(dict(zip(case.bounds, x, strict=True)))) for x in points]).T
        )
        scores = smoother.assimilate_batch(X=scores)
    return low + (high - low) * ndtr(scores.T)


def compared(name: str) -> Iterator[Row]:
    family, noise_share, seeds = CASES[name]
    theirs = [field.judge(family(seed), smoother_draws(family(seed), noise_share, seed)) for seed in seeds]
    start = time.process_time()
    ours = [field.attempt(family(seed), seed) for seed in seeds]
    yield Row(name, "CPU seconds for one study", (time.process_time() - start) / len(seeds))
    for verdict in ("right", "wrong"):
        mine, peer = (sum(score["verdict"] == verdict for score in scores) for scores in (ours, theirs))
        yield Row(name, f"{verdict}, of {len(seeds)}", mine, "ES-MDA", peer)
    for figure in ("misfit", "miss"):
        mine, peer = (max(score[figure] for score in scores) for scores in (ours, theirs))
        yield Row(name, f"worst {figure}", mine, "ES-MDA", peer)
    yield Row(name, "peak memory so far (GB)", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def run() -> Iterator[Row]:
    yield from separately(*map(compared, CASES))
