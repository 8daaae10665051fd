"""What the two rules that place a round's runs gain, on more seeds than the ablation can afford.

Without informative runs, a round is the posterior's peak and plain draws. The figure is the geometric mean of the
posterior error after five batches of 32, over ten seeds on each of the three braking problems. Bold runs are made only
while the emulator is vague, which lasts longest with many parameters. They are tried on `cascade`, which has 16.
"""

from collections.abc import Iterator
from unittest.mock import patch

from scipy.stats import gmean

from benchmarks import problems
from benchmarks.harness import Row
from benchmarks.problems import field
from benchmarks.problems.posterior import load_reference
from benchmarks.problems.rounds import error_after
from jaxcal.strategies.posterior import acquisition

BRAKING_SEEDS, CASCADE_SEEDS = range(310, 320), range(310, 316)


def posterior_error() -> float:
    cases = [(problems.braking(k, track=False), load_reference(k)) for k in range(3)]
    return gmean([error_after(*case, 5, seed=seed) for case in cases for seed in BRAKING_SEEDS])


def n_settled() -> int:
    scores = [field.attempt(field.cascade(seed), seed) for seed in CASCADE_SEEDS]
    return sum(score["verdict"] == "right" and score["settled"] for score in scores)


def run() -> Iterator[Row]:
    with patch.object(acquisition, "MOST_TEMPERED", 0):
        error = posterior_error()
    yield Row("informative runs", "posterior error", error, "the whole method", posterior_error())
    with patch.object(acquisition, "_VAGUE", float("inf")):
        count = n_settled()
    yield Row("bold runs", f"right and settled, of {len(CASCADE_SEEDS)}", count, "the whole method", n_settled())
