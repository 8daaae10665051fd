"""``jaxcal init``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcal.errors import JaxcalError


def init(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="The measured data.", show_default=False)],
    simulator: Annotated[
        str | None,
        typer.Argument(
            metavar="[SIMULATOR]", help="model.py:simulate, plant.fmu or a program. Leave it out for manual runs."
        ),
    ] = None,
    time: Annotated[str | None, typer.Option(help="The log's time column, if its name is unusual.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The study file to write.")] = Path("study.toml"),
) -> None:
    """Write a study file for a log and a simulator.

    It lists the log's columns, and the parameters of an FMU or of a Python file's BOUNDS. The simulator is not run.
    """
    from jaxcal.cli.study_file.draft import draft_study
    from jaxcal.cli.terminal import command, say

    if out.suffix.lower() != ".toml":
        out = out / "study.toml"
    if out.exists():
        raise JaxcalError(f"{out} exists already, and is left as it is. Choose another name with --out.")
    text = draft_study(log, simulator, time, out.parent)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(text, "utf-8")
    todo = "Settle the lines marked TODO" if "# TODO" in text else "Look it over"
    say(f"Wrote {out}. {todo}, then run: {command('check', out)}")
