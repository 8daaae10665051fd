"""Files for other programs: CSV that a spreadsheet shows as it is, and strict JSON."""

import csv
import json
import re
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from jaxcal.data.atomic import replacing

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
    # Quotes keep a semicolon in a text from starting a new cell where that is the usual separator.
    plain = all(dtype.kind in "biuf" and str(name).isidentifier() for name, dtype in frame.dtypes.items())
    quoting: Any = csv.QUOTE_MINIMAL if plain else csv.QUOTE_NONNUMERIC
    # Excel takes a file for UTF-8 only if it starts with the byte-order mark, which plain ASCII can do without.
    text = safe.rename(columns=_as_text).to_csv(index=False, quoting=quoting, lineterminator="\r\n")
    with replacing(path) as draft:
        draft.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def to_json(value: Any) -> str:
    """JSON text, with NumPy values as plain numbers and lists, and anything else that JSON lacks as its text."""

    def plain(item: Any) -> Any:
        return dict(item) if isinstance(item, Mapping) else item.tolist() if hasattr(item, "tolist") else str(item)

    return json.dumps(value, default=plain)


def write_json(content: Any, path: str | PathLike[str]) -> None:
    """Write strict JSON: a number that is not finite becomes null."""
    strict = json.loads(to_json(content), parse_constant=lambda _: None)
    with replacing(path) as draft:
        draft.write_text(json.dumps(strict, indent=2) + "\n")


def restore_text(cell: Any) -> Any:
    """Undo the marking of :func:`write_table` on one cell."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
