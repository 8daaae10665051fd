"""``jaxcal ask``."""

from enum import StrEnum
from typing import Annotated

import typer

from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, StudyFile


class Goal(StrEnum):
    calibrate = "calibrate"
    fit = "fit"


def ask(
    study: StudyFile,
    out: Out = DEFAULT_OUT,
    n: Annotated[int, typer.Option("--number", "-n", min=0, help="How many more runs you can make at once.")] = 1,
    goal: Annotated[Goal | None, typer.Option(help="The goal. By default the last one given, or calibrate.")] = None,
    budget: Budget = None,
    finish: Annotated[bool, typer.Option("--finish", help="Write the results from the runs so far.")] = False,
) -> None:
    """List the runs to make by hand or on another computer.

    DIR/to_run.csv gets one row for each run that waits for its result. Give the results back with jaxcal tell.
    Once no more runs are needed, this command writes the study's results.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import command, say

    setup = load_study(study, budget=budget)
    from jaxcal.cli.manual import open_study, write_waiting

    with open_study(setup, out, goal and goal.value) as manual:
        manual.store.note("budget", manual.most_runs)
        new = [] if finish else manual.ask(n)
        table = write_waiting(manual, out)
        if finish or (n and not manual.pending):
            from jaxcal.cli.delivery import deliver

            deliver(setup.labelled(manual.result(), {}), setup, out)
            return
        say(f"{len(new)} new, and {len(manual.pending)} in all, to run: {table}")
        if manual.pending:
            then = command("tell", study, "FILE...", "--out", out)
            say(f"Save each result like run-{manual.pending[0].id}.csv, then: {then}")
        if n and not new:
            say("The study needs those results first. For a run that will never come, use jaxcal tell --failed RUN.")
