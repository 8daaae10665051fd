"""A long table, which holds one record for each value of a column."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.experiment import Experiment
from jaxcal.data.files import restore_text
from jaxcal.data.readers.cells import BLANKS, is_text, parse_numbers, to_numbers
from jaxcal.data.readers.formats import open_tables
from jaxcal.data.readers.log import read_series
from jaxcal.data.readers.names import Columns, by_name, find_column, find_time
from jaxcal.data.readers.table import Excerpt, Hints, RawTable
from jaxcal.errors import JaxcalError


class Group(NamedTuple):
    """The rows that have one value of ``by``."""

    name: str
    rows: Excerpt
    conditions: dict[str, Any]
    channels: dict[str, str] | None  # those that were asked for, and have a sample in these rows


def read_experiments(path: str | PathLike[str], by: str, conditions: Columns = (), **options: Any) -> list[Experiment]:
    """Read a long table as one experiment for each value of a column, in the order of the file.

    Args:
        path: The file, in any format that :func:`read_series` takes.
        by: The column that says which record a row belongs to. Its value is the experiment's name and ``specimen``.
        conditions: Columns with one value for each record, which the simulator gets: a list, or ``{name: column}``.
        **options: Those of :func:`read_series`, which apply to each record as if it were a file of its own. By
            default the channels are the columns of numbers that change within a record.
    """
    experiments = []
    for one in groups_in(path, by, conditions, options):
        options["channels"] = one.channels
        series = read_series(one.rows, **options)
        experiments.append(Experiment(series, one.conditions, name=one.name, specimen=one.name))
    return experiments


def groups_in(path: str | PathLike[str], by: str, conditions: Columns, options: Mapping[str, Any]) -> list[Group]:
    """Split a table. ``options`` are those of :func:`read_series`."""
    if not isinstance(path, str | PathLike):
        raise JaxcalError(f"Give the path of a table, not a {type(path).__name__}.")
    source, time, conditions = str(path), options.get("time"), by_name(conditions or ())
    channels = None if options.get("channels") is None else by_name(options["channels"])
    wanted = (by, *conditions.values(), *(channels or {}).values(), *([] if time is None else [time]))
    if not all(isinstance(name, str) for name in wanted):
        raise JaxcalError("Give by as the name of one column, such as by='Subject', and the other columns by name too.")
    hints = Hints(wanted, options.get("separator"), options.get("decimal"), options.get("encoding"), time)
    with open_tables(Path(path).expanduser(), hints, options.get("group")) as tables:
        table, key = find_column(by, tables, source)
        frame = table.load([at for at, name in enumerate(table.names) if name])
    labels = _labels(frame[key])
    settings = {name: find_column(column, [table], source)[1] for name, column in conditions.items()}
    measured = {name: find_column(column, [table], source)[1] for name, column in (channels or {}).items()}
    numbers = {at: parse_numbers(frame[at], table.marks.of(frame[at]))[0] for at in frame if at != key}
    has_values = np.isfinite([*numbers.values()]).any(axis=0)
    labels = labels.where(labels.isin(labels[has_values]))  # a footer is no record
    if (stray := labels.isna() & has_values).any():
        raise JaxcalError(f"{source}: row {stray.idxmax()} has values but no {table.names[key]!r}. Fill it in.")
    if labels.isna().all():
        raise JaxcalError(f"{source} has column names but no rows of data. Export it again.")

    values = pd.DataFrame({name: _values(frame[at], table, at, source) for name, at in settings.items()}, frame.index)
    unnamed = {key, *settings.values()}
    if channels is None:  # a column such as a person's weight describes a record, and is no series
        clock = None if options.get("time_step") else find_time(time, table, source)
        changes = frame.groupby(labels).nunique().max() > 1
        unnamed |= {at for at in numbers if at != clock and changes.any() and not changes[at]}
    names = ["" if at in unnamed - {*measured.values()} else name for at, name in enumerate(table.names)]

    groups = []
    for label, rows in frame.groupby(labels, sort=False):
        place, own = f"{source}, {table.names[key]} {label}", values.loc[rows.index]
        blank = {at for at in numbers if _cells(rows[at]).isna().all() and at not in unnamed}
        kept = channels and {name: channels[name] for name, at in measured.items() if at not in blank}
        shown = ["" if at in blank and channels is None else name for at, name in enumerate(names)]
        part = table._replace(names=shown, load=rows.__getitem__)
        found = {name: _one_value(own[name], place) for name in own}
        groups.append(Group(str(label), Excerpt(place, part), found, kept or channels))
    return groups


def _cells(column: pd.Series) -> pd.Series:
    """A column's cells without padding, and with NaN for every blank."""
    if column.dtype.kind != "O":
        return column
    text = column.map(restore_text).astype("string").str.strip()
    return text.mask(text.str.lower().isin(BLANKS - {"none"}))  # "none" may name a treatment


def _labels(column: pd.Series) -> pd.Series:
    """Each row's record. Whole numbers lose the fraction that a blank row or a spreadsheet gives them."""
    cells = _cells(column)
    if cells.dtype.kind == "f":
        return cells.map("{:.15g}".format, na_action="ignore")
    return cells.map(str, na_action="ignore")


def _values(column: pd.Series, table: RawTable, at: int, source: str) -> Any:
    if column.dtype.kind in "mM" or is_text(column, decimal := table.marks.of(column)):
        return _cells(column).map(str, na_action="ignore")
    return to_numbers(column, name=table.names[at], decimal=decimal, source=source)


def _one_value(column: pd.Series, place: str) -> Any:
    """The value of a condition, which may be written in every row of its record or in only one."""
    distinct = column.dropna().drop_duplicates()
    if distinct.empty:
        raise JaxcalError(f"{place}: the condition {column.name!r} is blank. Fill it in.")
    first, *others = distinct.tolist()
    if others:
        raise JaxcalError(
            f"{place}: the condition {column.name!r} changes from {first!r} to {others[0]!r} in row "
            f"{distinct.index[1]}. Correct that row, or split the table by a column that tells these tests apart."
        )
    return first
