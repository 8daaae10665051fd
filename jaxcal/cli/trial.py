"""One run at the starting values, held against the data."""

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Failure
from jaxcal.runs.simulators.base import Adapter
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.study.evaluations import Evaluations

_FAR = 2.5  # times the size of the other series


def trial_run(problem: Problem, simulator: Adapter, *, seed: int, timeout: float | None) -> tuple[pd.DataFrame, float]:
    """The measured and simulated samples, in the columns of a result's ``series``, and the seconds that it took."""
    evaluations = Evaluations(problem)
    requests = evaluations.requests(problem.space.start[None], "check", 0)
    with problem.open_store(None, simulator, seed) as store:
        drive(store, lambda *_: Batch(requests, None), simulator, budget=len(requests), timeout=timeout)
    simulated = []
    for run in sorted(store.runs, key=lambda run: run.job.id):
        if isinstance(judged := evaluations.judge(run), Failure):
            raise JaxcalError(str(judged))
        simulated.append(judged)
    return problem.series(simulated), sum(run.seconds for run in store.runs)


def compare_ranges(series: pd.DataFrame) -> pd.DataFrame:
    """A row a channel, with the range of the data and of the run, and a note where their sizes are far apart."""
    rows = []
    for (experiment, channel), part in series.groupby(["experiment", "channel"], sort=False):
        measured, simulated = part["measured"], part["best"]
        small, large = sorted([measured.abs().max(), simulated.abs().max()])
        rows.append(
            {
                "experiment": experiment,
                "channel": channel,
                "samples": len(part),
                "measured": f"{measured.min():.5g} to {measured.max():.5g}",
                "simulated": f"{simulated.min():.5g} to {simulated.max():.5g}",
                "RMSE": f"{np.sqrt(np.mean((measured - simulated) ** 2)):.4g}",
                "note": "far apart: check the units and the start" if large > _FAR * small else "",
            }
        )
    return pd.DataFrame(rows)
