"""Delimited text, plain or gzipped, and Racelogic VBOX logs."""

import csv
import gzip
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.files import encoding_of
from jaxcal.data.readers.cells import AMBIGUOUS, DecimalMarks, parse_numbers, shown_marks, to_numbers
from jaxcal.data.readers.layout import HEAD_ROWS, TableLayout, find_layout
from jaxcal.data.readers.names import distinct
from jaxcal.data.readers.table import LIMITS, Hints, RawTable, check_limits
from jaxcal.data.readers.times import since_first
from jaxcal.errors import JaxcalError

_HEAD_BYTES = 2**22
_TAIL_BYTES = 2**16
# In order of preference: a comma or a space also occurs inside cells.
_SEPARATORS = ["\t", ";", "|", ",", " "]
# A comma within brackets, as in x(1,2), separates nothing. Nor does a space before a unit.
_HEADER_SEPARATORS = [r"\s*[;\t]\s*", r"\s*,(?![^(\[]*[)\]])\s*", r"\s\s+", r"\s+(?![(\[]|[^(\[]*[)\]])"]
_COMMENT = re.compile(r"^[#%] +")
_CUSTOMARY_MARKS = {",": ".", ";": ","}
_VBOX_SPEEDS = {"velocity kmh": "km/h", "velocity mph": "mph", "velocity knots": "knot"}


class _Head(NamedTuple):
    """The first lines of a text file."""

    lines: list[str]
    encoding: str
    n_lines: float  # of the whole file, estimated
    line_end: str | None  # pandas miscounts the rows that it skips if lone carriage returns are not declared


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """The one table of a text file."""
    head = _read_head(path, hints.encoding)
    separator = hints.separator or _separator(head.lines)
    rows = _split_lines(head.lines, separator)
    if not any("".join(row).strip() for row in rows):
        raise JaxcalError(f"{path} is empty. Export it again.")
    layout = find_layout(rows, hints.wanted)
    if header := _header_apart(head.lines, rows, layout.skip, separator):
        layout = find_layout([*header, *rows[layout.skip :]], hints.wanted)
    yield [_text_table(path, head, rows, layout, separator, hints.decimal)]


