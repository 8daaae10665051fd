"""``jaxcal tell``."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from jaxcal.cli.options import DEFAULT_OUT, Out, StudyFile
from jaxcal.data.files import files_in
from jaxcal.errors import JaxcalError

_REPORTED = "It was reported as failed."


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
        typer.Option(metavar="TABLE", help='Earlier runs, with one column per parameter and a column "file".'),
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
    from jaxcal.cli import manual
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import command, say
    from jaxcal.runs.store import RunStore, read_store
    from jaxcal.workflow.predictive import runs as later_runs

    paths = [file for path in files or () for file in files_in(path)]
    if not (paths or failed or earlier):
        raise JaxcalError("There is nothing to tell. Name result files, --failed RUN or --earlier TABLE.")
    if run is not None and len(paths) != 1:
        raise JaxcalError(f"--run goes with exactly one file, not {len(paths)}.")
    if not earlier:
        read_store(out)  # a mistyped folder must not become a new study
    setup, first = load_study(study), manual.FIRST_LATER_RUN
    refusals: list[str] = []
    numbers = {}
    for path in paths:
        with _refusing(path, refusals):
            numbers[path] = manual.run_number(path) if run is None else run
    later = {path: number for path, number in numbers.items() if number >= first}
    failed_later = [number for number in failed or () if number >= first]
    if later or failed_later:
        with RunStore(out, purpose=later_runs.PURPOSE) as store:
            n_before = len(store.runs)
            for path, number in later.items():
                with _refusing(path, refusals):
                    manual.tell_later_file(store, setup, path, number, time)
            for number in failed_later:
                later_runs.tell(store, number - first, None, _REPORTED)
            n_told = len(store.runs) - n_before
            say(f"{n_told} stored, {len(store.pending)} waiting. Repeat the command that listed them.")
    paths = [path for path in numbers if path not in later]
    failed = [number for number in failed or () if number < first]
    if paths or failed or earlier:
        with manual.open_study(setup, out) as opened:
            n_before = len(opened.store.runs)
            if earlier:
                opened.add_runs(manual.read_earlier(earlier, time, setup.experiments[0].axis))
            for path in paths:
                with _refusing(path, refusals):
                    manual.tell_file(opened, path, numbers[path], time, ended_early)
            for number in failed:
                opened.tell(number, failure=_REPORTED)
            manual.write_waiting(opened, out)
            told = opened.store.runs[n_before:]
            say(f"{len(told)} stored, {len(opened.pending)} waiting. Next: {command('ask', study, '--out', out)}")
            for each in told:
                if each.failure:
                    say(f"Run {each.job.id} counts as failed. {each.failure.message}")
    if refusals:
        raise JaxcalError("\n".join(["These files were not stored.", *refusals]))


@contextmanager
def _refusing(path: Path, refusals: list[str]) -> Iterator[None]:
    """Record why a file cannot be stored, so that the others still are."""
    try:
        yield
    except (JaxcalError, OSError) as error:
        refusals.append(str(error) if str(error).startswith(str(path)) else f"{path}: {error}")
