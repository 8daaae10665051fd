"""The log evidence of `samplers.smc` with its defaults, where moves without gradients mix slowly.

The problems are in `benchmarks/evidence_problems.py`, and have exact answers. Each figure is over ten seeds. Beside
the default is `move="random_walk"`, which makes one sweep in each stage of the tempering, and keeps to the prior's
own coordinates. Both give slow chains a further stage at the final temperature.
"""

from collections.abc import Iterator
from itertools import product

import jax
import numpy as np

from benchmarks.evidence_problems import corner, curved_ridges, near_zero
from benchmarks.harness import Row
from jaxcal import samplers

SEEDS = range(100, 110)
MOVES = {"auto": "default", "random_walk": "one random-walk sweep"}


def run() -> Iterator[Row]:
    tasks = {
        "a corner of 36 bounds": corner(36, 36, 0.03),
        "12 of 36 parameters on a bound": corner(36, 12, 0.02),
        "20 positive parameters near zero": near_zero(20, 0.05),
        "a curved ridge among 36 parameters": curved_ridges(36, 1, 0.03, 0.7, 0.2),
        "4 curved ridges among 36 parameters": curved_ridges(36, 4, 0.1, 0.7, 0.3),
    }
    for (name, task), (move, label) in product(tasks.items(), MOVES.items()):
        runs = [samplers.smc(jax.random.key(seed), task.log_likelihood, task.prior, move=move) for seed in SEEDS]
        errors = np.abs([run.log_evidence - task.log_evidence for run in runs])
        stated, case = np.array([run.log_evidence_error for run in runs]), f"{name}, {label}"
        yield Row(case, "largest error", errors.max())
        yield Row(case, "stated error, mean", stated.mean())
        yield Row(case, "largest error over the stated one", (errors / stated).max())
        yield Row(case, "runs that say they have converged", sum(bool(run.converged) for run in runs))
        yield Row(case, "evaluations", np.mean([run.n_evaluations for run in runs]))
