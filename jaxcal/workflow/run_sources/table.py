"""Runs as arrays on one time grid, without those that failed."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.data.axis import TIME, Axis, axis_of
from jaxcal.data.series import NotCovered, as_output, resample, times_of
from jaxcal.errors import JaxcalError, suggest

_DIVERGED = 1e4  # times a channel's usual size
_Pair = tuple[Mapping[str, Any], Mapping[str, np.ndarray] | None]


@dataclass(frozen=True)
class RunTable:
    """The runs that succeeded.

    Attributes:
        inputs: An array ``(n,)`` for each parameter.
        outputs: An array ``(n, T)`` for each channel, where ``T`` may differ between channels.
        times: An array ``(T,)`` for each channel.
        n_failed: How many runs were left out: failed, not finite, or diverged.
        axis: What the times stand for.
    """

    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    times: dict[str, np.ndarray]
    n_failed: int = 0
    axis: Axis = TIME

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))


def from_pairs(pairs: Sequence[_Pair], channels: Sequence[str] | None, parameters: Sequence[str] | None) -> RunTable:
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
    names = list(pick(counts, channels, "channel")) if channels and counts else usual
    done = [run for run, own in zip(done, held, strict=True) if set(names) <= set(own)]
    if not (done and names):
        raise JaxcalError(f"None of the {len(pairs)} runs gave a series of numbers. See why they failed.")
    axis = axis_of(done[0][1])
    done = [(inputs, output | {"time": times_of(output, axis)}) for inputs, output in done]
    grid = _common_grid([output["time"] for _, output in done])

    def gather(some: Sequence[Any], n_failed: int) -> RunTable:
        outputs = {name: np.full((len(some), len(grid)), np.nan) for name in names}
        for row, (_, output) in enumerate(some):
            with suppress(NotCovered):
                same = np.array_equal(output["time"], grid)
                for name in names:
                    outputs[name][row] = output[name] if same else resample(output, name, grid)
        table = _without_texts(pick(pd.DataFrame([inputs for inputs, _ in some]), parameters, "parameter"))
        return replace(from_arrays(table, {"time": grid, **outputs}, n_failed), axis=axis)

    return done, gather


def _without_texts(inputs: Any) -> dict[str, pd.Series]:
    """The numeric inputs. A text that is the same in every run is dropped, and one that varies is refused."""
    texts = [name for name, column in inputs.items() if any(isinstance(value, str) for value in column)]
    for name in (name for name in texts if inputs[name].nunique() > 1):
        raise JaxcalError(
            f"{name!r} is a choice, which an emulator cannot take. Fix it, and make the runs of each option in a "
            "folder of their own."
        )
    return {name: column for name, column in inputs.items() if name not in texts}


def _common_grid(grids: Sequence[np.ndarray]) -> np.ndarray:
    """The grid of median length, cut to the span that most runs have, or else to the span that all share."""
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
    columns = elements(
        columns, {name: column.shape[1:] for name, column in columns.items() if math.prod(column.shape[1:]) > 1}
    )
    shapes = {name: column.shape for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise JaxcalError(f"Each input needs one value per run, but their shapes are {shapes}.")
    good = np.all([np.isfinite(column) for column in columns.values()], axis=0)
    series, times = {}, {}
    clock, axis = _undated(outputs["time"])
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
        axis,
    )


def _undated(time: Any, axis: Axis = TIME) -> tuple[Any, Axis]:
    """Times, or each channel's, with dates turned into seconds after the first."""
    if isinstance(time, Mapping):
        by_channel = {}
        for name, own in time.items():
            by_channel[name], axis = _undated(own, axis)
        return by_channel, axis
    if np.iterable(time) and pd.api.types.infer_dtype(time).startswith(("date", "timedelta")):
        clock = as_output({"time": time})
        return times_of(clock, axis), axis if axis.date else axis_of(clock)
    return time, axis


def numbers(values: Any, what: str) -> np.ndarray:
    """Values as float64, or an error that names them."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise JaxcalError(f"{what} must be a regular array of real numbers: {error}.") from error


def _channel(outputs: Mapping[str, Any], name: str, n_runs: int) -> tuple[np.ndarray, np.ndarray]:
    """A channel's times and its values ``(n_runs, T)``, without the times at which it is blank in every run."""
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
            f"({n_runs}, {len(time)}): one row per run."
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
    return (sizes[judged] > _DIVERGED * usual[judged, None]).any(axis=0)


def pick(columns: Any, names: Sequence[str] | None, kind: str) -> Any:
    """The named columns, or all of them if none is named."""
    for name in names or ():
        if name not in columns:
            raise JaxcalError(f"The runs have no {kind} {name!r}. {suggest(name, columns)}")
    return {name: columns[name] for name in names} if names else columns
