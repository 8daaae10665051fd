"""Integers, choices, periods, joint priors and constraints

Three fits have integers or choices beside real parameters. Each figure is the median over five seeds of the runs until
the s-RMSE is within 5% of the truth's. Optuna minimises the logarithm of the same loss from the same first point, with
its TPE, CMA-ES and Gaussian-process samplers. Each is stopped at three times the runs that `fit` needed, so a figure of
exactly that size is a lower bound. The Gaussian-process sampler needs PyTorch.

Eight calibrations have an exact posterior, by enumeration and quadrature. The error is the largest over the parameters
and five seeds: the total variation distance for a discrete parameter, and for a real one the Wasserstein distance in
posterior standard deviations.
"""

import warnings
from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks.harness import Gap, Row, separately
from benchmarks.problems.discrete import TASKS, Task
from benchmarks.problems.exact_posteriors import CASES
from jaxcal.problem.parameters import Space

SEEDS = range(100, 105)


def relative_loss(task: Task, values: dict, seed: int) -> float:
    truth, measured = task.draw(seed)
    return np.linalg.norm(task.output(values) - measured["y"]) / np.linalg.norm(task.output(truth) - measured["y"])


def fit_runs(task: Task, seed: int) -> tuple[float, int]:
    """The runs until the goal, and until the search stopped by itself."""
    result = jaxcal.fit(task.simulate, task.parameters, task.draw(seed)[1], seed=seed, progress=False)
    reached = (i + 1 for i, row in enumerate(result.runs.to_dict("records")) if relative_loss(task, row, seed) < 1.05)
    return next(reached, np.inf), result.n_runs


def optuna_runs(task: Task, sampler: str, seed: int, limit: int) -> int:
    import optuna
    from optuna import distributions, samplers

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ranges, space = {}, Space(task.parameters)
    for name, one in task.parameters.items():
        kind = distributions.IntDistribution if one.integer else distributions.FloatDistribution
        ranges[name] = distributions.CategoricalDistribution(one.choices) if one.choices else kind(*one.prior)
    make = {
        "TPE": lambda: samplers.TPESampler(seed=seed, multivariate=True),
        "CMA-ES": lambda: samplers.CmaEsSampler(seed=seed, with_margin=True),
        "GP": lambda: samplers.GPSampler(seed=seed, deterministic_objective=True),
    }
    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(sampler=make[sampler]())
        study.enqueue_trial(space.values(space.start))
        for count in range(1, limit):
            trial = study.ask(ranges)
            if (loss := relative_loss(task, trial.params, seed)) < 1.05:
                return count
            study.tell(trial, np.log(loss))
    return limit


def fit_rows(name: str) -> Iterator[Row]:
    reached, stopped = np.median([fit_runs(TASKS[name], seed) for seed in SEEDS], axis=0)
    yield Row(name, "runs until the search stops", stopped)
    limit = round(3 * reached)
    for sampler in ("TPE", "CMA-ES", "GP"):
        counts: list[int] = []
        for seed in SEEDS:  # once most seeds have reached the limit, the median is known
            known = 2 * counts.count(limit) > len(SEEDS)
            counts.append(limit if known else optuna_runs(TASKS[name], sampler, seed, limit))
        yield Row(name, f"runs, beside {sampler}", reached, "Optuna", np.median(counts), "half, or fewer")


def posterior_rows(name: str) -> Iterator[Row]:
    results = [CASES[name].calibrate(seed) for seed in SEEDS]
    errors = [max(CASES[name].errors(*pair).values()) for pair in zip(results, SEEDS, strict=True)]
    yield Row(name, "largest error", max(errors))
    yield Row(name, "median runs", np.median([result.n_runs for result in results]))


def run() -> Iterator[Row | Gap]:
    return separately(*map(fit_rows, TASKS), *map(posterior_rows, CASES))
