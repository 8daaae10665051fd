"""What the commands that follow a calibration share: its result, and runs that are made by hand."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from jaxcal.cli.manual import FIRST_LATER_RUN, check_echo, was_told, write_jobs
from jaxcal.cli.own_files import own_file
from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import command, say, show_table
from jaxcal.data.files import write_table
from jaxcal.data.readers import read_output
from jaxcal.data.series import channel_of
from jaxcal.errors import JaxcalError
from jaxcal.runs.store import RunStore
from jaxcal.workflow.predictive.runs import PURPOSE, RunsWanted, tell
from jaxcal.workflow.problem import same_conditions
from jaxcal.workflow.result import CalibrationResult

_WAITING = 4


@contextmanager
def calibration(setup: StudySetup, out: Path) -> Iterator[tuple[CalibrationResult, dict[str, Any]]]:
    """The calibration in ``out``, and the options for its runs. Runs that jaxcal cannot start are listed."""
    if not isinstance(result := setup.result(out), CalibrationResult):
        raise JaxcalError(f"{out} holds a fit. First run: {command('calibrate', setup.path, '--out', out)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(str(message), style="yellow", stderr=True)
            yield result, {"seed": setup.seed, "workers": setup.workers, "timeout": setup.timeout, "progress": True}
    except RunsWanted as wanted:
        jobs, tests = wanted.jobs, [(str(one.name), one.conditions) for one in (*setup.held_out, *setup.experiments)]
        known = [*tests, *setup.scenarios.items()]
        labels = [next((k for k, v in known if same_conditions(v, job.request.conditions)), "") for job in jobs]
        table = write_jobs(jobs, labels, list(result.best), out, FIRST_LATER_RUN)
        say(f"{len(wanted.jobs)} to run: {table}\nSave each result like run-{FIRST_LATER_RUN + wanted.jobs[0].id}.csv.")
        say(f"Give them back with: {command('tell', setup.path, 'FILE...', '--out', out)}\nThen repeat this command.")
        raise typer.Exit(_WAITING) from None


def tell_later(setup: StudySetup, out: Path, files: Mapping[Path, int], failed: Sequence[int], time: str) -> list[str]:
    """Store the results of runs that follow the calibration, by their numbers. Returns the refusals."""
    channels, refusals = set.intersection(*(set(one.channels) for one in (*setup.experiments, *setup.held_out))), []
    with RunStore(out, purpose=PURPOSE) as store:
        n_before = len(store.runs)
        for path, number in files.items():
            try:
                output = read_output(path, time)
                if not was_told(store.runs, number - FIRST_LATER_RUN, output):
                    for job in (job for job in store.pending if job.id == number - FIRST_LATER_RUN):
                        check_echo(job, output)
                    for channel in channels:
                        channel_of(output, channel)
                    tell(store, number - FIRST_LATER_RUN, output, None)
            except (JaxcalError, OSError) as error:
                refusals.append(f"{path}: {str(error).removeprefix(f'{path}: ')}")
        for number in failed:
            tell(store, number - FIRST_LATER_RUN, None, "It was reported as failed.")
        say(f"{len(store.runs) - n_before} stored, {len(store.pending)} waiting. Repeat the command that listed them.")
    return refusals


def save_table(table: pd.DataFrame, out: Path, name: str) -> Path:
    with own_file(out, name) as path:
        write_table(table, path)
    return path


def show_frame(table: pd.DataFrame) -> None:
    """Print the columns that hold anything."""

    def cell(value: Any) -> Any:
        return "" if pd.isna(value) else ("no", "yes")[value] if isinstance(value, bool) else value

    cells = table.astype(object).map(cell)
    cells = cells.loc[:, (cells != "").any()]
    show_table(cells.columns, cells.itertuples(index=False))
