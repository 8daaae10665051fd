"""Finished runs from wherever they are kept: a run store, a table, a list, or arrays."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers import read_table
from jaxcal.data.readers.times import holds_stamps, to_times
from jaxcal.data.series import NotCovered, Origin, as_output, origin_at, origin_of, output_notes, resample, times_of
from jaxcal.errors import JaxcalError, suggest
from jaxcal.runs.records import Run
from jaxcal.runs.store import RunStore, StoredStudy, read_store
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.database import FILE_NAME

DIVERGED = 1e4
_Pair = tuple[Mapping[str, Any], Mapping[str, np.ndarray] | None]
_WIDE_COLUMN = re.compile(r"(.+?)\s*@\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_RUN_COLUMNS = ("run", "run_id", "id")
_LAYOUTS = (
    "A table of runs has a row for each run and time, with the columns run, time, each parameter and each channel; "
    "or a row for each run, with each parameter and columns such as speed@0.1."
)


@dataclass(frozen=True)
class RunTable:
    """The runs that succeeded.

    Attributes:
        inputs: An array ``(n,)`` for each parameter.
        outputs: An array ``(n, T)`` for each channel, where ``T`` may differ between channels.
        times: An array ``(T,)`` for each channel.
        n_failed: How many runs were left out: failed, not finite, or diverged.
        origin: The date at which the times are 0, if the runs had dates.
    """

    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    times: dict[str, np.ndarray]
    n_failed: int = 0
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))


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
        return replace(table, n_failed=table.n_failed + source.n_failed, origin=source.origin)
    if isinstance(source, list | tuple) and all(isinstance(run, Run) for run in source):
        pairs = [(run.job.request.inputs, run.output) for run in _of_one_experiment(source, experiment)]
        return _from_pairs(pairs, channels, parameters)
    if not is_table(source):
        raise JaxcalError("Give the runs as inputs and outputs, as a table, or as the folder of a study.")
    inputs, outputs = source
    if isinstance(outputs, Mapping) and "time" in outputs:
        outputs = _pick(outputs, channels and ["time", *channels], "channel")
    return from_arrays(_pick(inputs, parameters, "parameter"), outputs)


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


def _pick(columns: Any, names: Sequence[str] | None, kind: str) -> Any:
    for name in names or ():
        if name not in columns:
            raise JaxcalError(f"The runs have no {kind} {name!r}. {suggest(name, columns)}")
    return {name: columns[name] for name in names} if names else columns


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
        raise JaxcalError(f"An emulator is of one set of conditions. Choose the experiment by its number ({listed}).")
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
    origin = None
    if time_column and holds_stamps(frame[time_column], "."):
        stamps = to_times(frame[time_column], name=time_column, decimal=".", time_format=None, source="The table")
        numeric[time_column], origin = stamps.values, stamps.start and origin_at(stamps.start)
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
    for name in _pick(steady.to_dict(), names, "parameter"):
        if not steady[name]:
            raise JaxcalError(f"The parameter {name!r} changes within a run. {_LAYOUTS}")
    series = {name: numeric[name].to_numpy() for name in channels or () if name in numeric}
    series |= {name: numeric[name].to_numpy() for name in numeric if not steady[name]}
    inputs_by_run, clock, pairs = numeric[list(names)].groupby(runs).first().to_dict("index"), time.to_numpy(), []
    for run, rows in time.groupby(runs, sort=False).indices.items():
        rows = rows[np.argsort(clock[rows], kind="stable")][: np.isfinite(clock[rows]).sum()]
        output = {"time": clock[rows], **{name: values[rows] for name, values in series.items()}}
        pairs.append((inputs_by_run[run], output | output_notes(origin, {}) if len(rows) else None))
    return _from_pairs(pairs, channels, None)


def _from_pairs(pairs: Sequence[_Pair], channels: Sequence[str] | None, parameters: Sequence[str] | None) -> RunTable:
    done, gather = on_one_grid(pairs, channels, parameters)
    return gather(done, len(pairs) - len(done))


def on_one_grid(
    pairs: Sequence[_Pair], channels: Sequence[str] | None, parameters: Sequence[str] | None = None
) -> tuple[list[Any], Callable[[Sequence[Any], int], RunTable]]:
    """The pairs of inputs and output that hold the channels, and a function that makes a table of any of them.

    That function also takes the number of runs that are known to have failed. Nothing is copied until it is called.
    """
    done = [(inputs, dict(output)) for inputs, output in pairs if output is not None]
    for _, output in done:  # a single number beside the series is kept, as a constant one, only if it is asked for
        single = [name for name, values in output.items() if len(values) == 1 < len(output["time"])]
        output |= {name: np.resize(output[name], len(output["time"]) * (name in (channels or ()))) for name in single}
    held = [[name for name in output if name != "time" and np.isfinite(output[name]).any()] for _, output in done]
    counts = Counter(name for own in held for name in own)
    usual = [name for name, count in counts.items() if 2 * count >= max(counts.values())]
    names = list(_pick(counts, channels, "channel")) if channels and counts else usual
    done = [run for run, own in zip(done, held, strict=True) if set(names) <= set(own)]
    if not (done and names):
        raise JaxcalError(f"None of the {len(pairs)} runs gave a series of numbers. See why they failed.")
    origin = origin_of(done[0][1])
    done = [(inputs, output | {"time": times_of(output, origin)}) for inputs, output in done]
    grid = _common_grid([output["time"] for _, output in done])

    def gather(some: Sequence[Any], n_failed: int) -> RunTable:
        outputs = {name: np.full((len(some), len(grid)), np.nan) for name in names}
        for row, (_, output) in enumerate(some):
            with suppress(NotCovered):
                same = np.array_equal(output["time"], grid)
                for name in names:
                    outputs[name][row] = output[name] if same else resample(output, name, grid)
        table = _without_texts(_pick(pd.DataFrame([inputs for inputs, _ in some]), parameters, "parameter"))
        return replace(from_arrays(table, {"time": grid, **outputs}, n_failed), origin=origin)

    return done, gather


def _without_texts(inputs: Any) -> dict[str, pd.Series]:
    """A text that is the same in every run says nothing about the outputs."""
    texts = [name for name, column in inputs.items() if any(isinstance(value, str) for value in column)]
    for name in (name for name in texts if inputs[name].nunique() > 1):
        raise JaxcalError(
            f"{name!r} is a choice, which an emulator cannot take. Fix it, and make the runs of each option in a "
            "folder of their own."
        )
    return {name: column for name, column in inputs.items() if name not in texts}


def _common_grid(grids: Sequence[np.ndarray]) -> np.ndarray:
    firsts, lasts = np.array([[grid[0], grid[-1]] for grid in grids]).T
    slack = 1e-6 * np.median(lasts - firsts)

    def usual(ends: np.ndarray, shared: float) -> float:
        middle = np.quantile(ends, 0.5, method="lower")
        return middle if np.mean(np.abs(ends - middle) <= slack) > 0.5 else shared

    first, last = usual(firsts, firsts.max()), usual(lasts, lasts.min())
    inside = [grid[(grid >= first - slack) & (grid <= last + slack)] for grid in grids]
    spanning = [part for part, grid in zip(inside, grids, strict=True) if grid[0] <= first <= last <= grid[-1] + slack]
    if not spanning:
        raise JaxcalError("The runs share no span of time. Start each run's clock at the same value.")
    return np.unique(sorted(spanning, key=len)[len(spanning) // 2])


def from_arrays(inputs: Any, outputs: Any, n_failed: int = 0) -> RunTable:
    """Check inputs ``{name: (n,)}`` and outputs ``{"time": (T,), channel: (n, T)}``, and leave out failed runs.

    A channel has its own length if it is NaN at some times in every run, if it is shorter than "time" and so
    ends early, or if "time" is a mapping with an array for each channel. Times may be dates.
    """
    if not hasattr(inputs, "items") or not len(inputs.keys()):
        raise JaxcalError("The inputs must be a DataFrame, or a dict with an array of values for each parameter.")
    if not isinstance(outputs, Mapping) or "time" not in outputs or len(outputs) < 2:
        raise JaxcalError('The outputs must be a dict with "time", shape (T,), and each channel, shape (n_runs, T).')
    columns = {str(name): numbers(values, f"Input {name!r}") for name, values in inputs.items()}
    shapes = {name: column.shape for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise JaxcalError(f"Each input needs one value per run, but their shapes are {shapes}.")
    good = np.all([np.isfinite(column) for column in columns.values()], axis=0)
    series, times = {}, {}
    clock, origin = _undated(outputs["time"])
    for name in [name for name in outputs if name != "time"]:
        times[str(name)], series[str(name)] = _channel({**outputs, "time": clock}, name, len(good))
    sizes = np.array([np.maximum(values.max(axis=1), -values.min(axis=1)) for values in series.values()])
    good &= np.isfinite(sizes).all(axis=0)
    if not good.any():
        spoilt = [name for name, finite in zip(series, np.isfinite(sizes), strict=True) if not finite.all()]
        raise JaxcalError(
            f"All {len(good) + n_failed} runs failed, or hold values that are not finite in {spoilt or 'the inputs'}. "
            "Leave out channels that are undefined at some times, or mend the runs."
        )
    good &= ~_diverged(sizes, good)
    rows = slice(None) if good.all() else good
    return RunTable(
        {name: column[rows] for name, column in columns.items()},
        {name: values[rows] for name, values in series.items()},
        times,
        n_failed + int(np.sum(~good)),
        origin,
    )


def _undated(time: Any, origin: Origin | None = None) -> tuple[Any, Origin | None]:
    """Times, or each channel's, with dates turned into seconds after one origin."""
    if isinstance(time, Mapping):
        by_channel = {}
        for name, own in time.items():
            by_channel[name], origin = _undated(own, origin)
        return by_channel, origin
    if np.iterable(time) and pd.api.types.infer_dtype(time).startswith(("date", "timedelta")):
        clock = as_output({"time": time})
        return times_of(clock, origin), origin or origin_of(clock)
    return time, origin


