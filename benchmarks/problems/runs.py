"""How many simulator runs does a peer need to come within 1% of the best known loss?

`python -m benchmarks.problems.runs` records the peers' figures again, and needs dfo-ls and cma.

Every method starts with the bounds alone. A method that misses within BUDGET runs counts
as BUDGET. Rounding can change a local optimiser's path a lot, so jaxcal is held against
the best peer on each problem.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.problems import PROBLEMS, Problem

BUDGET = 300
PEERS = Path(__file__).with_name("reference") / "runs.json"


class Finished(BaseException):
    """Stops a method from inside the simulator; not an Exception, so not a failed run."""


def trace(problem: Problem, method: Callable, target: float = 0.0) -> list[float]:
    """The loss of each run that `method(simulate)` makes, up to the target or the budget."""
    losses: list[float] = []

    def simulate(parameters: dict[str, float]) -> dict[str, np.ndarray]:
        output = problem.simulate(parameters)
        losses.append(float(np.linalg.norm(problem.residual(output))))
        if losses[-1] <= target or len(losses) == BUDGET:
            raise Finished
        return output

    with contextlib.suppress(Finished):
        method(simulate)
    return losses


def on_unit_cube(problem: Problem, simulate: Callable) -> Callable:
    low, high = np.array(list(problem.bounds.values()), dtype=float).T
    return lambda u: problem.residual(simulate(dict(zip(problem.bounds, low + (high - low) * u, strict=True))))


def measure_peers(problem: Problem) -> dict:
    import cma
    import dfols

    n = len(problem.bounds)
    centre, cube = np.full(n, 0.5), (np.zeros(n), np.ones(n))
    starts = np.random.default_rng(0).random((12, n))
    residual = on_unit_cube(problem, problem.simulate)
    best = min(np.linalg.norm(least_squares(residual, u, bounds=cube, max_nfev=60).fun) for u in starts)
    restarts = {"restarts.use_restarts": True}
    methods = {
        "dfo-ls": lambda f: dfols.solve(f, centre, bounds=cube, maxfun=BUDGET, do_logging=False),
        "dfo-ls restarts": lambda f: dfols.solve(
            f, centre, bounds=cube, maxfun=BUDGET, rhobeg=0.2, rhoend=1e-3, user_params=restarts, do_logging=False
        ),
        "scipy": lambda f: least_squares(f, centre, bounds=cube),
        "cma-es": lambda f: cma.fmin2(
            lambda u: np.linalg.norm(f(u)), centre, 0.25, {"bounds": [0, 1], "seed": 1, "verbose": -9}
        ),
    }
    traces = {name: trace(problem, lambda s, m=m: m(on_unit_cube(problem, s))) for name, m in methods.items()}
    best = float(min(best, *(min(losses) for losses in traces.values())))
    hits = {name: np.flatnonzero(np.array(losses) <= 1.01 * best) for name, losses in traces.items()}
    return {"best": best, "runs": {name: int(h[0]) + 1 if h.size else BUDGET for name, h in hits.items()}}


if __name__ == "__main__":
    PEERS.write_text(json.dumps({name: measure_peers(make()) for name, make in PROBLEMS.items()}, indent=1))
