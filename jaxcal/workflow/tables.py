"""Finished runs as arrays, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcal.data.series import Origin
from jaxcal.errors import JaxcalError

DIVERGED = 1e4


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


def from_arrays(inputs: Any, outputs: Any, n_failed: int = 0) -> RunTable:
    """Check inputs ``{name: (n,)}`` and outputs ``{"time": (T,), channel: (n, T)}``, and leave out failed runs.

    A channel has its own length if it is NaN at some times in every run, if it is shorter than "time" and so
    ends early, or if "time" is a mapping with an array for each channel.
    """
    if not hasattr(inputs, "items") or not len(inputs.keys()):
        raise JaxcalError("The inputs must be a DataFrame, or a dict with an array of values for each parameter.")
    if not isinstance(outputs, Mapping) or "time" not in outputs or len(outputs) < 2:
        raise JaxcalError('The outputs must be a dict with "time", shape (T,), and each channel, shape (n_runs, T).')
    columns = {str(name): numbers(values, f"Input {name!r}") for name, values in inputs.items()}
    shapes = {name: column.shape for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise JaxcalError(f"Each input needs one value a run, but their shapes are {shapes}.")
    good = np.all([np.isfinite(column) for column in columns.values()], axis=0)
    series, times = {}, {}
    for name in [name for name in outputs if name != "time"]:
        times[str(name)], series[str(name)] = _channel(outputs, name, len(good))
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
    )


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