def numbers(values: Any, what: str) -> np.ndarray:
    """Values as float64, or an error that names them."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise JaxcalError(f"{what} must be a regular array of real numbers: {error}.") from error


def _channel(outputs: Mapping[str, Any], name: str, n_runs: int) -> tuple[np.ndarray, np.ndarray]:
    given = outputs["time"]
    if isinstance(given, Mapping) and name not in given:
        raise JaxcalError(f'"time" has no entry for channel {name!r}. Give one for each channel.')
    time = numbers(given[name] if isinstance(given, Mapping) else given, '"time"')
    if time.ndim != 1 or not (np.isfinite(time).all() and (np.diff(time) > 0).all()):
        raise JaxcalError('"time" must be one increasing array, shape (T,). Interpolate all runs to one grid.')
    values = numbers(outputs[name], f"Channel {name!r}")
    if values.ndim != 2 or len(values) != n_runs or not 0 < values.shape[1] <= len(time):
        raise JaxcalError(
            f"Channel {name!r} has shape {values.shape}, but {n_runs} runs of {len(time)} times need "
            f"({n_runs}, {len(time)}): a row for each run."
        )
    sampled = ~np.isnan(values).all(axis=0)
    if n_runs and not sampled.any():
        raise JaxcalError(f"Channel {name!r} is blank in all {n_runs} runs. Leave it out, or see why the runs failed.")
    time = time[: values.shape[1]]
    return (time, values) if sampled.all() or not n_runs else (time[sampled], values[:, sampled])


def _diverged(sizes: np.ndarray, good: np.ndarray) -> np.ndarray:
    """Runs in which a channel dwarfs its size in most runs. A channel that is mostly zero may spike freely."""
    usual = np.quantile(sizes[:, good], 0.75, axis=1, method="lower")
    judged = usual > 1e-9 * usual.max()
    return (sizes[judged] > DIVERGED * usual[judged, None]).any(axis=0)
