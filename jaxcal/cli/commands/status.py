"""``jaxcal status``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxcal.cli.options import DEFAULT_OUT
from jaxcal.errors import JaxcalError

if TYPE_CHECKING:
    from jaxcal.runs.records import Failure
    from jaxcal.runs.store import StoredStudy


def status(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The study's folder.")] = DEFAULT_OUT,
    run: Annotated[int | None, typer.Option(help="Show one run, with its traceback or stderr if it failed.")] = None,
) -> None:
    """Show how far a running or finished study has come."""
    from jaxcal.runs.records import Failure
    from jaxcal.runs.store import read_store

    study = read_store(folder)
    # The study also rejects runs that are sound in themselves, such as those that end before the data do.
    rejected = study.notes.get("progress", {}).get("failed", {})
    finished = {each.job.id for each in study.runs}
    failures = {int(number): Failure(*cause) for number, cause in rejected.items() if int(number) in finished}
    failures |= {each.job.id: each.failure for each in study.runs if each.failure}
    if run is None:
        _show_study(study, failures)
    else:
        _show_run(study, run, failures.get(run))


def _show_study(study: "StoredStudy", failures: dict[int, "Failure"]) -> None:
    from statistics import median

    from jaxcal.cli.standing import summary
    from jaxcal.cli.terminal import command, say, show_table

    budget = f" of at most {study.notes['budget']}" if study.notes.get("budget") else ""
    state = "running" if study.running else "not running"
    elsewhere = f" on {study.host}, unless it was killed there" if study.host else ""
    say(f"The study in {study.path} is {state}{elsewhere}.", style="bold")
    say(f"Runs: {len(study.runs)} finished{budget}, {len(failures)} of them failed; {len(study.pending)} pending.")
    for purpose, runs in study.later_runs.items():
        say(f"Runs for {purpose}, outside the budget: {len(runs)}.")
    if seconds := [each.seconds for each in study.runs if each.seconds]:
        say(f"Seconds per run: median {median(seconds):.3g}, longest {max(seconds):.3g}.")
    if (progress := study.notes.get("progress", {})).get("best"):
        scope = "" if progress.get("concluded") else " so far, with any outliers counted"
        say(f"Best s-RMSE{scope}: {progress['loss']:.4g}")
        show_table(["parameter", "best"], progress["best"].items())
    by_kind: dict[str, list[int]] = {}
    for number in sorted(failures):
        by_kind.setdefault(failures[number].kind, []).append(number)
    if by_kind:
        rows = [(kind, len(runs), runs[0], failures[runs[0]].message) for kind, runs in by_kind.items()]
        show_table(["failure", "runs", "first run", "its message"], rows)
        say(f"For a traceback or stderr: {command('status', study.path, '--run', min(failures))}")
    for row in summary(study.path):
        say(f"{row['step']}: {row['state']}")


def _show_run(study: "StoredStudy", number: int, failure: "Failure | None") -> None:
    from jaxcal.cli.terminal import say, show_table

    jobs = {job.id: job for job in (*study.pending, *(each.job for each in study.runs))}
    if number not in jobs:
        raise JaxcalError(f"There is no run {number} in {study.path}. It has {len(jobs)} runs, numbered from 0.")
    job = jobs[number]
    state = f"failed ({failure.kind})" if failure else "is pending" if job in study.pending else "finished"
    say(f"Run {number} {state}. Its seed is {job.seed}.", style="bold")
    show_table(["input", "value"], [(k, str(v)) for k, v in {**job.request.inputs, **job.request.conditions}.items()])
    if failure:
        say(str(failure))
