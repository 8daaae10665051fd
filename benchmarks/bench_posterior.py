"""The default posterior, against references and on real logs.

`calibrate` has 200 runs and is told nothing about the noise. The braking problems (8 parameters, AR(1) noise) have
reference posteriors from a million runs; the error is the worst Wasserstein distance along a parameter or principal
axis, in reference standard deviations, and two reference samples differ by about 0.1. Their peer is recorded: ES-MDA
with 200 runs, the best of the tools tried at that budget (DFO-LS with a Laplace fit scores 1.08 to 1.16, PyVBMC 1.06
to 1.85, surmise 2.7 to 6.3). On the real logs, `predict` is scored on held-out data, with seed 0; for the Tesla, whose
posterior lies beside a cliff, also with ten other seeds. The lynx and hare posterior has 500 runs, its published priors
and log-normal noise, and is held against the 10,000 draws of posteriordb.
"""

import json
import zipfile
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import jaxcal
from benchmarks import problems
from benchmarks.harness import Row, separately
from benchmarks.problems import calibration, posterior
from benchmarks.public_data import public_data

RECORDED_ES_MDA = (0.72, 0.71, 1.05)
TESLA_LEAST_SQUARES = 3.083
REAL_LOGS = {  # with the held-out RMSE of least squares
    "Tesla": (partial(problems.car_following, "Tesla"), TESLA_LEAST_SQUARES),
    "BMW": (partial(problems.car_following, "BMW"), 2.108),
    "tanks": (problems.tanks, 0.408),
}


def exact_models() -> Iterator[Row]:
    errors = []
    for seed, peer in enumerate(RECORDED_ES_MDA):
        reference = posterior.load_reference(seed)
        errors.append(calibration.exact_model_error(problems.braking(seed, track=False), reference))
        yield Row(f"braking {seed}", "posterior error", errors[-1], "ES-MDA", peer, "0.5 or less")
    yield Row("braking, mean", "posterior error", np.mean(errors), "ES-MDA", np.mean(RECORDED_ES_MDA), "0.45 or less")
    told = [
        calibration.exact_model_error(problems.braking(s, track=False), posterior.load_reference(s), noise="ar1")
        for s in range(3)
    ]
    yield Row("braking, told that the noise is AR(1)", "posterior error", np.mean(told), target="0.25 or less")


def real_logs() -> Iterator[Row]:
    for name, (make, least_squares) in REAL_LOGS.items():
        rmse, covered = calibration.held_out_scores(make(), make(held_out=True))
        yield Row(name, "held-out RMSE over that of least squares", rmse / least_squares, target="1.05 or less")
        yield Row(name, "held-out points in the 90% band, %", 100 * covered, target="80 to 97")


def other_seeds() -> Iterator[Row]:
    ratios, settled = [], []
    train, test = (problems.car_following("Tesla", held_out=held) for held in (False, True))
    for seed in range(1, 11):
        result = jaxcal.calibrate(train.simulate, train.bounds, train.measured, seed=seed, progress=False)
        errors = result.predict(test.simulate)["spacing"]["mean"] - test.measured["spacing"]
        ratios.append(np.sqrt(np.mean(errors**2)) / TESLA_LEAST_SQUARES)
        settled.append(result.converged)
    yield Row("Tesla, seeds 1 to 10", "median of that ratio", np.median(ratios), target="1.05 or less")
    yield Row("Tesla, seeds 1 to 10", "worst of that ratio", max(ratios))
    yield Row("Tesla, seeds 1 to 10", "studies that settled", sum(settled))


def lynx_and_hare() -> Iterator[Row]:
    problem = problems.pelts()

    def positive_normal(mean: float, sd: float):
        return stats.truncnorm(-mean / sd, np.inf, mean, sd)

    def pelts(series: dict) -> dict:
        return {"time": series["time"], "hare": np.exp(series["log_hare"]), "lynx": np.exp(series["log_lynx"])}

    rate, encounter, first = positive_normal(1, 0.5), positive_normal(0.05, 0.05), stats.lognorm(1, scale=10)
    priors = dict(zip(problem.bounds, (rate, encounter, rate, encounter, first, first), strict=True))
    result = jaxcal.calibrate(
        lambda p: pelts(problem.simulate(p)),
        priors,
        pelts(problem.measured),
        budget=500,
        noise="lognormal",
        progress=False,
    )
    with zipfile.ZipFile(public_data("posteriordb/hudson_lynx_hare-lotka_volterra.json.zip")) as archive:
        reference = pd.concat(map(pd.DataFrame, json.loads(archive.read(archive.namelist()[0])))).to_numpy()[:, :6]
    draws, case = result.draws.to_numpy(), f"lynx and hare, {result.n_runs} runs"
    gaps = np.abs(draws.mean(0) - reference.mean(0)) / reference.std(0)
    yield Row(case, "worst error of a mean, in sd", gaps.max(), target="0.2 or less")
    yield Row(
        case, "worst error of an sd, %", 100 * np.abs(draws.std(0) / reference.std(0) - 1).max(), target="20 or less"
    )


def run() -> Iterator[Row]:
    yield from separately(exact_models(), real_logs(), other_seeds(), lynx_and_hare())
