"""Files in general: finding them, their encoding, and writing them whole in forms that other programs read."""

import csv
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any

from jaxcal.errors import JaxcalError

if TYPE_CHECKING:
    import pandas as pd

PathName = str | PathLike[str]

# A log has too few letters to tell one legacy code page from another, so the others are asked for by name.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
# Apostrophes already in front are counted in, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


def files_in(path: Path) -> list[Path]:
    """A folder's files by name, without hidden ones and editors' locks. Any other path stands for itself."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith((".", "~")))


def encoding_of(content: bytes) -> str | None:
    """The encoding of a text, or None if the bytes are not text."""
    import chardet  # workers seldom need it

    return chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=2**16)["encoding"]


@contextmanager
def replacing(path: PathName) -> Iterator[Path]:
    """Write a file atomically: yield a draft's path, which replaces ``path`` on success. Missing folders are made."""
    try:
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        # Not in a temporary folder: on Windows the file would keep that folder's private permissions.
        draft = target.with_name(f".draft-{token_hex(8)}{target.suffix}")
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise JaxcalError(
            f"Cannot write {path}: {error.strerror}. Give the name of a file that can be written."
        ) from error


def write_table(frame: "pd.DataFrame", path: PathName) -> None:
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


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file. It is empty if the file is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def write_json(content: Any, path: PathName) -> None:
    """Write strict JSON: a number that is not finite becomes null."""
    strict = json.loads(to_json(content), parse_constant=lambda _: None)
    with replacing(path) as draft:
        draft.write_text(json.dumps(strict, indent=2) + "\n")


def restore_text(cell: Any) -> Any:
    """Undo the marking of :func:`write_table` on one cell."""
    return cell[1:] if isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
