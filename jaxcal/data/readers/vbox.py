"""Racelogic VBOX logs: bracketed sections, then rows of numbers between spaces."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jaxcal.data.readers.cells import to_numbers
from jaxcal.data.readers.delimited import read_head, split_lines, text_table
from jaxcal.data.readers.layout import Layout
from jaxcal.data.readers.names import distinct
from jaxcal.data.readers.stamps import since_first
from jaxcal.data.readers.table import Hints, Table
from jaxcal.errors import JaxcalError

_SPEED_UNITS = {"velocity kmh": "km/h", "velocity mph": "mph", "velocity knots": "knot"}


def tables(path: Path, hints: Hints) -> Iterator[list[Table]]:
    """The one table of a log, with its HHMMSS clock turned into seconds after the first row."""
    head = read_head(path, hints.encoding)
    rows = split_lines(head.lines, " ")
    marks = [" ".join(row).lower() for row in rows]
    if "[column names]" not in marks or "[data]" not in marks:
        raise JaxcalError(f"{path} lacks the [column names] or [data] section of a VBOX log. Export it again.")
    skip = marks.index("[data]") + 1
    names = distinct([name for row in rows[marks.index("[column names]") + 1 : skip - 1] for name in row])
    folded = [name.lower() for name in names]
    if "time" not in folded:
        raise JaxcalError(f"{path} has no 'time' among its [column names]. Log that channel too.")
    time = folded.index("time")
    speed = next((unit for mark, unit in _SPEED_UNITS.items() if mark in marks), "")
    units = [{"time": "s", "velocity": speed}.get(name, "") for name in folded]
    table = text_table(path, head, rows, Layout(names, units, skip), " ", hints.decimal)

    def load(positions: list[int]) -> pd.DataFrame:
        frame = table.load(positions)
        if time in positions:
            clock = to_numbers(frame[time], name="time", decimal=table.decimal, source=str(path))
            frame[time] = since_first(clock // 10000 * 3600 + clock // 100 % 100 * 60 + clock % 100)
        return frame

    yield [table._replace(load=load, time=time)]
