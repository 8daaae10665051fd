"""Whether a prediction lies beyond the conditions and the outputs of the calibration."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcal.runs.store.conditions import describe_conditions

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

_MARGIN = 0.1  # of the calibrated range
_SAME = 0.02  # of a value that was never varied


def conditions_beyond(result: "CalibrationResult", conditions: Mapping[str, Any]) -> list[str]:
    """A phrase for each condition that the calibration's experiments do not span."""
    known = [*result.conditions.values()] or [one["conditions"] for one in result.settings["experiments"]]
    found = []
    for name, value in conditions.items():
        seen = [each[name] for each in known if name in each]
        if name == "time" or any(isinstance(one, str) and "#" in one for one in seen if not result.conditions):
            continue  # a saved result holds only a digest of an array
        if not seen:
            found.append(f"no calibrated experiment sets {name}")
        elif (numbers := _numbers([value])) is not None and (spanned := _numbers(seen)) is not None:
            if all(map(_keeps_rising, (value, *seen))):  # an odometer, whose zero means nothing
                name, numbers, spanned = f"the rise of {name}", np.ptp(numbers)[None], np.r_[0, *map(np.ptp, seen)]
            found += _outside(name, numbers, spanned)
        elif describe_conditions({name: value}) not in [describe_conditions({name: one}) for one in seen]:
            found.append(f"no calibrated experiment has this {name}")
    return found


def outputs_beyond(result: "CalibrationResult", rows: pd.DataFrame, predicted: np.ndarray) -> list[str]:
    """A phrase if a prediction leaves the range of the records in these rows of ``result.channels``."""
    loggers = {one["name"]: one.get("logger", {}) for one in result.settings["experiments"]}
    spanned = []
    for experiment, channel in zip(rows["experiment"], rows["channel"], strict=True):
        part, logger = series_of(result, experiment, channel), loggers[experiment].get(channel, {})
        gain, offset = result.best.get(logger.get("gain", ""), 1.0), result.best.get(logger.get("offset", ""), 0.0)
        spanned.append((part[["best", "low", "high"]].to_numpy().ravel() - offset) / gain)
    return [*_outside(rows["channel"].iloc[0], predicted, np.concatenate(spanned))] if spanned else []


def series_of(result: "CalibrationResult", experiment: str, channel: str) -> pd.DataFrame:
    return result.series[(result.series["experiment"] == experiment) & (result.series["channel"] == channel)]


def extrapolation(reasons: Sequence[str], subject: str = "The prediction") -> str:
    return f"{subject} extrapolates, so the model may be further off than its band says: {'; '.join(reasons)}."


def _numbers(values: Sequence[Any]) -> np.ndarray | None:
    with suppress(TypeError, ValueError):
        arrays = [np.ravel(value) for value in values]
        if all(array.dtype.kind in "iuf" and array.size for array in arrays):
            return np.concatenate(arrays)
    return None


def _keeps_rising(values: Any) -> bool:
    steps = np.diff(np.ravel(values).astype(float))
    return bool(len(steps) > 10 and np.mean(steps > 0) > 0.5 and steps.sum() > 0.99 * np.abs(steps).sum())


def _outside(name: str, values: np.ndarray, spanned: np.ndarray) -> Iterator[str]:
    (low, high), (least, most) = ((np.fmin.reduce(one), np.fmax.reduce(one)) for one in (spanned, values))
    if max(low - least, most - high) > (_MARGIN * (high - low) or _SAME * abs(high)):
        covered = f"covers {low:.4g} to {high:.4g}" if low < high else f"has only {low:.4g}"
        farthest = least if low - least > most - high else most
        yield f"{name} {'is' if least == most else 'reaches'} {farthest:.4g}, and the calibration {covered}"
