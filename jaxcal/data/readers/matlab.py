"""MATLAB files, and the results that Dymola and OpenModelica save in that format."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.table import Hints, RawTable, check_limits, table_of
from jaxcal.errors import JaxcalError, import_extra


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
            yield [_modelica_result(path)]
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
    yield found + [table_of(vectors) for vectors in by_length.values()]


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


def _modelica_result(path: Path) -> RawTable:
    """Every variable under its full name, with its unit. Aliases have their signs, and constants hold throughout."""

    def variables(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        yield from ((prefix + dataset.name, dataset) for dataset in group.datasets)
        for inner in group.groups:
            yield from variables(inner, f"{prefix}{inner.name}.")

    found = dict(variables(import_extra("sdf.dsres", "modelica").load(path, "/"), ""))
    n_rows = max(dataset.data.size for dataset in found.values())
    columns = {name: np.broadcast_to(dataset.data, n_rows) for name, dataset in found.items()}
    return table_of(columns, {name: dataset.unit for name, dataset in found.items()})
