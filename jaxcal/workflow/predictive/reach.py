"""Whether a prediction lies beyond the conditions and the outputs of the calibration."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.identity import digest
from jaxcal.workflow.fitted import CalibratedModel

_MARGIN = 0.1  # of the calibrated range
_SAME = 0.02  # of a value that was never varied

Answer = TypeVar("Answer")


def _once_per_result(find: Callable[..., Answer]) -> Callable[..., Answer]:
    """Keep the answers while a result lives, so that each new test need not go through all the calibrated ones."""
    kept: WeakKeyDictionary[CalibratedModel, dict[Any, Answer]] = WeakKeyDictionary()

    @wraps(find)
    def cached(result: CalibratedModel, *key: Any) -> Answer:
        if key not in (answers := kept.setdefault(result, {})):
            answers[key] = find(result, *key)
        return answers[key]

    return cached


class _Condition(NamedTuple):
    """One condition, over the calibrated experiments that set it."""

    described: set[Any]
    span: np.ndarray | None  # if it is made of numbers
    rise: float | None  # the largest, if it keeps rising in each


@_once_per_result
def _calibrated(result: CalibratedModel, name: str) -> _Condition | None:
    """None if the result was saved, and holds only a digest of this condition."""
    known = [*result.conditions.values()] or [one["conditions"] for one in result.settings["experiments"]]
    seen = [each[name] for each in known if name in each]
    if not result.conditions and any(isinstance(one, str) and "#" in one for one in seen):
        return None
    described = {describe_conditions({name: one})[name] for one in seen}
    if (numbers := _numbers(seen)) is None:
        return _Condition(described, None, None)
    return _Condition(described, _ends(numbers), max(map(np.ptp, seen)) if all(map(_keeps_rising, seen)) else None)


def conditions_beyond(result: CalibratedModel, conditions: Mapping[str, Any]) -> list[str]:
    """A phrase for each condition that the calibration's experiments do not span."""
    found = []
    for name, value in conditions.items():
        if name == "time" or (seen := _calibrated(result, name)) is None:
            continue
        if not seen.described:
            found.append(f"no calibrated experiment sets {name}")
        elif seen.span is None or (numbers := _numbers([value])) is None:
            if describe_conditions({name: value})[name] not in seen.described:
                found.append(f"no calibrated experiment has this {name}")
        elif seen.rise is not None and _keeps_rising(value):  # an odometer, whose zero means nothing
            found += _outside(f"the rise of {name}", np.ptp(numbers)[None], np.r_[0, seen.rise])
        else:
            found += _outside(name, numbers, seen.span)
    return found


def outputs_beyond(result: CalibratedModel, rows: pd.DataFrame, predicted: np.ndarray) -> list[str]:
    """A phrase if a prediction leaves the range of the records in these rows of ``result.channels``."""
    return [*_outside(rows["channel"].iloc[0], predicted, _ranges(result)[rows.index].ravel())] if len(rows) else []


@_once_per_result
def _ranges(result: CalibratedModel) -> np.ndarray:
    """For each row of ``result.channels``, the least and the greatest value of its band, without its logger."""
    loggers, ranges = {one["name"]: one.get("logger", {}) for one in result.settings["experiments"]}, []
    for experiment, channel in zip(result.channels["experiment"], result.channels["channel"], strict=True):
        part, logger = series_of(result, experiment, channel), loggers[experiment].get(channel, {})
        gain, offset = result.best.get(logger.get("gain", ""), 1.0), result.best.get(logger.get("offset", ""), 0.0)
        ranges.append(_ends((part[["best", "low", "high"]].to_numpy().ravel() - offset) / gain))
    return np.array(ranges)


def series_of(result: CalibratedModel, experiment: str, channel: str) -> pd.DataFrame:
    return _records(result)[experiment, channel]


@_once_per_result
def _records(result: CalibratedModel) -> dict[Any, pd.DataFrame]:
    return dict(iter(result.series.groupby(["experiment", "channel"], sort=False)))


def has_seen(result: CalibratedModel, measured: np.ndarray) -> bool:
    """Whether this series is one of the calibration's own."""
    return len(measured) > 1 and digest(measured.tobytes()) in _digests(result)


@_once_per_result
def _digests(result: CalibratedModel) -> set[str]:
    return {digest(part["measured"].to_numpy().tobytes()) for part in _records(result).values()}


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


def _ends(values: np.ndarray) -> np.ndarray:
    return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])


def _outside(name: str, values: np.ndarray, spanned: np.ndarray) -> Iterator[str]:
    (low, high), (least, most) = _ends(spanned), _ends(values)
    if max(low - least, most - high) > (_MARGIN * (high - low) or _SAME * abs(high)):
        covered = f"covers {low:.4g} to {high:.4g}" if low < high else f"has only {low:.4g}"
        farthest = least if low - least > most - high else most
        yield f"{name} {'is' if least == most else 'reaches'} {farthest:.4g}, and the calibration {covered}"
