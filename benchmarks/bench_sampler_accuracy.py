"""SMC against reference posteriors.

sbibm's SLCP task has four modes of equal weight, and is sampled with the defaults. posteriordb's Lotka-Volterra model
of the Hudson's Bay pelts has eight parameters and several local optima, and is sampled with gradient moves. Each
figure is the worst over three seeds.
"""

from collections.abc import Iterator

import jax
import numpy as np
from jax.tree_util import Partial

from benchmarks.harness import Row
from benchmarks.sampler_tasks import lynx_hare, sbibm, slcp, uniform
from jaxcal import samplers


def run() -> Iterator[Row]:
    keys = [jax.random.key(seed) for seed in range(3)]
    likelihood = Partial(slcp, sbibm("slcp")[0])
    results = [samplers.smc(key, likelihood, uniform(3.0, 5)) for key in keys]
    shares = [np.bincount((result.draws[:, 2:4] > 0) @ np.array([1, 2]), result.weights, 4) for result in results]
    yield Row("SLCP", "weight of the lightest mode", np.min(shares), target="all four kept; 0.25 is exact")

    likelihood, prior, reference = lynx_hare()
    for move, sizes in (("hmc", (500, 10)), ("mala", (400, 50))):
        results = [samplers.smc(key, likelihood, prior, *sizes, move=move) for key in keys]
        means = np.array([samplers.weighted_mean(result.draws, result.weights) for result in results])
        error = np.abs((means - reference.mean(0)) / reference.std(0)).max()
        yield Row(f"lynx and hare, {move.upper()}", "largest error of a mean, sd", error, target="0.1 or less")
