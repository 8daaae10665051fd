"""Named curves from a folder, a long table or a wide table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcal.data.axis import Axis, axis_named, axis_of, on_axis
from jaxcal.data.files import PathName, files_in
from jaxcal.data.readers import read_series, read_table
from jaxcal.data.readers.times import to_times
from jaxcal.data.series import Series, as_series
from jaxcal.errors import JaxcalError, suggest

Curves = dict[str, Series | JaxcalError]
"""A curve that cannot be read is kept as its error, so that it does not stop the others."""


class CurveLayout(NamedTuple):
    """How files hold curves. With neither ``by`` nor ``wide``, a file is one curve."""

    time: str | None = None
    channels: Sequence[str] | None = None
    by: Sequence[str] = ()  #: the columns that name the curve of each row
    wide: bool = False  #: each column is a curve of one channel


def read_curves(paths: Sequence[PathName], layout: CurveLayout) -> Curves:
    """The curves in some files and folders, named by file, by column or by the values of ``layout.by``."""
    files = [file for path in paths for file in _files(Path(path))]
    namesakes = Counter(file.name for file in files)
    curves: Curves = {}
    for file in files:
        prefix = file.name if namesakes[file.name] == 1 else str(file)
        try:
            for name, curve in _read(file, layout):
                curves[f"{prefix}: {name}" if name and len(files) > 1 else name or prefix] = curve
        except JaxcalError as error:
            curves[prefix] = error
    return curves


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise JaxcalError(f"There is no file or folder {path}. Check the path.")
    if not (files := files_in(path)):
        raise JaxcalError(f"The folder {path} holds no file. Put a log for each curve in it.")
    return files


def _read(file: Path, layout: CurveLayout) -> Iterator[tuple[str, Series | JaxcalError]]:
    if layout.by:
        yield from _read_long(file, layout)
        return
    try:
        series = read_series(file, layout.time, layout.channels)
    except JaxcalError as error:
        if layout.wide:
            raise JaxcalError(f"{error} If its rows belong to several curves, name the column with --by.") from None
        raise
    if layout.wide:
        for name in (name for name in series if name != "time"):
            yield name, on_axis({"time": series["time"], "value": series[name]}, axis_of(series))
    else:
        yield "", series


def _read_long(file: Path, layout: CurveLayout) -> Iterator[tuple[str, Series | JaxcalError]]:
    table = read_table(file)
    time = layout.time or next((name for name in table if name.lower() == "time"), "time")
    channels = layout.channels or [name for name in table.select_dtypes("number") if name not in (time, *layout.by)]
    for name in (time, *layout.by, *channels):
        if name not in table:
            raise JaxcalError(f"{file} has no column {name!r}. {suggest(name, table)}")
    times, in_seconds, *_ = to_times(table[time], name=time, decimal=None, time_format=None, source=str(file))
    axis = Axis(unit="s") if in_seconds else axis_named(time)
    for labels, rows in table.groupby(list(layout.by), sort=False, dropna=False):
        name = " ".join(map(str, labels))
        rows = rows.iloc[np.argsort(times[rows.index], kind="stable")]
        columns = {"time": times[rows.index], **{channel: rows[channel] for channel in channels}}
        try:
            yield name, as_series(columns, source=f"{file}, curve {name}", axis=axis, rows=rows.index.to_numpy() + 1)
        except JaxcalError as error:
            yield name, error
