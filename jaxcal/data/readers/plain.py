"""Tables that are not time series."""

from os import PathLike
from pathlib import Path

import pandas as pd

from jaxcal.data.files import restore_text
from jaxcal.data.readers.cells import parse_numbers
from jaxcal.data.readers.formats import open_tables
from jaxcal.data.readers.table import Hints
from jaxcal.errors import JaxcalError


def read_table(path: str | PathLike[str], *, group: str | None = None) -> pd.DataFrame:
    """Every named column of a table, in any format that :func:`read_series` takes.

    A column whose cells are all numbers or blank is numeric, and any other keeps its text.

    Args:
        path: The file.
        group: The sheet or channel group, if the file has several.
    """
    with open_tables(Path(path).expanduser(), Hints(), group) as tables:
        if len(tables) > 1:
            starts = [table.group or table.names[0] for table in tables]
            raise JaxcalError(f"{path} holds several tables: {starts}. Save the one that you mean by itself.")
        (table,) = tables
        columns = {}
        for position, column in table.load([k for k, name in enumerate(table.names) if name]).items():
            if column.dtype.kind == "O":
                numbers, unread = parse_numbers(column, table.decimal)
                column = column.map(restore_text) if len(unread) else pd.Series(numbers, column.index)
            columns[table.names[position]] = column
        return pd.DataFrame(columns).reset_index(drop=True)
