"""Finished runs from wherever they are kept: a run store, a table, a list, or arrays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.axis import TIME
from jaxcal.data.readers import read_table
from jaxcal.data.readers.times import holds_stamps, to_times
from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Run
from jaxcal.runs.store import RunStore, StoredStudy, read_store
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.database import FILE_NAME
from jaxcal.workflow.run_sources.table import RunTable, from_arrays, from_pairs, numbers, on_one_grid, pick

__all__ = ["RunTable", "is_table", "numbers", "on_one_grid", "opened", "read_runs"]

_WIDE_COLUMN = re.compile(r"(.+?)\s*@\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_RUN_COLUMNS = ("run", "run_id", "id")
_LAYOUTS = (
    "A table of runs has one row per run and time, with the columns run, time, each parameter and each channel; "
    "or one row per run, with each parameter and columns such as speed@0.1."
)


def read_runs(
    source: Any,
    channels: Sequence[str] | None = None,
    *,
    parameters: Sequence[str] | None = None,
    experiment: int | None = None,
) -> RunTable:
    """Gather runs on one time grid, and count those that failed.

    Runs on different grids are interpolated to that of a typical run. If most runs end at one time, those that end
    earlier count as failed; otherwise all are cut to the span that they share.

    Args:
        source: A study's folder or store; a list of its runs; a table, as a file or a DataFrame; a pair
            ``(inputs, outputs)`` as :func:`jaxcal.emulate` takes them; or a ``RunTable``.
        channels: The channels to keep. All by default.
        parameters: The parameters to keep. In a long table, by default, the columns that never change within a run.
        experiment: For a store with several sets of conditions, which one, counted from 1 in the order of the runs.
    """
    source = opened(source)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source.rename(columns=str), channels, parameters)
    if isinstance(source, RunTable):
        table = read_runs((source.inputs, {"time": source.times, **source.outputs}), channels, parameters=parameters)
        return replace(table, n_failed=table.n_failed + source.n_failed, axis=source.axis)
    if isinstance(source, list | tuple) and all(isinstance(run, Run) for run in source):
        pairs = [(run.job.request.inputs, run.output) for run in _of_one_experiment(source, experiment)]
        return from_pairs(pairs, channels, parameters)
    if not is_table(source):
        raise JaxcalError("Give the runs as inputs and outputs, as a table, or as the folder of a study.")
    inputs, outputs = source
    if isinstance(outputs, Mapping) and "time" in outputs:
        outputs = pick(outputs, channels and ["time", *channels], "channel")
    return from_arrays(pick(inputs, parameters, "parameter"), outputs)


def opened(source: Any) -> Any:
    """The table in a file, or the runs of a store. Anything else stays as it is."""
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        path = path.parent if path.name == FILE_NAME else path
        source = read_store(path) if path.is_dir() else read_table(path)
    return source.runs if isinstance(source, RunStore | StoredStudy) else source


def is_table(source: Any) -> bool:
    """Whether it holds runs by columns, and not one by one."""
    is_pair = isinstance(source, list | tuple) and len(source) == 2 and not isinstance(source[0], list | tuple | Run)
    return is_pair or isinstance(source, pd.DataFrame | RunTable)


def _of_one_experiment(runs: Sequence[Run], experiment: int | None) -> list[Run]:
    groups: dict[str, list[Run]] = {}
    labels: dict[int, str] = {}  # runs share their conditions, which may be long series
    for run in sorted(runs, key=lambda run: run.job.id):
        request = run.job.request
        if id(request.conditions) not in labels:
            labels[id(request.conditions)] = repr(describe_conditions(request.conditions))
        groups.setdefault(labels[id(request.conditions)], []).append(run)
    if not groups:
        raise JaxcalError("There are no finished runs yet.")
    if (experiment is None and len(groups) > 1) or not 1 <= (1 if experiment is None else experiment) <= len(groups):
        listed = "; ".join(f"{number}: {label[:80]}" for number, label in enumerate(groups, start=1))
        raise JaxcalError(f"An emulator takes one set of conditions. Choose the experiment by its number ({listed}).")
    return list(groups.values())[(experiment or 1) - 1]


def _from_frame(frame: pd.DataFrame, channels: Sequence[str] | None, parameters: Sequence[str] | None) -> RunTable:
    frame = frame.reset_index(drop=not any(frame.index.names)).dropna(how="all")
    if frame.columns.has_duplicates:
        raise JaxcalError(f"The table has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    by_lower = {name.lower(): name for name in frame.columns if name not in (parameters or ())}
    run_column = next((by_lower[name] for name in _RUN_COLUMNS if name in by_lower), None)
    # A column of words is a remark. A word among numbers, such as "failed", is a missing value.
    numeric = frame.drop(columns=run_column or []).apply(pd.to_numeric, errors="coerce").astype(float)
    numeric = numeric.dropna(axis=1, how="all")
    wide = {name: match for name in numeric if (match := _WIDE_COLUMN.fullmatch(name))}
    time_column = by_lower.get("time", by_lower.get("t"))
    axis = TIME
    if time_column and holds_stamps(frame[time_column], "."):
        stamps = to_times(frame[time_column], name=time_column, decimal=".", time_format=None, source="The table")
        numeric[time_column], axis = stamps.values, TIME.starting(stamps.start) if stamps.start else TIME
    if time_column not in numeric and wide:
        places: dict[str, dict[float, str]] = {}
        for name, match in sorted(wide.items(), key=lambda item: float(item[1][2])):
            places.setdefault(match[1], {})[float(match[2])] = name
        outputs = {channel: numeric[list(at.values())].to_numpy() for channel, at in places.items()}
        times = {channel: list(at) for channel, at in places.items()}
        inputs = numeric.drop(columns=list(wide))
        return read_runs((inputs, {"time": times, **outputs}), channels, parameters=parameters)
    if time_column not in numeric:
        raise JaxcalError(f"The table has no times among {list(frame.columns)[:20]}. {_LAYOUTS}")

    time = numeric.pop(time_column)
    runs = frame[run_column].ffill() if run_column else (time.diff() < 0).cumsum()
    steady = numeric.groupby(runs).nunique().max() <= 1
    names = parameters or [name for name in numeric if steady[name] and name not in (channels or ())]
    if not names or runs.nunique() < 2:
        raise JaxcalError(f"The table does not hold several runs with their parameters. {_LAYOUTS}")
    for name in pick(steady.to_dict(), names, "parameter"):
        if not steady[name]:
            raise JaxcalError(f"The parameter {name!r} changes within a run. {_LAYOUTS}")
    series = {name: numeric[name].to_numpy() for name in channels or () if name in numeric}
    series |= {name: numeric[name].to_numpy() for name in numeric if not steady[name]}
    inputs_by_run, clock, pairs = numeric[list(names)].groupby(runs).first().to_dict("index"), time.to_numpy(), []
    for run, rows in time.groupby(runs, sort=False).indices.items():
        rows = rows[np.argsort(clock[rows], kind="stable")][: np.isfinite(clock[rows]).sum()]
        output = {"time": clock[rows], **{name: values[rows] for name, values in series.items()}}
        pairs.append((inputs_by_run[run], output | axis.notes() if len(rows) else None))
    return from_pairs(pairs, channels, None)
