"""Finding the column that a user means."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from unicodedata import normalize

from jaxcal.data.axis import split_unit
from jaxcal.data.readers.table import RawTable
from jaxcal.errors import JaxcalError, suggest

TIME_NAMES = ("time", "timestamp", "timestamps", "datetime", "t", "times", "tout", "zeit", "temps", "date", "datum")


Columns = Iterable[str] | Mapping[str, str]
"""Columns that keep their names, or ``{name to give it: column}``."""


def by_name(columns: Columns) -> dict[str, str]:
    """Each column that the user asked for, by the name that it gets."""
    if isinstance(columns, Mapping):
        return dict(columns)
    return {name: name for name in ([columns] if isinstance(columns, str) else columns)}


def stem(name: str) -> str:
    """A name without its unit, its number among namesakes, its letter case or its punctuation."""
    return _letters(split_unit(re.sub(r"#\d+$", "", name))[0])


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with ``#1``, ``#2``, ... after those that occur more than once."""
    totals, seen = Counter(names), Counter[str]()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(f"{name}#{seen[name]}" if name and totals[name] > 1 else name)
    return unique


def full_name(table: RawTable, position: int) -> str:
    """The name of a column with that of its group."""
    return f"{table.group}/{table.names[position]}" if table.group else table.names[position]


def find_column(name: str, tables: Sequence[RawTable], source: str) -> tuple[RawTable, int]:
    """The one table that has this column, and its position there."""
    found = closest(name, tables)
    if not found:
        known = [known for table in tables for known in table.names if known]
        garbled = any(re.search(r"[\xc0-\xff\ufffd]{2}", known) for known in known)
        hint = " If these names look garbled, give the file's encoding, such as encoding='cp1251'." * garbled
        raise JaxcalError(f"{source} has no column {name!r}. {suggest(name, known)}{hint}")
    if len(found) > 1:
        choices = ", ".join(repr(full_name(*column)) for column in found[:10])
        raise JaxcalError(f"{source}: {name!r} could mean {len(found)} columns. Ask for one of {choices}.")
    return found[0]


def find_time(name: str | None, table: RawTable, source: str) -> int:
    """The position of a table's times: the column ``name``, the format's own, or one with a usual name."""
    if name is not None and (table.time is None or stem(name) not in TIME_NAMES):
        return find_column(name, [table], source)[1]
    if (position := usual_time(table, source)) is None:
        raise JaxcalError(
            f"{source}: no column is called time. Name it with time=, or give time_step= for a log without one. "
            f"{suggest('time', filter(None, table.names))}"
        )
    return position


def usual_time(table: RawTable, source: str) -> int | None:
    """The position of the times, if the format or a usual name shows it."""
    if table.time is not None:
        return table.time
    for usual in TIME_NAMES:
        found = closest(usual, [table])
        # A lone capital T is as often a temperature.
        if found and not (usual == "t" and table.names[found[0][1]].startswith("T")):
            return find_column(usual, [table], source)[1]
    return None


def closest(name: str, tables: Sequence[RawTable]) -> list[tuple[RawTable, int]]:
    """The columns that match a name. Looser matches, such as in another letter case, count only as a fallback."""
    columns = [(table, at, known) for table in tables for at, known in enumerate(table.names) if known]
    folded, letters = _folded(name), _letters(name)
    matchers: list[Callable[[str, str], bool]] = [
        lambda _, known: known == name,
        lambda group, known: folded in map(_folded, (known, f"{group}/{known}", f"{group}.{known}")),
        lambda _, known: stem(known) == letters != "",
        lambda _, known: _folded(known).endswith("." + folded),  # a field of a MATLAB struct
    ]
    found = ([(table, at) for table, at, known in columns if matches(table.group, known)] for matches in matchers)
    return next(filter(None, found), [])


def _folded(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().split())


def _letters(name: str) -> str:
    return re.sub(r"[\s_#%]", "", _folded(name))
