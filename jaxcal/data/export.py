"""Tables written as CSV that a spreadsheet shows as it is."""

import re
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# Apostrophes already in front are counted in, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def write_table(frame: "pd.DataFrame", path: str | PathLike[str]) -> None:
    """Write a table as CSV, without its index.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, which ``read_table`` takes off.
    Numbers keep every digit.
    """
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_as_text))
    # Excel takes a file for UTF-8 only if it starts with the byte-order mark.
    safe.rename(columns=_as_text).to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")


def restore_text(cell: Any) -> Any:
    """Undo the marking of :func:`write_table` on one cell."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
