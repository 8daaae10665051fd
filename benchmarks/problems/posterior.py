"""Reference posteriors for the exact-model braking problems, and a score against them.

The prior is uniform on the bounds. Each channel has AR(1) noise of unknown scale and
correlation, both integrated out. `python -m benchmarks.problems.posterior` writes the reference draws again.
"""

from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from benchmarks.problems import BRAKING_NOISE, Problem, braking

REFERENCE = Path(__file__).with_name("reference")
RHO = np.linspace(0.0, 0.995, 200)[:, None]


def log_likelihood(problem: Problem, theta: np.ndarray) -> np.ndarray:
    output = problem.simulate(dict(zip(problem.bounds, theta.T, strict=True)))
    total = np.zeros(len(theta))
    for name in BRAKING_NOISE:
        e = output[name] - problem.measured[name]
        whole, lagged, inner = (e**2).sum(1), (e[:, 1:] * e[:, :-1]).sum(1), (e[:, 1:-1] ** 2).sum(1)
        squares = whole - 2 * RHO * lagged + RHO**2 * inner
        total += logsumexp(0.5 * np.log1p(-(RHO**2)) - e.shape[1] / 2 * np.log(squares), axis=0)
    return total


def reference_draws(problem: Problem, seed: int = 0, chains: int = 1000, moves: int = 40) -> np.ndarray:
    """Tempered SMC on the simulator itself, at about a million runs."""
    rng = np.random.default_rng(seed)
    low, high = np.array(list(problem.bounds.values())).T
    theta = rng.uniform(low, high, (chains, len(low)))
    loglik, heat, scale = log_likelihood(problem, theta), 0.0, 0.5

    def spare_ess(step: float) -> float:
        return 1 / (softmax(step * loglik) ** 2).sum() - chains / 2

    while heat < 1:
        step = 1 - heat if spare_ess(1 - heat) > 0 else brentq(spare_ess, 0, 1 - heat)
        heat += step
        keep = rng.choice(chains, chains, p=softmax(step * loglik))
        theta, loglik = theta[keep], loglik[keep]
        for _ in range(moves if heat < 1 else 15 * moves):
            jump = theta[rng.permutation(chains)] - theta[rng.permutation(chains)]
            proposal = theta + scale * rng.random((chains, 1)) * jump
            inside = ((proposal > low) & (proposal < high)).all(1)
            new = log_likelihood(problem, np.clip(proposal, low, high))
            accept = inside & (np.log(rng.random(chains)) < heat * (new - loglik))
            theta[accept], loglik[accept] = proposal[accept], new[accept]
            scale *= np.exp(accept.mean() - 0.3)
    return theta


def posterior_error(draws: np.ndarray, reference: np.ndarray) -> float:
    """The worst marginal Wasserstein-1 distance, in reference standard deviations.

    It is taken over the parameters and the reference's principal axes, so a ridge of the
    wrong width counts too. Two runs of the reference sampler score about 0.1.
    """
    centre, sd = reference.mean(0), reference.std(0)
    axes = np.hstack([np.eye(len(sd)), np.linalg.eigh(np.corrcoef(reference.T))[1]])
    ours, theirs = ((sample - centre) / sd @ axes for sample in (draws, reference))
    levels = np.linspace(0.005, 0.995, 199)
    gaps = np.abs(np.quantile(ours, levels, axis=0) - np.quantile(theirs, levels, axis=0))
    return float((gaps.mean(0) / theirs.std(0)).max())


def load_reference(seed: int) -> np.ndarray:
    return np.loadtxt(REFERENCE / f"braking-exact-{seed}.csv", delimiter=",", skiprows=1)


if __name__ == "__main__":
    REFERENCE.mkdir(exist_ok=True)
    for seed in range(3):
        problem = braking(seed, track=False)
        path = REFERENCE / f"braking-exact-{seed}.csv"
        np.savetxt(path, reference_draws(problem), "%.7g", ",", header=",".join(problem.bounds), comments="")
