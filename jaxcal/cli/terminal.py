"""Text and tables on the terminal. What users named is shown as it is, never read as markup or control codes."""

import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from subprocess import list2cmdline
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(message: str, *, style: str = "", stderr: bool = False) -> None:
    """Print a message. The terminal does the wrapping, so that paths can be copied whole."""
    Console(stderr=stderr, soft_wrap=True).print(_literal(message), style=style)


def show_notes(notes: Iterable[str]) -> None:
    """Print sentences as a list."""
    for note in notes:
        say(f"- {note}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print warnings as plain sentences."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(str(message), style="yellow", stderr=True)
        yield


def show_files(**paths: object) -> None:
    """Say what a command has written."""
    say("".join(f"\n{label}: {path}" for label, path in paths.items()))


def command(*words: object) -> str:
    """A jaxcal command that can be pasted into a shell, whatever its paths hold."""
    join = list2cmdline if os.name == "nt" else shlex.join
    return join(["jaxcal", *map(str, words)])


def show_table(header: Iterable[object], rows: Iterable[Sequence[object]], *, title: str = "") -> None:
    """Print a table whose first column names its rows. Numbers get six significant digits, and none is cut short."""
    table = Table(box=box.SIMPLE_HEAD, title=_literal(title), title_justify="left", title_style="bold", pad_edge=False)
    cells = [[_literal(cell) for cell in row] for row in rows]
    for position, name in enumerate(header):
        numeric = position and any(re.match(r"-?\d", row[position].plain) for row in cells)
        table.add_column(_literal(name), justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table)


def show_frame(table: "pd.DataFrame") -> None:
    """Print the columns of a table that are not empty."""
    cells = table.astype(object).where(table.notna(), "")
    cells = cells.map(lambda value: ("no", "yes")[value] if isinstance(value, bool) else value)
    cells = cells.loc[:, (cells != "").any()]
    show_table(cells.columns, cells.itertuples(index=False))


def _literal(value: object) -> Text:
    text = f"{value:.6g}" if isinstance(value, Real) and not isinstance(value, Integral) else str(value)
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text))
