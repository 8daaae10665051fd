"""Delimited text, plain or gzipped."""

import csv
import gzip
import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

import pandas as pd

from jaxcal.data.files import encoding_of
from jaxcal.data.readers.cells import decimal_mark
from jaxcal.data.readers.layout import HEAD_ROWS, Layout, find_layout
from jaxcal.data.readers.table import LIMITS, Hints, Table, check_limits
from jaxcal.errors import JaxcalError

_HEAD_BYTES = 2**22
_PADDING = bytes(4)
# In order of preference: a comma or a space also occurs inside cells.
_SEPARATORS = ["\t", ";", "|", ",", " "]


class Head(NamedTuple):
    """The first lines of a text file."""

    lines: list[str]
    encoding: str
    n_lines: float  # of the whole file, estimated
    line_end: str | None  # pandas miscounts the rows that it skips if lone carriage returns are not declared


def tables(path: Path, hints: Hints) -> Iterator[list[Table]]:
    """The one table of a text file."""
    head = read_head(path, hints.encoding)
    separator = hints.separator or _separator(head.lines)
    rows = split_lines(head.lines, separator)
    if not any("".join(row).strip() for row in rows):
        raise JaxcalError(f"{path} is empty. Export it again.")
    yield [text_table(path, head, rows, find_layout(rows, hints.wanted), separator, hints.decimal)]


def read_head(path: Path, encoding: str | None) -> Head:
    """Decode the start of a file, and refuse one that unpacks to more than the limit."""
    with gzip.open(path) if _zipped(path) else path.open("rb") as stream:
        start = _without_padding(stream.read(_HEAD_BYTES))
        size = stream.seek(LIMITS["bytes"] + 1) if _zipped(path) else path.stat().st_size
    check_limits(path, bytes=size)
    encoding = encoding or encoding_of(start)
    if encoding is None:
        raise JaxcalError(f"{path} is not text. Logs can be delimited text, .xlsx, .parquet, .mf4, .mat or .vbo.")
    text = start.decode(encoding, "replace")
    lines = list(islice(io.StringIO(text, newline=None), HEAD_ROWS + 1))
    if size > len(start) or len(lines) > HEAD_ROWS:
        del lines[-1]  # it may be cut short
        if len(lines) < 2:
            raise JaxcalError(f"{path} has lines longer than the limit of 1 MB. Save it with one sample to a row.")
    n_lines = size / max(len(start), 1) * max(text.count("\n"), text.count("\r"))
    return Head(lines, encoding, n_lines, None if "\n" in text else "\r")


def split_lines(lines: list[str], separator: str) -> list[list[str]]:
    """The cells of each row. A header may stand behind a comment sign, as NumPy writes it."""
    bare = (re.sub(r"^[#%] +", "", line.strip() if separator == " " else line) for line in lines)
    if separator == " ":
        bare = (line.replace("\t", " ") for line in bare)
    return list(csv.reader(bare, delimiter=separator, skipinitialspace=True))


def text_table(
    path: Path, head: Head, rows: list[list[str]], layout: Layout, separator: str, decimal: str | None
) -> Table:
    """The table below a known layout."""
    body = rows[layout.skip :]
    width = max([len(layout.names), *map(len, body)])
    check_limits(path, rows=head.n_lines, columns=width)
    padded = any(f"{separator} " in line for line in head.lines)  # skipping spaces slows pandas by a quarter
    sample = [cell for row in body[: 1 + 2000 // width] for cell in row if "," in cell or "." in cell]
    decimal = decimal or decimal_mark(sample)
    # Semicolons go with decimal commas, so among them 1,250 is a fraction and 1.250 needs other cells to settle it.
    if decimal is None and separator == ";" and any(re.fullmatch(r"[+-]?\d+,\d+", cell) for cell in sample):
        decimal = ","
    unsettled = decimal is None and separator == ";" and any(re.fullmatch(r"[+-]?[\d.]+", cell) for cell in sample)

    def load(positions: list[int]) -> pd.DataFrame:
        # Every column is parsed, because pandas does not notice a row with too many cells if it is asked for a few.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO(_without_padding(path.read_bytes())) if _ending(path) == _PADDING else path.absolute(),
                sep=r"\s+" if separator == " " else separator,
                decimal="," if decimal == "," != separator else ".",
                dtype=str if unsettled else None,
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
        if frame[0].hasnans:
            frame = frame.dropna(how="all")
        if width > len(layout.names) and (extra := frame.iloc[:, len(layout.names) :].notna().any(axis=1)).any():
            raise JaxcalError(
                f"{path}: row {extra.idxmax()} has more cells than the {len(layout.names)} names in the header. "
                f"Correct it or, if {separator!r} does not separate the cells, give separator=."
            )
        if _stops_mid_row(path, frame[len(layout.names) - 1]):
            frame = frame.iloc[:-1]
        return frame[positions].copy(deep=2 * len(positions) < width)  # a view would keep every column in memory

    _check_aligned(path, body, layout, separator)
    return Table(layout.names, layout.units, load, decimal=decimal)


def _separator(lines: list[str]) -> str:
    """Sniff typical rows of data: titles, short rows, quoted text and padding would only mislead."""
    rows = [line for line in lines[-200:] if re.search(r"\d", line)] or lines[:1]
    later = [re.sub(" +", " ", re.sub(r"\"[^\"]*\"|['\"]", "q", line)).strip(" \n") for line in rows[-12:]]
    later = later[len(later) // 2 :]
    widths = [len(re.split("[\t;|, ]", line)) for line in later]
    typical = [line for line, width in zip(later, widths, strict=True) if width == min(multimode(widths))]
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    try:
        return sniffer.sniff("\n".join(typical), "".join(_SEPARATORS)).delimiter
    except csv.Error:  # a single column
        return ","


def _check_aligned(path: Path, body: list[list[str]], layout: Layout, separator: str) -> None:
    """Where white space lines the columns up, a blank cell or a name of two words would shift them."""
    named = "\t".join(layout.names).strip().split("\t")
    if separator == "\t" and "" in named and 0 < max(map(len, body), default=0) < len(named):
        raise JaxcalError(f"{path} has more tabs between its names than between its values. Give separator=' '.")
    for number, row in enumerate(body if separator == " " else [], layout.skip + 1):
        if 0 < len(row) < len(layout.names):
            raise JaxcalError(
                f"{path}: row {number} has {len(row)} cells for {len(layout.names)} names. Where spaces separate "
                "the cells, write a missing value as NaN and put names of several words in quotes."
            )


def _stops_mid_row(path: Path, last_column: pd.Series) -> bool:
    """Whether a logger was cut off in the last row, whose last number may then lack digits."""
    if len(last_column) < 3 or pd.notna(last_column.iloc[-1]) or last_column.iloc[:-1].hasnans:
        return False
    return bool(re.search(rb"[\d.+eE-]\0?\Z", _ending(path)))


def _ending(path: Path) -> bytes:
    """The last few bytes of a file that is not zipped."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - len(_PADDING)))
        return b"" if _zipped(path) else stream.read()


def _without_padding(content: bytes) -> bytes:
    """The whole rows before the zero bytes that a loss of power leaves at the end of a file."""
    return content[: content.rfind(b"\n") + 1] if content.endswith(_PADDING) else content


def _zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
