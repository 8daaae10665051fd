"""Problems with integers, choices, periods, joint priors or constraints, and their exact posteriors.

Each is linear in an amplitude ``a`` with a wide uniform prior, which is integrated out in closed form. The rest of the
posterior is found on a grid.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import gamma, softmax

import jaxcal
from jaxcal import Parameter

TIME = np.linspace(0.25, 20, 80)


class Case(NamedTuple):
    shape: object  # from the values of all but the amplitude, as columns, to series
    parameters: dict
    grid: dict
    truth: dict
    sd: float
    log_prior: object = lambda p: 0.0
    constraints: tuple = ()

    def simulate(self, p):
        return {"time": TIME, "y": p.get("a", 2.0) * self.shape(p)}

    def measured(self, seed):
        noise = np.random.default_rng(seed).normal(0, self.sd, len(TIME))
        return {"time": TIME, "y": self.simulate(self.truth)["y"] + noise}

    def calibrate(self, seed, **options):
        options = {"noise": jaxcal.Noise("white", sd=self.sd), "constraints": list(self.constraints), **options}
        return jaxcal.calibrate(
            self.simulate, self.parameters, self.measured(seed), seed=seed, progress=False, **options
        )

    def exact(self, seed):
        """The grid's points, with their posterior probability in the column ``weight``."""
        table = pd.DataFrame(product(*self.grid.values()), columns=list(self.grid))
        columns, y = {name: table[name].to_numpy()[:, None] for name in table}, self.measured(seed)["y"]
        shapes = self.shape(columns)
        sizes = np.sum(shapes**2, axis=1)
        logs = -np.sum((2 * shapes - y) ** 2, axis=1) / (2 * self.sd**2)
        if "a" in self.parameters:
            logs = (shapes @ y) ** 2 / sizes / (2 * self.sd**2) - np.log(sizes) / 2
        return table.assign(weight=softmax(logs + np.ravel(self.log_prior(columns))))

    def errors(self, result, seed):
        """For each discrete parameter the total variation distance, and else the Wasserstein distance in sd."""
        exact, found = self.exact(seed), {}
        for name in self.grid:
            draws, weights = result.draws[name], exact.groupby(name)["weight"].sum()
            if name in result.probabilities:
                found[name] = weights.sub(result.probabilities[name], fill_value=0).abs().sum() / 2
                continue
            values = weights.index.to_numpy()
            if result.parameters.loc[name, "kind"] == "periodic":
                draws = (draws + np.pi) % (2 * np.pi) - np.pi
            sd = np.sqrt(np.cov(values, aweights=weights, ddof=0))
            found[name] = stats.wasserstein_distance(draws, values, None, weights) / sd
        return found


def cascade(p):
    """The response of n equal tanks in a row. A longer row of quicker tanks looks much the same."""
    return 10 * (TIME / p["k"]) ** (p["n"] - 1) * np.exp(-TIME / p["k"]) / p["k"] / gamma(p["n"])


def decay(p):
    x = TIME / p["k"]
    laws = [np.exp(-x), 1 / (1 + x / 6) ** 6, np.cos(x), 1 / (1 + x / 3) ** 3]
    return np.select([np.asarray(p["law"] == name) for name in LAWS], laws)


def two_lags(p):
    return (1 - np.exp(-TIME / p["k1"])) * (1 - np.exp(-TIME / p["k2"]))


LAWS = {"first order": 0.2, "hyperbolic": 0.5, "swinging": 0.2, "heavy": 0.1}
A, JOINT = (0.5, 5), stats.multivariate_normal([2.2, 3.6], [[0.04, 0.03], [0.03, 0.09]])
TANKS = {"a": A, "k": (0.3, 8), "n": Parameter((1, 12), integer=True)}
TANK_GRID, ROW = {"k": np.linspace(0.3, 4, 1500), "n": range(1, 13)}, {"k": 1.5, "n": 5}
LAG_GRID = {"k1": np.linspace(1, 6, 200), "k2": np.linspace(1.01, 6.01, 200)}

CASES = {
    "sharp integer": Case(cascade, TANKS, TANK_GRID | {"k": np.linspace(1.1, 2, 3000)}, ROW, 0.05),
    "integer on a ridge": Case(cascade, TANKS, TANK_GRID, ROW, 0.7),
    "discrete prior": Case(
        cascade,
        TANKS | {"n": stats.poisson(3, loc=1)},
        TANK_GRID,
        ROW,
        0.7,
        lambda p: stats.poisson.logpmf(p["n"] - 1, 3),
    ),
    "choice": Case(
        decay,
        {"a": A, "k": (1, 10), "law": Parameter(choices=LAWS)},
        {"k": np.linspace(1, 10, 1000), "law": LAWS},
        {"k": 4.0, "law": "hyperbolic"},
        0.12,
        lambda p: np.log([LAWS[law] for law in p["law"].flat]),
    ),
    "only integers": Case(
        lambda p: cascade({"k": p["m"] / 10, "n": p["n"]}),
        {"m": Parameter((3, 60), integer=True), "n": Parameter((1, 12), integer=True)},
        {"m": range(3, 61), "n": range(1, 13)},
        {"m": 15, "n": 5},
        0.5,
    ),
    "period": Case(
        lambda p: np.sin(TIME + p["phase"]),
        {"a": A, "phase": Parameter((0, 2 * np.pi), periodic=True)},
        {"phase": np.linspace(-0.5, 0.5, 1000)},
        {"phase": 0.0},
        0.5,
    ),
    "joint prior": Case(
        two_lags,
        {"a": A, ("k1", "k2"): JOINT},
        LAG_GRID,
        {"k1": 2.0, "k2": 3.5},
        0.05,
        lambda p: JOINT.logpdf(np.hstack([p["k1"], p["k2"]])),
    ),
    "constraint": Case(
        two_lags,
        {"a": A, "k1": (1, 6), "k2": (1, 6)},
        LAG_GRID,
        {"k1": 3.1, "k2": 2.9},
        0.05,
        lambda p: np.where(p["k1"] > p["k2"], 0, -np.inf),
        (lambda p: p["k1"] > p["k2"],),
    ),
}
