"""Numbers that a file holds as text."""

import re
from collections.abc import Collection
from numbers import Number
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError

BLANKS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "nat"}
BLANKS |= {"-nan(ind)", "1.#qnan", "-1.#ind"}  # NaN as Microsoft's C library prints it

AMBIGUOUS = re.compile(r"\s*[-+−–]?[1-9]\d?\d?([.,])\d{3}\s*")
"""A number such as 1,250, whose mark may start a fraction or separate the thousands."""

_OTHER = {".": ",", ",": "."}
_TYPOGRAPHY = str.maketrans("−–\u2019\xa0\u2009\u202f_", "--'   ?")  # float() would skip an underscore
_THOUSANDS = {
    mark: re.compile(rf"[+-]?[1-9]\d?\d?([ '{other}])\d{{3}}(?:\1\d{{3}})*(?=[{mark}]|$)")
    for mark, other in _OTHER.items()
}
# Fortran writes 1.5D+03, and 1.5-101 where the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dq]|(?<=\d)(?=[+-][123]\d\d$)")
_ADORNED = re.compile(r"[^\w#]*\d+(?:[.,]\d+)*\W*|\W?\d+(?:[.,]\d+)? \D{1,4}")  # (0.5), 12%, 3-, 12.5 V


class DecimalMarks(NamedTuple):
    """What is known of the decimal mark of a table's numbers."""

    stated: str | None = None  # by the user
    usual: str | None = None  # the one that the first rows prove, if they prove only one
    customary: str | None = None  # the one that goes with the file's separator

    def of(self, column: pd.Series) -> str | None:
        """The mark that settles a column's ambiguous numbers, or None if it has none or nothing settles them.

        A wrong guess is off by a factor of a thousand. So 1,250 is not a thousand just because other cells have
        points: its own column must look like one whose thousands are separated.
        """
        if self.stated or column.dtype.kind != "O":
            return self.stated
        texts = {cell for cell in column.to_numpy(object) if isinstance(cell, str)}
        signs = {match[1] for match in map(AMBIGUOUS.fullmatch, texts) if match}
        if not signs:
            return None
        clear = [text for text in texts if not AMBIGUOUS.fullmatch(text)]
        shown = shown_marks(clear)
        if len(shown) > 1 or (mark := next(iter(shown), self.usual)) is None:
            return None
        if signs == {mark} or any(_OTHER[mark] in text and _number(text, mark) is not None for text in clear):
            return mark
        numbers = [number for text in clear if (number := _number(text, mark)) and np.isfinite(number)]
        if mark in signs or not all(number.is_integer() for number in numbers):
            return None
        # Whole numbers that rise to a thousand, or nothing but thousands in a file that is laid out to match.
        return mark if (100 <= max(map(abs, numbers)) < 1000 if numbers else mark == self.customary) else None


def shown_marks(cells: Collection[str]) -> set[str]:
    """The decimal marks that these cells prove, because some cell is a number only with that mark."""
    shown = set()
    for mark, other in _OTHER.items():
        candidates = (cell for cell in cells if mark in cell or cell.count(other) > 1)
        if any(_number(cell, mark) is not None and _number(cell, other) is None for cell in candidates):
            shown.add(mark)
    return shown


def is_text(column: pd.Series, decimal: str | None) -> bool:
    """Whether a column is mostly words or stamps, and not numbers, however badly they are written."""
    sample = column.iloc[:0] if column.dtype.kind in "biuf" else column.dropna().iloc[:200]
    unread = parse_numbers(sample, decimal)[1].astype(str).str[:60]
    adorned = unread.str.fullmatch(_ADORNED) & (unread.str.count(r"\.") < 2) & (unread.nunique() > 1)
    return 2 * (~adorned & ~unread.str.fullmatch(AMBIGUOUS)).sum() > len(sample)


def to_numbers(
    column: pd.Series, *, name: str, decimal: str | None, source: str, remedy: str = "Correct that cell."
) -> np.ndarray:
    """A column in float64, with NaN for blanks. Any other text is refused, with its row."""
    values, unread = parse_numbers(column, decimal)
    if len(unread):
        row, cell = unread.index[0], str(unread.iloc[0])[:60]
        if decimal is None and AMBIGUOUS.fullmatch(cell):
            raise JaxcalError(
                f"{source}: {cell!r} in row {row} of {name!r} may have a decimal mark or a thousands separator. "
                "Correct that cell, or give decimal=',' or decimal='.'."
            )
        raise JaxcalError(f"{source}: {cell!r} in row {row} of {name!r} is not a number. {remedy}".strip())
    return values


def parse_numbers(column: pd.Series, decimal: str | None) -> tuple[np.ndarray, pd.Series]:
    """A column in float64, and the cells that became NaN because they are neither numbers nor blank.

    Without ``decimal``, each cell is read by its own mark, and an ambiguous one is left unread.
    """
    if column.dtype.kind in "biuf":
        return np.require(np.asarray(column.astype(np.float64).array), requirements="W"), column.iloc[:0]
    if column.dtype.kind in "cmM":
        return np.full(len(column), np.nan), column.dropna()
    cells = column.to_numpy(object, na_value=np.nan)
    texts = {cell for cell in cells if isinstance(cell, str)}
    read = {text: _number(text, decimal) for text in texts}
    numbers = [
        read[cell] if isinstance(cell, str) else cell if isinstance(cell, Number | np.bool) else None for cell in cells
    ]
    return np.array(numbers, np.float64), column[np.array([number is None for number in numbers], bool)]


def _number(text: str, mark: str | None) -> float | None:
    if mark is None:
        if AMBIGUOUS.fullmatch(text):
            return None
        return _number(text, ",") if (number := _number(text, ".")) is None else number
    text = text.translate(_TYPOGRAPHY).strip().lower()
    if text in BLANKS:
        return np.nan
    if grouped := _THOUSANDS[mark].match(text):
        text = re.sub("[ '.,]", "", grouped[0]) + text[grouped.end() :]
    text = text.translate(str.maketrans(",.", ".,")) if mark == "," else text
    try:
        return float(_FORTRAN_EXPONENT.sub("e", text) if "." in text or "d" in text else text)
    except ValueError:
        return None
