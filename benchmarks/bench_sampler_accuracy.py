"""SMC against reference posteriors.

sbibm's SLCP task has four modes of equal weight, and is sampled with the defaults. posteriordb's Lotka-Volterra model
of the Hudson's Bay pelts has eight parameters and several local optima, and is sampled with gradient moves. Each
figure is the worst over three seeds. The curved ridges, among 30 parameters, have exact answers and ten seeds.
"""

from collections.abc import Iterator

import jax
import numpy as np
from jax.tree_util import Partial

from benchmarks.evidence_problems import curved_ridges, ridge_sds
from benchmarks.harness import Row
from benchmarks.sampler_tasks import lynx_hare, sbibm, slcp, uniform
from jaxcal import samplers


def run() -> Iterator[Row]:
    keys = [jax.random.key(seed) for seed in range(3)]
    likelihood = Partial(slcp, sbibm("slcp")[0])
    results = [samplers.smc(key, likelihood, uniform(3.0, 5)) for key in keys]
    shares = [np.bincount((result.draws[:, 2:4] > 0) @ np.array([1, 2]), result.weights, 4) for result in results]
    yield Row("SLCP", "weight of the lightest mode", np.min(shares), target="all four kept; 0.25 is exact")

    for width in (0.3, 0.1):
        task, case = curved_ridges(30, 1, width, 0.5, 0.3), f"a curved ridge of width {width}"
        results = [samplers.smc(jax.random.key(seed), task.log_likelihood, task.prior) for seed in range(100, 110)]
        variances = [np.diag(np.cov(result.draws[:, :2].T, aweights=result.weights)) for result in results]
        yield Row(case, "least sd over the exact one", np.min(np.sqrt(variances) / ridge_sds(width, 0.5)), target="0.8")
        yield Row(case, "runs that say they have converged", sum(bool(result.converged) for result in results))

    likelihood, prior, reference = lynx_hare()
    for move, sizes in (("hmc", (500, 10)), ("mala", (400, 50))):
        results = [samplers.smc(key, likelihood, prior, *sizes, move=move) for key in keys]
        means = np.array([samplers.weighted_mean(result.draws, result.weights) for result in results])
        error = np.abs((means - reference.mean(0)) / reference.std(0)).max()
        yield Row(f"lynx and hare, {move.upper()}", "largest error of a mean, sd", error, target="0.1 or less")
