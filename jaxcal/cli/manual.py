"""What ``jaxcal ask`` and ``jaxcal tell`` share: the study, and the files that go out and come back."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.cli.own_files import save_table
from jaxcal.cli.study_file import StudySetup
from jaxcal.data.arrays import elements
from jaxcal.data.axis import Axis, axis_of
from jaxcal.data.readers import read_output, read_table
from jaxcal.data.series import Series, channel_of
from jaxcal.errors import JaxcalError, suggest
from jaxcal.runs.records import Failure, Job
from jaxcal.runs.simulators.base import finished_run
from jaxcal.runs.store import RunStore, read_store
from jaxcal.runs.store.database import FILE_NAME
from jaxcal.runs.store.outputs import encode
from jaxcal.workflow.driver import Study
from jaxcal.workflow.predictive.runs import tell
from jaxcal.workflow.study.imported import EarlierRun

FIRST_LATER_RUN = 1_000_000  # so that a file of the calibration is never taken for a run that follows it
_ROUNDING = 1e-4  # a tool may echo its inputs with few digits


def open_study(setup: StudySetup, out: Path, goal: str | None = None) -> Study:
    """The study in ``out``. Its goal stays what it last was, unless one is given."""
    budget = setup.limited_budget("A study of manual runs")
    kept = read_store(out).notes.get("goal") if (out / FILE_NAME).is_file() else None
    chosen: Any = goal or kept or "calibrate"
    study = Study(
        setup.parameters,
        setup.experiments,
        goal=chosen,
        simulator=setup.simulator,
        budget=budget,
        seed=setup.seed,
        store=out,
        **setup.method_arguments(chosen),
        **setup.options,
    )
    study.store.note("goal", chosen)
    return study


def write_waiting(study: Study, out: Path) -> Path:
    """Write the table of a study's runs that wait for a result."""
    cases = (
        [study.evaluations.case_of(job.request) for job in study.store.pending] if len(study.problem.cases) > 1 else []
    )
    return write_jobs(study.pending, [case.name if case else "" for case in cases], study.problem.input_names, out)


def write_jobs(
    jobs: Sequence[Job], experiments: Sequence[str], names: Sequence[str], out: Path, first: int = 0
) -> Path:
    """One row per job, numbered from ``first``. ``experiments`` names each job's, or is empty."""
    taken = {*names, *(name for job in jobs for name in job.request.conditions)}
    run, seed, experiment = (f"jaxcal {name}" if name in taken else name for name in ("run", "seed", "experiment"))
    rows = []
    for i, job in enumerate(jobs):
        named = {experiment: experiments[i]} if experiments else {}
        scalars = {name: value for name, value in job.request.conditions.items() if not np.ndim(value)}
        rows.append({run: first + job.id, **named, **elements(job.request.inputs), **scalars, seed: job.seed})
    return save_table(pd.DataFrame(rows, columns=None if rows else [run, *names, seed]), out, "to_run.csv")


def run_number(path: Path) -> int:
    """The run that a result file belongs to: the number after "run" in its name, or else its name's only number."""
    for name in (path.name.partition(".")[0], path.resolve().parent.name):
        if len(found := re.findall(r"run[-_ ]?(\d+)", name, re.IGNORECASE) or re.findall(r"\d+", name)) == 1:
            return int(found[0])
        if found:
            break
    raise JaxcalError("its name does not say which run it is. Name it like run-12.csv, or give --run 12.")


def tell_file(study: Study, path: Path, number: int, time: str, ended_early: bool) -> None:
    """Store a result file as the output of the run of this number."""
    output = read_output(path, time, _axis_for(study.store, number, study.problem.channels[0].axis))
    if _is_stored(study.store, number, output):
        return
    if job := study.store.pending_job(number):
        # A file that is cut short may only be half copied, and a stored result is final.
        study.evaluations.check_channels(run_as_told := finished_run(job, output))
        if not run_as_told.failure and isinstance(verdict := study.evaluations.judge(run_as_told), Failure):
            raise JaxcalError(f"{verdict.message} If the run did fail, say so with --failed {number}.")
        case = study.evaluations.case_of(job.request)
        if case and not ended_early and (short := case.shortfall(output)):
            raise JaxcalError(
                f"{short.message} If it stopped at an event, add --ended-early, or else --failed {number}."
            )
    study.tell(number, output)


def tell_later_file(store: RunStore, setup: StudySetup, path: Path, number: int, time: str) -> None:
    """Store a result file as the output of a run that follows the calibration."""
    job_id, output = number - FIRST_LATER_RUN, read_output(path, time, setup.experiments[0].axis)
    if _is_stored(store, job_id, output):
        return
    for channel in set.intersection(*(set(one.channels) for one in (*setup.experiments, *setup.held_out))):
        channel_of(output, channel)
    tell(store, job_id, output, None)


def _axis_for(store: RunStore, number: int, usual: Axis) -> Axis:
    jobs = (*store.pending, *(run.job for run in store.runs))
    return next((axis_of(job.request.conditions) for job in jobs if job.id == number), usual)


def _is_stored(store: RunStore, job_id: int, output: Series) -> bool:
    """Whether this very result is stored already. One that must belong to another run is refused."""
    if stored := next((each for each in store.runs if each.job.id == job_id), None):
        again = finished_run(stored.job, output)
        if (again.output and encode(again.output)) != (stored.output and encode(stored.output)):
            raise JaxcalError("its run already has another result. Check the file's name.")
    elif job := store.pending_job(job_id):
        _check_echo(job, output)
    return stored is not None


def _check_echo(job: Job, output: Series) -> None:
    """Refuse a result whose own record of its inputs shows that it belongs to another run."""
    for name, asked in job.request.inputs.items():
        echo = output.get(name, np.empty(0))
        if isinstance(asked, str):
            continue
        if echo.size > 1 and np.ptp(echo) == 0 and not np.isclose(echo[0], asked, rtol=_ROUNDING, atol=0):
            raise JaxcalError(f"it has {name} = {echo[0]:.8g}, but run {job.id} asked for {asked:.8g}. Check its name.")


def read_earlier(path: Path, time: str, axis: Axis) -> Iterator[EarlierRun]:
    """Runs from a table with one column per parameter, a column "file", and "experiment" if there are several."""
    table = read_table(path)
    if "file" not in table:
        raise JaxcalError(f'{path} needs a column "file" that names each run\'s result. {suggest("file", table)}')
    for row in table.to_dict("records"):
        file = path.parent / str(row["file"]).replace("\\", "/")
        output = None if pd.isna(row["file"]) else read_output(file, time, axis)
        yield row, output, str(row["experiment"]) if "experiment" in row else None
