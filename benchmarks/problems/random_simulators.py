"""Slow random simulators: the default calibration gets `f(p, seed)`, one log and 1,000 runs.

Five tasks are sbibm's (Lueckmann et al. 2021), scored by how well a classifier tells our draws from the
reference's; 0.5 is perfect. PUBLISHED holds the best of the paper's eight methods on each task, as the mean
over ten observations (GitHub sbi-benchmark/results, main_paper.csv). Two more have noise inside the
dynamics, and an exact likelihood.

    python -m benchmarks.problems.random_simulators [NAME...]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.integrate import odeint
from scipy.special import softmax

from benchmarks.problems import Series
from benchmarks.public_data import public_data

BUDGET = 1000
PUBLISHED = {  # from 1,000 and from 10,000 runs
    "gaussian_linear": (0.628, 0.536),
    "sir": (0.637, 0.561),
    "lotka_volterra": (0.909, 0.738),
    "two_moons": (0.643, 0.554),
    "slcp": (0.921, 0.713),
}


@dataclass(frozen=True)
class Task:
    simulate: Callable[[dict, int], Series]
    priors: dict
    measured: Series
    reference: np.ndarray


def gaussian_linear(theta, rng):
    return rng.normal(theta, np.sqrt(0.1))


def sir(theta, rng):
    def slope(z, _):
        return [-theta[0] * z[0] * z[1], theta[0] * z[0] * z[1] - theta[1] * z[1]]

    infected = odeint(slope, [1 - 1e-6, 1e-6], 17.0 * np.arange(10), rtol=1e-8, atol=1e-12)[:, 1]
    return rng.binomial(1000, infected.clip(0, 1))


def lotka_volterra(theta, rng):
    def slope(z, _):
        return [theta[0] - theta[1] * np.exp(z[1]), theta[3] * np.exp(z[0]) - theta[2]]

    logs = odeint(slope, np.log([30.0, 1.0]), 2.1 * np.arange(10)).T
    return rng.lognormal(logs.clip(np.log(1e-10), np.log(1e4)), 0.1)


def two_moons(theta, rng):
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2), rng.normal(0.1, 0.01)
    shift = np.array([-abs(theta[0] + theta[1]), theta[1] - theta[0]]) / np.sqrt(2)
    return np.array([radius * np.cos(angle) + 0.25, radius * np.sin(angle)]) + shift


def slcp(theta, rng):
    a, b, rho = theta[2] ** 2, theta[3] ** 2, np.tanh(theta[4])
    return rng.multivariate_normal(theta[:2], [[a * a + 1e-6, rho * a * b], [rho * a * b, b * b + 1e-6]], 4).T


SBIBM = {  # simulator, priors, and the file's row as one row for each channel
    "gaussian_linear": (gaussian_linear, [stats.norm(0, np.sqrt(0.1))] * 10, lambda x: x),
    "sir": (sir, [stats.lognorm(0.5, scale=0.4), stats.lognorm(0.2, scale=1 / 8)], lambda x: x),
    "lotka_volterra": (
        lotka_volterra,
        [stats.lognorm(0.5, scale=np.exp(m)) for m in (-0.125, -3) * 2],
        lambda x: x.reshape(2, 10),
    ),
    "two_moons": (two_moons, [(-1, 1)] * 2, lambda x: x),
    "slcp": (slcp, [(-3, 3)] * 5, lambda x: x.reshape(4, 2).T),
}


def as_series(values) -> Series:
    rows = np.atleast_2d(values).astype(float)
    return {"time": np.arange(rows.shape[1], dtype=float), **{f"y{i}": row for i, row in enumerate(rows)}}


def task(draw, priors: list, observed, reference) -> Task:
    named = {f"theta{i}": prior for i, prior in enumerate(priors)}

    def simulate(p, seed):
        return as_series(draw(np.array([p[name] for name in named]), np.random.default_rng(seed)))

    return Task(simulate, named, as_series(observed), reference)


def sbibm(name: str, read=None) -> Task:
    read = read or (lambda file: np.loadtxt(public_data(f"sbibm/{name}/{file}"), delimiter=",", skiprows=1))
    draw, priors, shape = SBIBM[name]
    return task(draw, priors, shape(read("observation.csv")), read("reference_posterior_samples.csv.bz2"))


def exact(draw, bounds: list, log_likelihood, seed: int) -> Task:
    """A fresh truth and log, with a reference by importance sampling from the prior."""
    rng, (low, high) = np.random.default_rng(seed), np.array(bounds).T
    observed = draw(low + (high - low) * rng.uniform(0.2, 0.8, len(low)), rng)
    pool = rng.uniform(low, high, (400_000, len(low)))
    weights = softmax(np.concatenate([log_likelihood(part.T[:, :, None], observed) for part in np.split(pool, 40)]))
    return task(draw, bounds, observed, pool[rng.choice(len(pool), 10_000, p=weights)])


def outbreak(seed: int = 0) -> Task:
    """Infections and recoveries in a school of 500, day by day."""

    def draw(theta, rng):
        well, ill, rows = 495, 5, []
        for _ in range(50):
            rows.append((well, ill))
            new = rng.binomial(well, -np.expm1(-theta[0] * ill / 500))
            well, ill = well - new, ill + new - rng.binomial(ill, theta[1])
        return np.array(rows).T

    def log_likelihood(theta, observed):
        well, ill = observed
        new = -np.diff(well)
        infections = stats.binom.logpmf(new, well[:-1], -np.expm1(-theta[0] * ill[:-1] / 500))
        return (infections + stats.binom.logpmf(new - np.diff(ill), ill[:-1], theta[1])).sum(-1)

    return exact(draw, [(0.25, 0.9), (0.05, 0.25)], log_likelihood, seed)


def wander(seed: int = 0) -> Task:
    """A lane position that is pulled towards a set point and pushed about at random. One parameter is the push."""

    def draw(theta, rng):
        path = [1.0]
        for push in rng.normal(0, theta[2], 199):
            path.append(path[-1] + theta[0] * (theta[1] - path[-1]) + push)
        return np.array(path)

    def log_likelihood(theta, y):
        return stats.norm.logpdf(np.diff(y), theta[0] * (theta[1] - y[:-1]), theta[2]).sum(-1)

    return exact(draw, [(0.02, 0.5), (-0.5, 0.5), (0.02, 0.2)], log_likelihood, seed)


TASKS = {**{name: (lambda name=name: sbibm(name)) for name in SBIBM}, "outbreak": outbreak, "wander": wander}


def classifier_accuracy(draws: np.ndarray, reference: np.ndarray) -> float:
    """sbibm's two-sample test. It has 4,000 draws a side where the paper has 10,000, so it is a little easier."""
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    n, p = 4000, reference.shape[1]
    both = (np.vstack([np.resize(draws, (n, p)), reference[:n]]) - reference.mean(0)) / reference.std(0)
    network = MLPClassifier((10 * p, 10 * p), max_iter=10_000, random_state=0)
    return float(cross_val_score(network, both, np.repeat([0, 1], n), cv=KFold(5, shuffle=True, random_state=0)).mean())


def attempt(task: Task) -> dict:
    """`width` is the draws' sd over the reference's, and `bias` the mean's error in the draws' sd; worst parameter."""
    import jaxcal

    result = jaxcal.calibrate(task.simulate, task.priors, task.measured, budget=BUDGET, progress=False)
    draws = result.draws[list(task.priors)].to_numpy()
    widths = draws.std(0) / task.reference.std(0)
    return {
        "accuracy": round(classifier_accuracy(draws, task.reference), 3),
        "width": round(float(widths[np.argmax(np.abs(np.log(widths)))]), 2),
        "bias": round(float(np.max(np.abs(draws.mean(0) - task.reference.mean(0)) / draws.std(0))), 2),
        "runs": len(result.runs),
        "settled": bool(result.converged),
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        print(name, attempt(TASKS[name]()), PUBLISHED.get(name, ""), flush=True)
