"""What Algorithms 6 and 7 of Carlier (2024) sample, on problems with known answers.

Algorithm 6 draws from a normal density of standard deviation 0.1, cut at three of those. RD-SMC has a standard normal
prior on two parameters, and a loss that ignores the second, which should therefore keep its prior. It runs 60 rounds.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpyro.distributions import Normal
from scipy import stats

from experiments.shared.printed import algorithm_6, algorithm_7
from experiments.shared.verdicts import Interval, every, mean
from jaxcal import samplers

SOURCE = "Carlier 2024"
SD, ROUNDS, PRIOR = 0.1, 60, Normal(np.zeros(2))


def narrow(bound, points):
    return jax.scipy.stats.norm.pdf(points[:, 0], 0, SD) / bound


def bowl(theta):
    return jnp.sqrt(0.25 + (theta[0] - 1) ** 2)


def run(record) -> None:
    keys = [jax.random.key(record.seed(seed)) for seed in range(record.size(2, 20))]
    edge, first = jnp.full(1, 3 * SD), 1.25**0.5

    def rejection(bound: float) -> Interval:
        return mean([algorithm_6(key, Partial(narrow, bound), -edge, edge, 5000)[0].std() for key in keys])

    def ignored(sample) -> Interval:
        populations = map(sample, keys)
        return mean([np.sqrt(np.cov(found.draws[:, 1], aweights=found.weights, ddof=0)) for found in populations])

    def ours(corrected: bool) -> Interval:
        return ignored(
            lambda key: samplers.rd_smc(key, bowl, PRIOR, tolerance=first, corrected=corrected, max_rounds=ROUNDS)
        )

    exact = stats.truncnorm(-3, 3, scale=SD).std()
    spreads = {
        "Algorithm 6 as printed": (rejection(1.0), exact),
        "Algorithm 6 with a bound on the density": (rejection(stats.norm.pdf(0, 0, SD)), exact),
        "RD-SMC as printed": (
            ignored(lambda key: algorithm_7(key, Partial(bowl), PRIOR.sample(key, (500,)), first, 6, ROUNDS)),
            1,
        ),
        "RD-SMC with exact draws from the KDE": (ours(False), 1),
        "RD-SMC with exact draws and corrected weights": (ours(True), 1),
    }
    rows = [{"sampler": name, **found._asdict(), "exact": exact} for name, (found, exact) in spreads.items()]
    record.table("spreads", rows, "The standard deviation of the draws: its mean over seeds, with a 95% interval.")

    def judge(where: str, claim: str, printed: str, mended: str, correction: str) -> None:
        (wrong, exact), (right, _) = spreads[printed], spreads[mended]

        def is_right(found: Interval) -> bool | None:
            return every(found.above(0.9 * exact), found.below(1.1 * exact))

        evidence = f"The standard deviation should be {exact:.3g}. It is {wrong} as printed, and {right} corrected."
        if is_right(wrong) is False:
            record.claim(f"{SOURCE}, {where}", claim, is_right(right), evidence, correction=correction)
        else:
            record.claim(f"{SOURCE}, {where}", claim, is_right(wrong), evidence)

    names = list(spreads)
    judge(
        "Algorithm 6",
        "The rejection method samples the given density.",
        *names[:2],
        "Divide the density by a bound on it.",
    )
    judge(
        "section 4.5.2",
        "RD-SMC samples a posterior.",
        *names[2::2],
        "Draw from the KDE exactly, and multiply the weights by the prior over the KDE.",
    )
