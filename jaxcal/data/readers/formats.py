"""The reader for each kind of file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxcal.data.readers import delimited, matlab, mdf, parquet, vbox, workbook
from jaxcal.data.readers.table import Hints, Table, check_limits
from jaxcal.errors import JaxcalError, suggest

_READERS: dict[str, Callable[[Path, Hints], Iterator[list[Table]]]] = {
    ".xlsx": workbook.tables,
    ".xlsm": workbook.tables,
    ".parquet": parquet.tables,
    ".pq": parquet.tables,
    ".mf4": mdf.tables,
    ".mdf": mdf.tables,
    ".mat": matlab.tables,
    ".vbo": vbox.tables,
}


@contextmanager
def open_tables(path: Path, hints: Hints, group: str | None = None) -> Iterator[list[Table]]:
    """The tables of a file, or those of one ``group``. A file with none of the known extensions is text."""
    if not path.is_file():
        beside = [entry.name for entry in path.parent.iterdir() if entry.is_file()] if path.parent.is_dir() else []
        raise JaxcalError(f"There is no file {path}. {suggest(path.name, beside) if beside else 'Check its folder.'}")
    if hints.decimal not in (None, ".", ",") or len(hints.separator or ",") != 1:
        raise JaxcalError("decimal must be '.' or ',', and separator must be one character.")
    check_limits(path, bytes=path.stat().st_size)
    reader = _READERS.get(path.suffix.lower(), delimited.tables)
    try:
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
