"""What every format's reader gives: columns that share their rows, loaded on request."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import pandas as pd
from numpy.typing import ArrayLike

from jaxcal.data.readers.cells import DecimalMarks
from jaxcal.errors import JaxcalError

LIMITS = {"bytes": 4_000_000_000, "columns": 100_000, "rows": 100_000_000, "values": 1_000_000_000}


class Hints(NamedTuple):
    """What the caller knows of a file. Whatever is None is found from the file."""

    wanted: tuple[str, ...] = ()  # names that the header should hold
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    time: str | None = None  # the name of the time column


class RawTable(NamedTuple):
    """A text file, a sheet, a channel group, a MATLAB table, or the arrays of one length in a MATLAB file."""

    names: list[str]
    units: list[str]  # "" where the file states none
    load: Callable[[list[int]], pd.DataFrame]  # the columns at these positions, indexed by the file's row numbers
    group: str = ""
    time: int | None = None  # the position of the times, where the format fixes it
    marks: DecimalMarks = DecimalMarks()  # of the numbers that it holds as text
    start: pd.Timestamp | None = None  # the date at which the times are 0, where the format states it


class Excerpt(NamedTuple):
    """Some rows of a table that is open already, which are read as if they were a file."""

    source: str  # what messages call them
    table: RawTable

    def __str__(self) -> str:
        return self.source


def numbered(columns: Mapping[int, ArrayLike]) -> pd.DataFrame:
    """Columns by their positions, with rows that are numbered from 1."""
    frame = pd.DataFrame(columns)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def table_of(columns: Mapping[str, ArrayLike], units: Mapping[str, str] | None = None) -> RawTable:
    """The table of named arrays that are in memory already."""
    arrays = list(columns.values())

    def load(positions: list[int]) -> pd.DataFrame:
        return numbered({position: arrays[position] for position in positions})

    return RawTable(list(columns), [(units or {}).get(name) or "" for name in columns], load)


def check_limits(source: object, **counts: float) -> None:
    """Refuse a file that has more of anything than ``LIMITS`` allows."""
    counts["values"] = counts.get("rows", 0) * counts.get("columns", 1)
    for what, count in counts.items():
        if count > LIMITS[what]:
            raise JaxcalError(
                f"{source} holds more than the limit of {LIMITS[what]:,} {what}. "
                "Export only the channels and the time span that you need."
            )
