"""One run at the starting values, held against the data."""

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError
from jaxcal.runs.adapter import Adapter
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request
from jaxcal.runs.store import RunStore
from jaxcal.workflow.problem import Problem

_FAR = 2.5  # times the size of the other series


def trial_run(problem: Problem, simulator: Adapter, *, seed: int, timeout: float | None) -> tuple[pd.DataFrame, float]:
    """The measured and simulated samples, in the columns of a result's ``series``, and the seconds that it took."""
    requests = [Request(problem.inputs(case, problem.space.start), case.conditions) for case in problem.cases]
    with RunStore(None, simulator, problem.input_names, [case.conditions for case in problem.cases], seed) as store:
        drive(store, lambda *_: Batch(requests, None), simulator, budget=len(requests), timeout=timeout)
    parts = []
    for case, run in zip(problem.cases, sorted(store.runs, key=lambda run: run.job.id), strict=True):
        if run.failure:
            raise JaxcalError(f"{run.failure.message}\n{run.failure.detail}".strip())
        simulated = problem.simulated(case, dict(run.output or {}))
        for channel in case.channels:
            if not np.isfinite(simulated[channel.span]).all():
                raise JaxcalError(f"The simulator gave NaN or infinity in {channel.name!r}. Try other starting values.")
            samples = {"time": channel.time, "measured": channel.values, "best": simulated[channel.span]}
            parts.append(pd.DataFrame({"experiment": channel.experiment, "channel": channel.name, **samples}))
    return pd.concat(parts, ignore_index=True), sum(run.seconds for run in store.runs)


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
