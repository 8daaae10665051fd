"""Where the names, the units and the data stand in a grid of cells that people laid out."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxcal.data.axis import split_unit
from jaxcal.data.files import restore_text
from jaxcal.data.readers.cells import BLANKS
from jaxcal.data.readers.names import TIME_NAMES, distinct, stem

HEAD_ROWS = 2000
"""The names must stand within this many rows of the top."""

# A number, a date or a clock time, in any punctuation.
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/'TZ+-]*(?:[eEdD][+-]?\d+)?\)?(?:[AP]M|UTC)?|[+-]?[Ii]nf")


class TableLayout(NamedTuple):
    """The names and units of the columns, and how many rows stand above the data."""

    names: list[str]
    units: list[str]
    skip: int


def find_layout(head: Sequence[Sequence[str]], wanted: Sequence[str]) -> TableLayout:
    """Tell titles, names and units from data, in the first rows of a grid.

    The last rows show which columns hold values. The names are the row with most of the ``wanted`` names, or else
    the fullest row of words above the data. Rows of words just below the names are units and descriptions.
    """
    rows = {number: list(map(str.strip, row)) for number, row in enumerate(head) if "".join(row).strip()}
    numbers = list(rows)

    def values(number: int) -> set[int]:
        return {position for position, cell in enumerate(rows[number]) if _VALUE.fullmatch(cell)}

    typical = max(reversed(numbers[-min(20, max(3, len(numbers) // 2)) :]), key=lambda number: len(values(number)))
    numeric = values(typical)
    if not numeric:
        return _named(rows[numbers[0]], [], numbers[0] + 1)

    def has_words(number: int) -> bool:
        row = rows[number]
        return any(row[position].lower() not in BLANKS for position in numeric - values(number) if position < len(row))

    def is_data(number: int) -> bool:
        return 2 * len(values(number) & numeric) > len(numeric) and not has_words(number)

    first_data = next(filter(is_data, numbers))
    stems = {stem(name) for name in wanted} | set(TIME_NAMES)
    hits = {
        number: len(stems.intersection(map(stem, rows[number]))) if len(rows[number]) > max(numeric) else 0
        for number in numbers
        if number < min(typical, first_data + 100) and has_words(number)  # details above the names can look like data
    }
    above = [number for number, count in hits.items() if number < first_data or count]
    if not above:
        width = max(map(len, rows.values()))
        return _named([f"column{position + 1}" for position in range(width)], [], numbers[0])

    header = max(above, key=lambda number: (hits[number], min(len(set(rows[number]) - {""}), len(rows[typical]))))
    labels = []
    for number in numbers[numbers.index(header) + 1 :]:
        cells = [rows[number][position] for position in values(number)]
        if set(cells) - {"1"} or 2 * len(cells) >= len(numeric) or not has_words(number):  # 1 is the unit of a ratio
            break
        labels.append(number)
    units = min((rows[number] for number in labels), key=lambda row: (-len(row), len("".join(row))), default=[])
    return _named(rows[header], units, max([header, *labels]) + 1)


def _named(names: list[str], units: list[str], skip: int) -> TableLayout:
    names = [restore_text(name) for name in names]
    units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", unit) for unit in units] + [""] * len(names)
    return TableLayout(
        distinct(names), [unit or split_unit(name)[1] for name, unit in zip(names, units, strict=False)], skip
    )
