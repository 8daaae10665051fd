"""The log evidence of `samplers.smc` with its defaults, where moves without gradients mix slowly.

The problems are in `benchmarks/evidence_problems.py`, and have exact answers. Each figure is over ten seeds. The peer
is `move="random_walk"`, which makes one sweep in each stage and keeps to the prior's own coordinates.
"""

from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.evidence_problems import corner, curved_ridges, near_zero
from benchmarks.harness import Row
from jaxcal import samplers

SEEDS = range(100, 110)


def run() -> Iterator[Row]:
    tasks = {
        "a corner of 36 bounds": corner(36, 36, 0.03),
        "12 of 36 parameters on a bound": corner(36, 12, 0.02),
        "20 positive parameters near zero": near_zero(20, 0.05),
        "a curved ridge among 36 parameters": curved_ridges(36, 1, 0.03, 0.7, 0.2),
        "4 curved ridges among 36 parameters": curved_ridges(36, 4, 0.1, 0.7, 0.3),
    }
    for case, task in tasks.items():
        figures = []
        for move in ("auto", "random_walk"):
            runs = [samplers.smc(jax.random.key(seed), task.log_likelihood, task.prior, move=move) for seed in SEEDS]
            errors, stated, counts = np.array(
                [(r.log_evidence - task.log_evidence, r.log_evidence_error, r.n_evaluations) for r in runs]
            ).T
            figures.append(
                {
                    "largest error": np.abs(errors).max(),
                    "stated error, mean": stated.mean(),
                    "largest error over the stated one": np.abs(errors / stated).max(),
                    "evaluations": counts.mean(),
                }
            )
        for quantity, value in figures[0].items():
            yield Row(case, quantity, value, "one random-walk sweep", figures[1][quantity])
