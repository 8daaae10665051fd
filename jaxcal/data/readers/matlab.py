"""MATLAB files, and the results that Dymola and OpenModelica save in that format."""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.table import Hints, RawTable, check_limits, table_of
from jaxcal.errors import JaxcalError, import_extra

_UNIT = re.compile(r"\[([^\[\]|:]*)[^\[]*\]$")  # Speed [m/s|km/h]


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """Each table or timetable, and a table for each length of vector.

    Vectors are named as in MATLAB: ``run.speed``, ``runs(2).speed``, ``data(:,3)``.
    """
    import scipy.io

    version = scipy.io.matlab.matfile_version(path)[0]
    with path.open("rb") as stream:  # the header says where the objects lie, if there are any
        has_objects = version == 1 and stream.read(124)[116:].strip(b"\0 ")
    if version == 2 or has_objects:  # SciPy reads neither version 7.3 nor objects
        with warnings.catch_warnings(action="ignore"):  # of display formats, and of classes that hold no series
            matio = import_extra("matio", "matlab")
            check_limits(path, rows=sum(np.prod(shape, dtype=float) for shape, _ in matio.whosmat(path).values()))
            variables = matio.load_from_mat(path, add_table_attrs=True)
    else:
        shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
        check_limits(path, rows=sum(np.prod(shape, dtype=float) for shape in shapes.values()))
        if {"Aclass", "dataInfo"} <= set(shapes):
            yield [_modelica_result(scipy.io.loadmat(path, chars_as_strings=False))]
            return
        variables = scipy.io.loadmat(path)

    found = []
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for variable in (name for name in variables if not name.startswith("__")):
        for name, value in _contents(variable, variables[variable], path):
            if isinstance(value, pd.DataFrame):
                found.append(_object_table(name, value))
            else:
                by_length[len(value)][name] = value
    if not (found or by_length):
        raise JaxcalError(f"{path} holds no numeric vector or table. Save the log as vectors, a struct or a table.")

    @cache
    def zones() -> dict[int, str]:
        with warnings.catch_warnings(action="ignore"):
            return dict(_time_zones(matio.load_from_mat(path, raw_data=True)))

    yield [_with_zones(table, zones) for table in (*found, *map(table_of, by_length.values()))]


def _contents(name: str, value: Any, path: Path) -> Iterator[tuple[str, np.ndarray | pd.DataFrame]]:
    if isinstance(value, pd.DataFrame) and not value.empty:
        yield name, value
    if not isinstance(value, np.ndarray | np.void):
        return
    if isinstance(value, np.void):
        for field in value.dtype.names or ():
            yield from _contents(f"{name}.{field}", value[field], path)
    elif value.dtype.kind in "OV":  # an array of cells or of structs
        for number, inner in enumerate(value.ravel("F"), 1):
            yield from _contents(name if value.size == 1 else f"{name}({number})", inner, path)
    elif value.dtype.kind in "biufmM" and value.size > 1:
        if (value := value.squeeze()).ndim == 1:
            yield name, value
        elif value.ndim == 2:  # time runs along the longer side
            check_limits(path, columns=min(value.shape))
            tall = value.shape[0] >= value.shape[1]
            for number, vector in enumerate(value.T if tall else value, 1):
                yield f"{name}(:,{number})" if tall else f"{name}({number},:)", vector


def _object_table(name: str, frame: pd.DataFrame) -> RawTable:
    stated = frame.attrs.get("VariableUnits") or frame.attrs.get("varUnits") or ()
    units = dict(zip(frame, stated, strict=True)) if len(stated) == frame.shape[1] else {}
    timed = frame.index.dtype.kind in "mM"
    columns = {str(label): column.array for label, column in (frame.reset_index() if timed else frame).items()}
    return table_of(columns, units)._replace(group=name, time=0 if timed else None)


def _time_zones(value: Any) -> Iterator[tuple[int, str]]:
    """The zone of each ``datetime`` in a file's raw objects, by its first stamp in milliseconds."""
    parts = getattr(value, "properties", value)
    if isinstance(parts, dict):
        if getattr(value, "classname", "") == "datetime" and np.size(parts.get("tz", ())):
            stamps = np.ravel(parts.get("data", ()), "F").real
            yield from ((int(stamp // 1), parts["tz"].item()) for stamp in stamps[np.isfinite(stamps)][:1])
        parts = tuple(parts.values())
    elif isinstance(parts, np.ndarray) and parts.dtype.kind in "OV":
        parts = tuple(parts.ravel().tolist())
    for inner in parts if isinstance(parts, tuple) else ():
        yield from _time_zones(inner)


def _with_zones(table: RawTable, zones: Callable[[], dict[int, str]]) -> RawTable:
    """MATLAB saves UTC and the name of a zone, which mat-io leaves out when it converts them."""

    def load(positions: list[int]) -> pd.DataFrame:
        frame = table.load(positions)
        for at, stamps in frame.select_dtypes("datetime").items():
            if stamps.count() and (zone := zones().get(stamps.dropna().iloc[0].value // 10**6)):
                frame[at] = stamps.dt.tz_localize("UTC").dt.tz_convert(zone)
        return frame

    return table._replace(load=load)


def _modelica_result(content: dict[str, np.ndarray]) -> RawTable:
    """Every variable under its full name, with its unit. Aliases have their signs, and constants hold throughout."""
    if "".join(content["Aclass"][3]).strip() == "binTrans":
        content = {name: np.transpose(matrix) for name, matrix in content.items()}
    names, notes = (["".join(row).strip() for row in content[key]] for key in ("name", "description"))
    places, n_rows = content["dataInfo"][:, :2].astype(int).tolist(), len(content["data_2"])

    def load(positions: list[int]) -> pd.DataFrame:
        columns = {}
        for at in positions:
            block, column = places[at]
            values = content["data_1"][0] if block == 1 else content["data_2"].T
            columns[at] = np.sign(column) * values[abs(column) - 1]
        return pd.DataFrame(columns, pd.RangeIndex(1, n_rows + 1))

    units = [match[1] if (match := _UNIT.search(note)) else "" for note in notes]
    return RawTable(names, units, load, time=next((at for at, (block, _) in enumerate(places) if not block), None))
