"""A linear model with Gaussian priors and noise, for which everything has a closed form."""

from functools import cache

import numpy as np
from scipy import stats

import jaxcal

TIME, SD, TRUTH = np.linspace(0, 1, 40), 0.1, np.array([1.2, 0.4, -0.5])
PRIORS = dict.fromkeys("abc", stats.norm(0, 2))


def design(load):
    return np.column_stack([np.ones_like(TIME), TIME, load * TIME**2])


def simulate(p, conditions):
    return {"time": TIME, "y": design(conditions["load"]) @ [p["a"], p["b"], p.get("c", 0)]}


def logged(load, seed=0, bias=0.0, **options):
    y = design(load) @ TRUTH + bias + np.random.default_rng(seed).normal(0, SD, len(TIME))
    return jaxcal.Experiment({"time": TIME, "y": y}, {"load": load}, **options)


def calibrate(tests, simulator=simulate, priors=PRIORS, budget=50, **options):
    return jaxcal.calibrate(simulator, priors, tests, budget=budget, progress=False, **options)


@cache
def calibrated():
    return calibrate([logged(1), logged(3, 1)], noise=SD)


def exact_posterior(tests):
    rows = np.vstack([design(one.conditions["load"]) for one in tests])
    covariance = np.linalg.inv(rows.T @ rows / SD**2 + np.eye(3) / 4)
    return covariance @ rows.T @ np.concatenate([one.measured["y"] for one in tests]) / SD**2, covariance


class Counting:
    def __init__(self):
        self.calls = 0

    def __call__(self, p, conditions):
        self.calls += 1
        return simulate(p, conditions)