def vbox_tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """The one table of a VBOX log, with its HHMMSS clock turned into seconds after the first row."""
    head = _read_head(path, hints.encoding)
    rows = _split_lines(head.lines, " ")
    marks = [" ".join(row).lower() for row in rows]
    if "[column names]" not in marks or "[data]" not in marks:
        raise JaxcalError(f"{path} lacks the [column names] or [data] section of a VBOX log. Export it again.")
    skip = marks.index("[data]") + 1
    names = distinct([name for row in rows[marks.index("[column names]") + 1 : skip - 1] for name in row])
    folded = [name.lower() for name in names]
    if "time" not in folded:
        raise JaxcalError(f"{path} has no 'time' among its [column names]. Log that channel too.")
    time = folded.index("time")
    speed = next((unit for mark, unit in _VBOX_SPEEDS.items() if mark in marks), "")
    units = [{"time": "s", "velocity": speed}.get(name, "") for name in folded]
    table = _text_table(path, head, rows, TableLayout(names, units, skip), " ", hints.decimal)

    def load(positions: list[int]) -> pd.DataFrame:
        frame = table.load(positions)
        if time in positions:
            clock = to_numbers(frame[time], name="time", decimal=hints.decimal, source=str(path))
            frame[time] = since_first(clock // 10000 * 3600 + clock // 100 % 100 * 60 + clock % 100)
        return frame

    yield [table._replace(load=load, time=time)]


def _read_head(path: Path, encoding: str | None) -> _Head:
    """Decode the start of a file, and refuse one that unpacks to more than the limit."""
    with gzip.open(path) if _zipped(path) else path.open("rb") as stream:
        start = stream.read(_HEAD_BYTES)
        size = stream.seek(LIMITS["bytes"] + 1) if _zipped(path) else path.stat().st_size
    check_limits(path, bytes=size)
    encoding = encoding or encoding_of(start.rstrip(b"\0"))
    if encoding is None:
        raise JaxcalError(f"{path} is not text. Logs can be delimited text, .xlsx, .parquet, .mf4, .tdms or .mat.")
    text = start.decode(encoding, "replace")
    lines = list(islice(io.StringIO(text.rstrip("\0"), newline=None), HEAD_ROWS + 1))
    if size > len(start) or len(lines) > HEAD_ROWS:
        del lines[-1]  # it may be cut short
        if len(lines) < 2:
            raise JaxcalError(f"{path} has lines longer than the limit of 1 MB. Save it with one sample to a row.")
    n_lines = size / max(len(start), 1) * max(text.count("\n"), text.count("\r"))
    return _Head(lines, encoding, n_lines, None if "\n" in text else "\r")


def _separator(lines: list[str]) -> str:
    """The first separator that most rows of data hold. Sniffers are misled by padding, dates and decimal commas."""
    rows = [re.sub(r'"[^"]*"', "0", line).strip(" \n") for line in lines[-40:] if re.search(r"\d", line)] or lines[:1]
    rows = rows[len(rows) // 2 :]  # below the titles
    return next((mark for mark in _SEPARATORS if 2 * sum(mark in row for row in rows) > len(rows)), ",")


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each row. A header may stand behind a comment sign, as NumPy writes it."""
    bare = (_COMMENT.sub("", line.strip() if separator == " " else line) for line in lines)
    if separator == " ":
        bare = (line.replace("\t", " ") for line in bare)
    return list(csv.reader(bare, delimiter=separator, skipinitialspace=True))


def _header_apart(lines: list[str], rows: list[list[str]], skip: int, separator: str) -> list[list[str]] | None:
    """The cells of the lines above the data, if those need another separator, as with ``numpy.savetxt``."""
    above = [_COMMENT.sub("", line).strip() for line in lines[:skip]]
    last, width = next(filter(None, reversed(above)), ""), max(map(len, rows[skip:]), default=0)
    fits = len(last.split()) == width and not re.search(r"[,;]\s", last) if separator == " " else separator in last
    if not fits and '"' not in last:
        for pattern in _HEADER_SEPARATORS:
            if len(re.split(pattern, last)) == width > 1:
                return [re.split(pattern, line) for line in above]
    return None


def _text_table(
    path: Path, head: _Head, rows: list[list[str]], layout: TableLayout, separator: str, stated: str | None
) -> RawTable:
    """The table below a known layout."""
    body = rows[layout.skip :]
    width = max([len(layout.names), *map(len, body)])
    check_limits(path, rows=head.n_lines, columns=width)
    padded = any(f"{separator} " in line for line in head.lines)  # skipping spaces slows pandas by a quarter
    marks, unsettled = _decimal_marks(body[: 1 + 2000 // width], separator, stated)

    def load(positions: list[int]) -> pd.DataFrame:
        # Every column is parsed, because pandas does not notice a row with too many cells if it is asked for a few.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path.absolute(),
                sep=r"\s+" if separator == " " else separator,
                decimal=marks.stated or marks.usual or ".",
                dtype=dict.fromkeys(unsettled, str),
                lineterminator=head.line_end,
                header=None,
                names=range(width),
                skiprows=layout.skip,
                skipinitialspace=padded,
                skip_blank_lines=False,
                index_col=False,
                encoding=head.encoding,
                encoding_errors="replace",
                compression="gzip" if _zipped(path) else None,
            )
        frame.index += layout.skip + 1
        if _ends_mid_row(path, head.encoding, separator, marks, frame):
            frame = frame.iloc[:-1]
        if frame[0].hasnans:
            frame = frame.dropna(how="all")
        if width > len(layout.names) and (extra := frame.iloc[:, len(layout.names) :].notna().any(axis=1)).any():
            raise JaxcalError(
                f"{path}: row {extra.idxmax()} has more cells than the {len(layout.names)} names in the header. "
                f"Correct it or, if {separator!r} does not separate the cells, give separator=."
            )
        _check_quotes(path, frame, separator, head.line_end or "\n")
        return frame[positions].copy(deep=2 * len(positions) < width)  # a view would keep every column in memory

    _check_aligned(path, body, layout, separator)
    return RawTable(layout.names, layout.units, load, marks=marks)


def _decimal_marks(rows: list[list[str]], separator: str, stated: str | None) -> tuple[DecimalMarks, set[int]]:
    """What the first rows show of the decimal mark, and the columns that pandas must not take for fractions."""
    cells = {(at, cell) for row in rows for at, cell in enumerate(row) if "," in cell or "." in cell}
    signs = {(at, match[1]) for at, cell in cells if (match := AMBIGUOUS.fullmatch(cell))}
    customary = _CUSTOMARY_MARKS.get(separator)
    shown = shown_marks([cell for _, cell in cells]) or {sign for _, sign in signs if sign == customary}
    in_doubt = not stated and (len(shown) > 1 or (not shown and customary == ","))
    marks = DecimalMarks(stated, shown.pop() if len(shown) == 1 else None, customary)
    return marks, {at for at, _ in signs if in_doubt}


def _check_aligned(path: Path, body: list[list[str]], layout: TableLayout, separator: str) -> None:
    """Refuse a table that is lined up by white space if a blank cell or a name of two words shifts its columns."""
    named = "\t".join(layout.names).strip().split("\t")
    if separator == "\t" and "" in named and 0 < max(map(len, body), default=0) < len(named):
        raise JaxcalError(f"{path} has more tabs between its names than between its values. Give separator=' '.")
    for number, row in enumerate(body if separator == " " else [], layout.skip + 1):
        if 0 < len(row) < len(layout.names):
            raise JaxcalError(
                f"{path}: row {number} has {len(row)} cells for {len(layout.names)} names. Where spaces separate "
                "the cells, write a missing value as NaN and put names of several words in quotes."
            )


def _check_quotes(path: Path, frame: pd.DataFrame, separator: str, line_end: str) -> None:
    """Refuse a stray quotation mark, which would take the rows up to the next one into its cell."""
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        for row, cell in column[column.astype(str).str.contains(line_end, regex=False, na=False)].items():
            if cell.count(separator) >= frame.shape[1] - 1 and re.search(r"[\r\n].*\d", cell):
                raise JaxcalError(f"{path}: a quotation mark in row {row} is not closed in that row. Delete it.")


def _ends_mid_row(path: Path, encoding: str, separator: str, marks: DecimalMarks, frame: pd.DataFrame) -> bool:
    """Whether a logger was cut off in the last row. Refuses a file in which that may be so."""
    if _zipped(path):
        return False
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - _TAIL_BYTES) // 2 * 2)
        tail = stream.read().decode(encoding, "replace")
    if tail.endswith("\0"):  # a loss of power leaves zero bytes
        return True
    rows = _split_lines(tail.splitlines()[1:][-31:], separator)[-len(frame) :]
    if not re.match(r"[\d.,+eE-]", tail[-1]) or tail[-1] == separator or len(rows) < 3:
        return False
    if len(rows[-1]) < min(map(len, rows[:-1])):
        return True
    *above, last = (row[-1] if row else "" for row in rows)
    if len(above) < 3 or len(last) >= min(map(len, above)):
        return False
    # A last number that is shorter than those above is suspect if they have a fixed format, or if it lies far off.
    decimals = [len(re.sub(r"^[^.,]*", "", cell)) for cell in above]
    fixed = len(above) == 30 and min(decimals) == max(decimals) > len(re.sub(r"^[^.,]*", "", last))
    changes = np.abs(np.diff(parse_numbers(pd.Series([*above, last]), marks.stated or marks.usual or ".")[0]))
    if fixed or changes[-1] > 3 * changes[:-1].max():
        raise JaxcalError(
            f"{path} ends in row {frame.index[-1]} with {last!r} and no line break, so that number may be cut short. "
            "Delete the row or, if it is whole, add a line break after it."
        )
    return False


def _zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
