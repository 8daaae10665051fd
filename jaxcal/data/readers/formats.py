"""The reader for each kind of file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxcal.data.files import restore_text
from jaxcal.data.readers import matlab, mdf, parquet, tdms, text, workbook
from jaxcal.data.readers.cells import parse_numbers
from jaxcal.data.readers.table import Hints, RawTable, check_limits
from jaxcal.errors import JaxcalError, suggest

_READERS: dict[str, Callable[[Path, Hints], Iterator[list[RawTable]]]] = {
    ".xlsx": workbook.tables,
    ".xlsm": workbook.tables,
    ".parquet": parquet.tables,
    ".pq": parquet.tables,
    ".mf4": mdf.tables,
    ".mdf": mdf.tables,
    ".mat": matlab.tables,
    ".tdms": tdms.tables,
    ".vbo": text.vbox_tables,
}


@contextmanager
def open_tables(path: Path, hints: Hints, group: str | None = None) -> Iterator[list[RawTable]]:
    """The tables of a file, or those of one ``group``. A file with none of the known extensions is text."""
    if not path.is_file():
        beside = [entry.name for entry in path.parent.iterdir() if entry.is_file()] if path.parent.is_dir() else []
        raise JaxcalError(f"There is no file {path}. {suggest(path.name, beside) if beside else 'Check its folder.'}")
    if hints.decimal not in (None, ".", ",") or len(hints.separator or ",") != 1:
        raise JaxcalError("decimal must be '.' or ',', and separator must be one character.")
    check_limits(path, bytes=path.stat().st_size)
    try:
        reader = _READERS.get(path.suffix.lower()) or (mdf.tables if mdf.is_mdf(path) else text.tables)
        with contextmanager(reader)(path, hints) as tables:
            if not tables:
                raise JaxcalError(f"{path} holds no data. Export it again.")
            chosen = [table for table in tables if group is None or table.group.casefold() == group.casefold()]
            if not chosen:
                known = [table.group for table in tables]
                raise JaxcalError(f"{path} has no sheet or group {group!r}. {suggest(str(group), known)}")
            yield chosen
    except JaxcalError:
        raise
    except Exception as error:  # each parser has errors of its own for a damaged file
        raise JaxcalError(
            f"Cannot read {path}: {str(error).strip()[:300] or type(error).__name__}. "
            "Check that the file is whole, and that its extension names its format."
        ) from error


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
                numbers, unread = parse_numbers(column, table.marks.of(column))
                column = column.map(restore_text) if len(unread) else pd.Series(numbers, column.index)
            columns[table.names[position]] = column
        return pd.DataFrame(columns).reset_index(drop=True)
