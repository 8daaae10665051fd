"""MATLAB files up to version 7."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.table import Hints, Table, check_limits
from jaxcal.errors import JaxcalError


def tables(path: Path, hints: Hints) -> Iterator[list[Table]]:
    """A table for each length of vector, named as in MATLAB: ``run.speed``, ``runs(2).speed``, ``data(:,3)``."""
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(path)[0] == 2:
        raise JaxcalError(f"{path} is in MATLAB's version 7.3 format. Save it again with save(name, '-v7').")
    check_limits(path, rows=sum(np.prod(shape, dtype=float) for _, shape, _ in whosmat(path)))
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for variable, value in loadmat(path, simplify_cells=True).items():
        for name, vector in _vectors(variable, value, path):
            by_length[len(vector)][name] = vector
    if not by_length:
        raise JaxcalError(
            f"{path} holds no numeric vectors. Tables and timeseries objects can be read only by MATLAB: "
            "save their columns as plain vectors or in a struct."
        )
    yield [Table(list(found), [""] * len(found), partial(_load, list(found.values()))) for found in by_length.values()]


def _vectors(name: str, value: Any, path: Path) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _vectors(f"{name}.{field}", inner, path)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for number, inner in enumerate(value, 1):
            yield from _vectors(f"{name}({number})", inner, path)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size and not name.startswith("__"):
        if value.ndim == 1:
            yield name, value
        elif value.ndim == 2:  # time runs along the longer side
            check_limits(path, columns=min(value.shape))
            tall = value.shape[0] >= value.shape[1]
            for number, vector in enumerate(value.T if tall else value, 1):
                yield f"{name}(:,{number})" if tall else f"{name}({number},:)", vector


def _load(vectors: list[np.ndarray], positions: list[int]) -> pd.DataFrame:
    return pd.DataFrame({position: vectors[position] for position in positions}, pd.RangeIndex(1, len(vectors[0]) + 1))
