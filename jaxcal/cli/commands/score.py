"""``jaxcal score``."""

from pathlib import Path
from typing import Annotated

import typer

_MOST_SHOWN = 30


def score(
    curves: Annotated[list[Path], typer.Argument(help="Files or folders with the curves to rank.")],
    references: Annotated[Path, typer.Option(help="A folder with a log for each reference, or one table of all.")],
    time: Annotated[str | None, typer.Option(help="The column of times, or of a swept quantity.")] = None,
    channel: Annotated[
        list[str] | None, typer.Option(help="A column to judge; repeat for more. All by default.")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(help="A column that names the curve of each row; repeatable.")] = None,
    scaling: Annotated[str, typer.Option(help="How to scale the score: confidence or density.")] = "confidence",
    bins: Annotated[int, typer.Option(min=1, help="The number of equal bins along that axis.")] = 20,
    from_start: Annotated[
        bool | None,
        typer.Option(
            "--from-start/--same-clock",
            help="Count time from each curve's start. By default, only if the references start far apart.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")] = Path("scores"),
) -> None:
    """Rank curves by how much they resemble references, and show where each is unusual.

    If the references are one table and --by is not given, each column of every file is a curve.
    """
    from jaxcal.cli.own_files import own_file, save_table
    from jaxcal.cli.terminal import say, show_files, show_notes, show_table
    from jaxcal.errors import JaxcalError
    from jaxcal.workflow import scoring
    from jaxcal.workflow.scoring.files import CurveLayout, read_curves

    layout = CurveLayout(time, channel, by or (), wide=references.is_file() and not by)
    if layout.wide and channel:
        raise JaxcalError(f"{references} is one table, so --channel needs --by: the column that names each curve.")
    known, new = read_curves([references], layout), read_curves(curves, layout)
    ranking = scoring.score(new, known, scaling=scaling, n_bins=bins, from_start=from_start)
    numbers = save_table(ranking.table.reset_index(), out, "scores.csv")
    save_table(ranking.unusual, out, "unusual.csv")

    longest = ranking.unusual.sort_values("start", key=lambda start: start - ranking.unusual["end"])
    when = {name: f"{start:.10g} to {end:.10g}" for name, start, end in longest.drop_duplicates("curve").to_numpy()}
    rows = [
        (name, f"{value:.3f}", f"{unusual:.0%}", when.get(name, ""))
        for name, value, unusual, _ in ranking.table.head(_MOST_SHOWN).itertuples()
    ]
    say(f"{len(ranking.table)} curves against {len(ranking.references)} references, lowest first.", style="bold")
    say(f"Channels: {', '.join(ranking.channels)}")
    show_table(["curve", "score", "unusual", f"longest unusual stretch of {ranking.axis.label}"], rows)
    show_notes(ranking.notes)
    with own_file(out, "report.html") as path:
        show_files(Report=ranking.report(path), Numbers=numbers)
