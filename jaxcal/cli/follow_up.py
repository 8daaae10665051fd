"""The calibration that ``validate``, ``predict`` and ``next-test`` start from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from jaxcal.cli.manual import FIRST_LATER_RUN, write_jobs
from jaxcal.cli.standing import watching
from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import command, say, showing_warnings
from jaxcal.errors import JaxcalError
from jaxcal.problem import same_conditions
from jaxcal.workflow.predictive.runs import RunsWanted
from jaxcal.workflow.result import CalibrationResult

_WAITING = 4


@contextmanager
def calibration(setup: StudySetup, out: Path) -> Iterator[tuple[CalibrationResult, dict[str, Any]]]:
    """The calibration in ``out``, and the options for its runs. Runs that jaxcal cannot start are listed."""
    with watching(setup, out):
        result = setup.result(out)
    if not isinstance(result, CalibrationResult):
        raise JaxcalError(f"{out} holds a fit. First run: {command('calibrate', setup.path, '--out', out)}")
    try:
        with showing_warnings(), watching(setup, out):
            yield result, {"seed": setup.seed, "workers": setup.workers, "timeout": setup.timeout, "progress": True}
    except RunsWanted as wanted:
        jobs, tests = wanted.jobs, [(str(one.name), one.conditions) for one in (*setup.held_out, *setup.experiments)]
        known = [*tests, *setup.scenarios.items()]
        labels = [next((k for k, v in known if same_conditions(v, job.request.conditions)), "") for job in jobs]
        table = write_jobs(jobs, labels, list(result.parameters.index), out, FIRST_LATER_RUN)
        say(f"Runs to make: {len(jobs)}, listed in {table}")
        say(f"Save each result under a name like run-{FIRST_LATER_RUN + jobs[0].id}.csv.")
        say(f"Give them back with: {command('tell', setup.path, 'FILE...', '--out', out)}\nThen repeat this command.")
        raise typer.Exit(_WAITING) from None
