"""``jaxcal tell``."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from jaxcal.cli.options import DEFAULT_OUT, Out, StudyFile
from jaxcal.data.files import files_in
from jaxcal.errors import JaxcalError


def tell(
    study: StudyFile,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Results named like run-12.csv, or a folder of them."),
    ] = None,
    out: Out = DEFAULT_OUT,
    run: Annotated[int | None, typer.Option(help="The run of a single file, whatever its name.")] = None,
    failed: Annotated[list[int] | None, typer.Option(metavar="RUN", help="A run that gave no result.")] = None,
    earlier: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help='Runs made before: one column per parameter, and a column "file".'),
    ] = None,
    time: Annotated[str, typer.Option(help="The time column of the results.")] = "time",
    ended_early: Annotated[
        bool, typer.Option("--ended-early", help="Accept results that stop at an event, before the data do.")
    ] = False,
) -> None:
    """Give the results of runs back, in any order.

    A result is a table with a time column and a column for each simulated channel. A file that is refused leaves
    its run waiting, and the other files are kept.
    """
    from jaxcal.cli.later import tell_later
    from jaxcal.cli.manual import FIRST_LATER_RUN, open_study, read_earlier, run_number, tell_file, write_waiting
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import command, say
    from jaxcal.runs.store import read_store

    paths = [file for path in files or () for file in files_in(path)]
    if not (paths or failed or earlier):
        raise JaxcalError("There is nothing to tell. Name result files, --failed RUN or --earlier TABLE.")
    if run is not None and len(paths) != 1:
        raise JaxcalError(f"--run goes with exactly one file, not {len(paths)}.")
    if not earlier:
        read_store(out)  # a mistyped folder must not become a new study
    setup, later, refusals = load_study(study), {}, []
    for path in paths:
        with suppress(JaxcalError):  # a name without a number is refused below
            if (number := run_number(path) if run is None else run) >= FIRST_LATER_RUN:
                later[path] = number
    failed_later = [number for number in failed or () if number >= FIRST_LATER_RUN]
    if later or failed_later:
        refusals += tell_later(setup, out, later, failed_later, time)
    paths = [path for path in paths if path not in later]
    failed = [number for number in failed or () if number < FIRST_LATER_RUN]
    if paths or failed or earlier:
        with open_study(setup, out) as manual:
            n_before = len(manual.store.runs)
            if earlier:
                manual.add_runs(read_earlier(earlier, time))
            for path in paths:
                try:
                    tell_file(manual, path, run, time, ended_early)
                except (JaxcalError, OSError) as error:
                    refusals.append(str(error) if str(error).startswith(str(path)) else f"{path}: {error}")
            for number in failed:
                manual.tell(number, failure="It was reported as failed.")
            write_waiting(manual, out)
            told = manual.store.runs[n_before:]
            say(f"{len(told)} stored, {len(manual.pending)} waiting. Next: {command('ask', study, '--out', out)}")
            for each in told:
                if each.failure:
                    say(f"Run {each.job.id} counts as failed. {each.failure.message}")
    if refusals:
        raise JaxcalError("\n".join(["These files were not stored.", *refusals]))
