"""Excel workbooks."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from jaxcal.data.readers.cells import DecimalMarks, shown_marks
from jaxcal.data.readers.layout import HEAD_ROWS, find_layout
from jaxcal.data.readers.table import Hints, RawTable, check_limits
from jaxcal.errors import import_extra


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """A table for each visible sheet that is not empty. A formula gives the value that Excel last saved."""
    openpyxl = import_extra("openpyxl", "xlsx")
    with ZipFile(path) as archive:
        check_limits(path, bytes=sum(entry.file_size for entry in archive.infolist()))
    # openpyxl warns of styles and extensions that it drops, none of which is data.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        path.open("rb") as stream,
        closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book,
    ):
        sheets = [_sheet_table(sheet, hints) for sheet in book.worksheets if sheet.sheet_state == "visible"]
        yield [table for table in sheets if table]


def _sheet_table(sheet: Any, hints: Hints) -> RawTable | None:
    sheet.reset_dimensions()  # some programs save a wrong size, which would cut the sheet short
    cells = list(islice(sheet.values, HEAD_ROWS))
    head = [["" if cell is None else str(cell) for cell in row] for row in cells]
    if not any("".join(row).strip() for row in head):
        return None
    layout = find_layout(head, hints.wanted)

    def load(positions: list[int]) -> pd.DataFrame:
        rows = {
            number: [row[position] if position < len(row) else None for position in positions]
            for number, row in enumerate(sheet.values, 1)
            if number > layout.skip and row.count(None) < len(row)
        }
        return pd.DataFrame(list(rows.values()), index=list(rows), columns=positions)

    shown = shown_marks({cell for row in cells[layout.skip :] for cell in row if isinstance(cell, str)})
    marks = DecimalMarks(hints.decimal, shown.pop() if len(shown) == 1 else None)
    return RawTable(layout.names, layout.units, load, group=sheet.title, marks=marks)
