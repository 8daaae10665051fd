"""The conditions that a calibration's experiments cover."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxcal.runs.store.conditions import describe_conditions


class Coverage(NamedTuple):
    """The values that one condition takes in some experiments."""

    described: set[Any]  # as the run store describes them
    span: np.ndarray | None  # the least and the greatest, if they are made of numbers
    rise: float | None  # the largest, if each is a series that keeps rising, as an odometer does

    @classmethod
    def of(cls, name: str, values: Sequence[Any]) -> "Coverage":
        described = {describe_conditions({name: one})[name] for one in values}
        if (numbers := _numbers(values)) is None:
            return cls(described, None, None)
        span = np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)])
        return cls(described, span, max(map(np.ptp, values)) if all(map(_keeps_rising, values)) else None)


def coverage_of(conditions: Sequence[Mapping[str, Any]], are_saved: bool) -> dict[str, Coverage | None]:
    """By name, from each experiment's conditions. It is None for one that was saved as a digest only."""
    found: dict[str, Coverage | None] = {}
    for name in {name for each in conditions for name in each}:
        values = [each[name] for each in conditions if name in each]
        is_digest = are_saved and any(isinstance(one, str) and "#" in one for one in values)
        found[name] = None if is_digest else Coverage.of(name, values)
    return found


def _numbers(values: Sequence[Any]) -> np.ndarray | None:
    with suppress(TypeError, ValueError):
        arrays = [np.ravel(value) for value in values]
        if all(array.dtype.kind in "iuf" and array.size for array in arrays):
            return np.concatenate(arrays)
    return None


def _keeps_rising(values: Any) -> bool:
    steps = np.diff(np.ravel(values).astype(float))
    return bool(len(steps) > 10 and np.mean(steps > 0) > 0.5 and steps.sum() > 0.99 * np.abs(steps).sum())
