"""Numbers that a file holds as text."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError

BLANKS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"}
BLANKS |= {"-nan(ind)", "1.#qnan", "-1.#ind"}  # NaN as Microsoft's C library prints it

_DECISIVE = 100  # cells by which one mark must lead before the rest go unread
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "\u2019": "'"})
_NUMBER = {
    mark: re.compile(rf"[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[ '{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eEdD][+-]?\d+)?")
    for mark, other in (".,", ",.")
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which more of the cells are numbers, or None if they read as well under either."""
    lead = 0
    for cell in map(_tidy, cells):
        lead += bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell))
        if abs(lead) == _DECISIVE:
            break
    return None if lead == 0 else "." if lead > 0 else ","


def to_numbers(column: pd.Series, *, name: str, decimal: str | None, source: str) -> np.ndarray:
    """A column in float64, with NaN for blanks. Any other text is refused, with its row."""
    values, unread = parse_numbers(column, decimal)
    if len(unread):
        row, cell = unread.index[0], str(unread.iloc[0])[:60]
        if decimal is None and all(pattern.fullmatch(cell) for pattern in _NUMBER.values()):
            raise JaxcalError(
                f"{source}: {cell!r} in row {row} of {name!r} may have a decimal mark or a thousands separator. "
                "Give decimal=',' or decimal='.'."
            )
        raise JaxcalError(
            f"{source}: {cell!r} in row {row} of {name!r} is not a number. Correct that cell, or leave it blank."
        )
    return values


def parse_numbers(column: pd.Series, decimal: str | None) -> tuple[np.ndarray, pd.Series]:
    """A column in float64, and the cells that became NaN because they are neither numbers nor blank."""
    if column.dtype.kind in "biuf":
        return np.require(np.asarray(column.astype(np.float64).array), requirements="W"), column.iloc[:0]
    cells = column.to_numpy(object, na_value=np.nan)
    texts = {cell for cell in cells if isinstance(cell, str)}
    mark = decimal or decimal_mark(texts)
    read = {text: _number(_tidy(text), mark) for text in texts}
    numbers = [
        read[cell] if isinstance(cell, str) else cell if np.can_cast(type(cell), float) else None for cell in cells
    ]
    return np.array(numbers, np.float64), column[np.array([number is None for number in numbers], bool)]


def _number(text: str, mark: str | None) -> float | None:
    if text.lower() in BLANKS:
        return np.nan
    if not _NUMBER[mark or "."].fullmatch(text) or (mark is None and re.search("[.,]", text)):
        return None
    try:
        return float(re.sub(rf"[^\d{mark or '.'}eEdD+-]", "", text).lower().replace(",", ".").replace("d", "e"))
    except ValueError:
        return None


def _tidy(text: str) -> str:
    return " ".join(text.translate(_TYPOGRAPHY).split())
