"""What two groups of rules gain where they are meant to, on more seeds than the ablation can afford.

Without informative runs, a round is the posterior's peak and plain draws. The figures are of the posterior error after
eight batches of 32, over eight seeds on each of the three braking problems. Every other seed is told that the noise is
AR(1). Guides and scans are for a loss with many optima, so they are tried on eight seeds of five such families.
"""

from collections.abc import Iterator
from unittest.mock import patch

import numpy as np

from benchmarks import problems
from benchmarks.harness import Row
from benchmarks.problems import field, more_field
from benchmarks.problems.posterior import load_reference
from benchmarks.problems.rounds import error_after
from jaxcal.strategies.posterior import acquisition
from jaxcal.strategies.search.state import Outlook

SEEDS = range(930, 938)
MANY_OPTIMA = ("ringing", "dead-time", "echo", "chirp", "pulses")
WHOLE = "the whole method"


def posterior_errors() -> list[float]:
    cases = [(problems.braking(k, track=False), load_reference(k)) for k in range(3)]
    return [error_after(*case, 8, seed=seed, noise="ar1" if seed % 2 else None) for case in cases for seed in SEEDS]


def successes() -> list[bool]:
    families = field.FAMILIES | more_field.FAMILIES
    scores = [field.attempt(families[name](seed), seed) for name in MANY_OPTIMA for seed in SEEDS]
    return [score["verdict"] == "right" and score["settled"] for score in scores]


def run() -> Iterator[Row]:
    with patch.object(acquisition, "MOST_TEMPERED", 0):
        without = posterior_errors()
    errors = posterior_errors()
    for name, statistic in {"median": np.median, "worst": np.max}.items():
        yield Row("informative runs", f"{name} posterior error", statistic(without), WHOLE, statistic(errors))
    with patch.object(Outlook, "folds", return_value=False):
        found = successes()
    yield Row("guides and scans", f"right and settled, of {len(found)}", sum(found), WHOLE, sum(successes()))
