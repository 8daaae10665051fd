"""One run at the starting values, compared with the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError
from jaxcal.problem import Problem
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Failure, Request, Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.workflow.predictive.quantities import check_names
from jaxcal.workflow.study.evaluations import Evaluations
from jaxcal.workflow.study.pilot import check_ends

_FAR = 2.5  # times the size of the other series


def trial_run(
    problem: Problem, simulator: Adapter, *, seed: int, timeout: float | None
) -> tuple[pd.DataFrame, list[Run]]:
    """The samples in the columns of a result's ``series``, blank past a run's end, and the run of each case."""
    evaluations = Evaluations(problem)

    def run_at(points: np.ndarray) -> None:
        requests = evaluations.requests(points, "check", store.n_jobs)
        drive(store, lambda *_: Batch(requests), simulator, budget=store.n_jobs + len(requests), timeout=timeout)
        evaluations.update(store.runs)

    with problem.open_store(None, simulator, seed) as store:
        run_at(problem.space.start[None])
        runs = sorted(store.runs, key=lambda run: run.job.id)
        if evaluations.short:  # a second point tells an event from a simulation that is too short
            run_at(problem.space.design(1, seed))
            check_ends(evaluations)
    simulated: list[np.ndarray] = []
    for run in runs:
        if isinstance(judged := evaluations.judge(run), Failure):
            raise JaxcalError(f"The run at the starting values failed. {judged}")
        channels = problem.cases[len(simulated)].channels
        missing = np.concatenate([channel.missing(channel.read(dict(run.output or {}))[0]) for channel in channels])
        simulated.append(np.where(missing > 0, np.nan, judged))
    return problem.series(simulated), runs


def check_quantities(
    quantities: Mapping[str, str], scenarios: Sequence[Mapping[str, Any]], problem: Problem, runs: Sequence[Run]
) -> None:
    """Refuse a name in a quantity that ``predict`` would not find."""
    channels, first = {channel.name for channel in problem.channels}, runs[0]
    pairs = [(first, Request(first.job.request.values, conditions)) for conditions in scenarios]
    for run, request in pairs or [(run, run.job.request) for run in runs]:
        check_names(quantities, dict(run.output or {}), channels, request)


def compare_ranges(series: pd.DataFrame) -> pd.DataFrame:
    """One row per channel, with the ranges of the data and the run, and a note where their sizes are far apart."""
    rows = []
    for (experiment, channel), part in series.groupby(["experiment", "channel"], sort=False):
        measured, simulated = part["measured"], part["best"]
        small, large = sorted([measured.abs().max(), simulated.abs().max()])
        note = "far apart: check the units and the start" if large > _FAR * small else ""
        if simulated.isna().any():
            note = f"the run ends early, after {part['axis'].iloc[0].place(part['time'][simulated.notna()].max())}"
        rows.append(
            {
                "experiment": experiment,
                "channel": channel,
                "samples": len(part),
                "measured": f"{measured.min():.5g} to {measured.max():.5g}",
                "simulated": f"{simulated.min():.5g} to {simulated.max():.5g}",
                "RMSE": f"{np.sqrt(np.mean((measured - simulated) ** 2)):.4g}",
                "note": note,
            }
        )
    return pd.DataFrame(rows)
