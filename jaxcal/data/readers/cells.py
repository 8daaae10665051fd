"""Numbers that a file holds as text."""

import re
from collections.abc import Iterable
from numbers import Number

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError

BLANKS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"}
BLANKS |= {"-nan(ind)", "1.#qnan", "-1.#ind"}  # NaN as Microsoft's C library prints it

_DECISIVE = 100  # cells by which one mark must lead before the rest go unread
_TYPOGRAPHY = str.maketrans("−–\u2019\xa0\u2009\u202f_", "--'   ?")  # float() would skip an underscore
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d?\d?(?:[ '{other}]\d{{3}})+(?!\d)") for mark, other in (".,", ",.")}
# Fortran writes 1.5D+03, and 1.5-101 where the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dq]|(?<=\d)(?=[+-][123]\d\d$)")
_ADORNED = re.compile(r"[^\w#]*\d+(?:[.,]\d+)*\W*|\W?\d+(?:[.,]\d+)? \D{1,4}")  # (0.5), 12%, 3-, 12.5 V


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark under which more of the cells are numbers, or None if they read as well under either."""
    lead = 0
    for cell in cells:
        lead += (_number(cell, ".") is not None) - (_number(cell, ",") is not None)
        if abs(lead) == _DECISIVE:
            break
    return None if lead == 0 else "." if lead > 0 else ","


def is_text(column: pd.Series, decimal: str | None) -> bool:
    """Whether a column is mostly words or stamps, and not numbers, however badly they are written."""
    sample = column.iloc[:0] if column.dtype.kind in "biuf" else column.dropna().iloc[:200]
    unread = parse_numbers(sample, decimal or ".")[1].astype(str).str[:60]
    adorned = unread.str.fullmatch(_ADORNED) & (unread.str.count(r"\.") < 2) & (unread.nunique() > 1)
    return 2 * (~adorned).sum() > len(sample)


def to_numbers(column: pd.Series, *, name: str, decimal: str | None, source: str) -> np.ndarray:
    """A column in float64, with NaN for blanks. Any other text is refused, with its row."""
    values, unread = parse_numbers(column, decimal)
    if len(unread):
        row, cell = unread.index[0], str(unread.iloc[0])[:60]
        if decimal is None and None not in (_number(cell, "."), _number(cell, ",")):
            raise JaxcalError(
                f"{source}: {cell!r} in row {row} of {name!r} may have a decimal mark or a thousands separator. "
                "Give decimal=',' or decimal='.'."
            )
        raise JaxcalError(
            f"{source}: {cell!r} in row {row} of {name!r} is not a number. Correct that cell, or name it in missing=."
        )
    return values


def parse_numbers(column: pd.Series, decimal: str | None) -> tuple[np.ndarray, pd.Series]:
    """A column in float64, and the cells that became NaN because they are neither numbers nor blank."""
    if column.dtype.kind in "biuf":
        return np.require(np.asarray(column.astype(np.float64).array), requirements="W"), column.iloc[:0]
    if column.dtype.kind in "cmM":
        return np.full(len(column), np.nan), column.dropna()
    cells = column.to_numpy(object, na_value=np.nan)
    texts = {cell for cell in cells if isinstance(cell, str)}
    mark = decimal or decimal_mark(texts)
    read = {text: _number(text, mark) for text in texts}
    numbers = [
        read[cell] if isinstance(cell, str) else cell if isinstance(cell, Number | np.bool) else None for cell in cells
    ]
    return np.array(numbers, np.float64), column[np.array([number is None for number in numbers], bool)]


def _number(text: str, mark: str | None) -> float | None:
    text = text.translate(_TYPOGRAPHY).strip().lower()
    if text in BLANKS:
        return np.nan
    if mark is None and re.search("[.,]", text):
        return None
    if grouped := _THOUSANDS[mark or "."].match(text):
        text = re.sub("[ '.,]", "", grouped[0]) + text[grouped.end() :]
    text = text.translate(str.maketrans(",.", ".,")) if mark == "," else text
    try:
        return float(_FORTRAN_EXPONENT.sub("e", text) if "." in text or "d" in text else text)
    except ValueError:
        return None
