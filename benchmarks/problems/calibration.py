"""Is the default posterior of jaxcal.calibrate right, from BUDGET simulator runs?

Where the model is exact, it should equal the reference posterior. On real logs, where the
model is not, it should predict unseen data as well as least squares, inside honest bands.
"""

import numpy as np

from benchmarks.problems import Problem
from benchmarks.problems.posterior import posterior_error

BUDGET = 200


def calibrate(problem: Problem, budget: int = BUDGET, noise: str | None = None):
    import jaxcal

    calls = []

    def simulate(parameters):
        calls.append(parameters)
        return problem.simulate(parameters)

    result = jaxcal.calibrate(
        simulate, problem.bounds, problem.measured, budget=budget, noise=noise, seed=0, progress=False
    )
    assert len(calls) <= budget, f"{len(calls)} runs on a budget of {budget}"
    return result


def exact_model_error(problem: Problem, reference: np.ndarray, noise: str | None = None) -> float:
    return posterior_error(calibrate(problem, noise=noise).draws[list(problem.bounds)].to_numpy(), reference)


def held_out_scores(train: Problem, test: Problem) -> tuple[float, float]:
    """The RMSE of the predictive mean on unseen data, and the share inside the 90% band."""
    (channel,) = set(test.measured) - {"time"}
    band = calibrate(train).predict(test.simulate, level=0.9)[channel]
    seen = test.measured[channel]
    mean, low, high = (band[column].to_numpy() for column in ("mean", "low", "high"))
    return float(np.sqrt(np.mean((mean - seen) ** 2))), float(np.mean((low <= seen) & (seen <= high)))
