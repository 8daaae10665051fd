"""Validation, the evidence and the choice of the next test, on synthetic studies.

A first-order reaction, y = a (1 - exp(-k t)) with k = k0 exp(E (1 - 300 / T)), is logged 60 times at one temperature T,
with noise of sd 0.02 that the calibration is not told. Truths are drawn from the box.

Validation: each study calibrates on a log at 300 K, and is validated on a second log, and on that log plus three noise
sds. The evidence's oracle is a sum over a grid of a and k0, for white noise of unknown size.

The next test: each trial starts from a log at 300 K. It adds the three picks among ten temperatures from 260 to 350 K,
or else three random ones, and calibrates again. A posterior's width is the sixth root of its covariance's determinant.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln, logsumexp

import jaxcal
from benchmarks.harness import Row
from jaxcal.model.noise.errors import coloured

TIME, SD = np.linspace(0, 5, 60), 0.02
BOUNDS = {"a": (0.5, 2.0), "k0": (0.3, 1.5), "E": (5.0, 20.0)}
AT_300 = BOUNDS | {"E": 10.0}
FIRST_SEED = 1000


def react(p: dict, conditions: dict) -> dict:
    rate = p["k0"] * np.exp(p["E"] * (1 - 300 / conditions["T"]))
    return {"time": TIME, "y": p["a"] * (1 - np.exp(-rate * TIME))}


def drawn(rng: np.random.Generator) -> dict:
    return {name: rng.uniform(*ends) for name, ends in BOUNDS.items()}


def logged(rng: np.random.Generator, truth: dict, kelvin: float = 300, rho: float = 0) -> jaxcal.Experiment:
    y = react(truth, {"T": kelvin})["y"] + SD * coloured(rng.standard_normal(len(TIME)), rho)
    return jaxcal.Experiment({"time": TIME, "y": y}, {"T": kelvin})


def validation(case: str, rho: float) -> Iterator[Row]:
    outcomes = []
    for rng in map(np.random.default_rng, FIRST_SEED + np.arange(100)):
        truth = drawn(rng)
        result = jaxcal.calibrate(react, AT_300, logged(rng, truth, rho=rho), budget=40, progress=False)
        right = logged(rng, truth, rho=rho)
        biased = jaxcal.Experiment({"time": TIME, "y": right.measured["y"] + 3 * SD}, right.conditions)
        outcomes.append([result.validate(right).passed, not result.validate(biased).passed])
    for quantity, count in zip(("right models passed", "biased models failed"), np.sum(outcomes, axis=0), strict=True):
        yield Row(case, f"{quantity}, of 100", count, target="90 or more")


def evidence() -> Iterator[Row]:
    gaps, errors, n = [], [], len(TIME)
    for rng in map(np.random.default_rng, FIRST_SEED + np.arange(15)):
        test = logged(rng, drawn(rng))
        result = jaxcal.calibrate(react, AT_300, test, noise="white", budget=40, progress=False)
        spans = [
            np.clip(result.draws[k].mean() + np.array([-8, 8]) * result.draws[k].std(), *BOUNDS[k]) for k in ("a", "k0")
        ]
        a, k0 = (one.reshape(-1, 1) for one in np.meshgrid(*(np.linspace(*span, 301)[1::2] for span in spans)))
        squares = np.sum((react({"a": a, "k0": k0, "E": 0}, {"T": 300})["y"] - test.measured["y"]) ** 2, axis=1)
        mass = np.prod(np.ptp(spans, axis=1) / np.ptp([BOUNDS["a"], BOUNDS["k0"]], axis=1)) / len(a)
        exact = logsumexp(gammaln(n / 2) - n / 2 * np.log(np.pi * squares)) + np.log(mass / 2)
        gaps.append(abs(result.log_evidence - exact))
        errors.append(result.log_evidence_error)
    yield Row("log evidence, 15 studies", "largest error in nats", max(gaps), target="0.5 or less")
    yield Row("log evidence, 15 studies", "largest error over the stated one", max(np.divide(gaps, errors)))


def next_test() -> Iterator[Row]:
    def width(tests: list[jaxcal.Experiment]) -> float:
        draws = jaxcal.calibrate(react, BOUNDS, tests, budget=240, progress=False).draws
        return np.linalg.det(draws.cov()) ** (1 / 6)

    ratios, kelvins = [], np.linspace(260, 350, 10)
    for rng in map(np.random.default_rng, FIRST_SEED + np.arange(10)):
        first = logged(rng, truth := drawn(rng))
        result = jaxcal.calibrate(react, BOUNDS, first, budget=60, progress=False)
        picks = result.next_test([{"T": kelvin} for kelvin in kelvins]).sort_values("pick").index[:3]
        logs = [logged(rng, truth, kelvin) for kelvin in kelvins]
        chosen, random = (width([first, *(logs[i] for i in three)]) for three in (picks, rng.permutation(10)[:3]))
        ratios.append(chosen / random)
    yield Row("three suggested tests", "trials narrower than random ones, of 10", np.less(ratios, 1).sum(), target="9")
    yield Row("three suggested tests", "median width over that of random ones", np.median(ratios))


def run() -> Iterator[Row]:
    yield from validation("white noise", 0.0)
    yield from validation("AR(1) noise, correlation 0.7", 0.7)
    yield from evidence()
    yield from next_test()
