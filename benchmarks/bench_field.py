"""Whether the default posterior is right on the logs that users have.

Each family of `benchmarks/problems/field.py` and `more_field.py` draws a fresh truth and fresh noise for every seed,
and the calibration is told only the simulator, the bounds, the log and the budget. A posterior is right if its draws
fit as well as the truth does, and the truth lies among them. The method was developed on other seeds; these are
500 to 509.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row
from benchmarks.problems import field, more_field

SEEDS = range(500, 510)
FIELD = ("ringing", "dead-time", "thermostat", "flip-flop", "runaway", "dropouts", "error-codes", "decades")


def counted(case: str, scores: list[dict], target: bool = False) -> Iterator[Row]:
    right = [score["settled"] for score in scores if score["verdict"] == "right"]
    false = sum(score["verdict"] == "wrong" and score["settled"] for score in scores)
    yield Row(case, f"right, of {len(scores)}", len(right), target="90% or more" * target)
    yield Row(case, "right and settled", sum(right), target="four in five of those" * target)
    yield Row(case, "wrong and settled", false, target="0" * target)
    yield Row(case, "median runs", np.median([score["runs"] for score in scores]))


def run() -> Iterator[Row]:
    groups = {"all field families": {name: field.FAMILIES[name] for name in FIELD}, "all others": more_field.FAMILIES}
    for group, families in groups.items():
        everything = []
        for name, family in families.items():
            scores = [field.attempt(family(seed), seed) for seed in SEEDS]
            everything += scores
            yield from counted(name, scores)
        yield from counted(group, everything, target=True)
