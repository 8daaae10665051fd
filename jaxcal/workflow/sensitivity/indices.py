"""The Sobol indices of a model, channel by channel."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array
from scipy.spatial import KDTree

from jaxcal.analysis.sobol import Sobol, Sums, combine, group_sums, row_groups, widen
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.sensitivity.models import ROWS_AT_ONCE, Model, rounding_of, succeeded

UNRESOLVED = 0.7  # an emulator with this error, in standard deviations, misses half of the variance


class _Scaling(NamedTuple):
    """The offset and unit that are taken from a channel before it is summed in float32."""

    centre: np.ndarray
    scale: float
    rounding: float  # the spread that rounding alone can give


def estimate(model: Model, design: np.ndarray, level: float) -> tuple[dict[str, Sobol], int]:
    """Each channel's indices on a Saltelli design of coordinates, and the number of failed runs."""
    sums: dict[str, list[Sums]] = {name: [] for name in model.times}
    scalings: dict[str, _Scaling] = {}
    n_failed = 0
    for group in row_groups(len(design)):
        parts: dict[str, list[Sums]] = {name: [] for name in model.times}
        for rows in np.array_split(design[group], -(-len(design[group]) // ROWS_AT_ONCE)):
            outputs = model.evaluate(rows.reshape(-1, design.shape[-1]))
            good = succeeded(outputs)
            n_failed += int(np.sum(~good))
            for name, values in outputs.items():
                if name not in scalings and good.any():
                    sample = values[good][:: len(values) // 64 + 1]
                    scalings[name] = _Scaling(sample[0], np.abs(sample - sample[0]).max() or 1.0, rounding_of(sample))
                centre, scale, _ = scalings.get(name, _Scaling(np.zeros(1), 1.0, 0.0))
                scaled = _scaled(values, centre, scale).reshape(*rows.shape[:2], -1)
                parts[name].append(jax.device_get(group_sums(scaled)))
        for name, own in parts.items():
            sums[name].append(jax.tree.map(lambda *terms: sum(terms), *own))
    results = {}
    for name, (_, scale, rounding) in scalings.items():
        with np.errstate(invalid="ignore", divide="ignore"):  # where nothing varies
            result = combine(sums[name], rounding=rounding / scale, level=level)
        result = jax.tree.map(lambda part: part.astype(float) if part.dtype.kind == "f" else part, result)
        results[name] = result._replace(variance=result.variance * scale**2)
    return results, n_failed


def _scaled(values: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    """The values in float32, centred and scaled first so that no precision is lost."""
    scaled = np.empty(values.shape, np.float32)
    for start in range(0, len(values), 32):  # so that the difference stays in the cache
        np.multiply(values[start : start + 32] - centre, 1 / scale, out=scaled[start : start + 32], casting="same_kind")
    return scaled


def emulator_errors(emulator: Emulator, inputs: pd.DataFrame, kept: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The mean squared held-out error at each kept time, under the distribution that ``inputs`` are drawn from.

    A held-out run counts for the draws that are nearest to it. So runs that cluster at an optimum, where the
    emulator is good, do not hide its error in the rest of the range.
    """
    varying = [name for name in inputs if inputs[name].nunique() > 1]
    ordered = {name: np.sort(inputs[name]) for name in varying}

    def ranks(table: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.column_stack([np.searchsorted(ordered[name], table[name]) for name in varying])

    nearest = KDTree(ranks(emulator.held_out_inputs)).query(ranks(inputs))[1]
    counts = np.bincount(nearest, minlength=len(emulator.held_out_inputs[varying[0]]))
    return {name: np.average(emulator.held_out_errors[name][:, at] ** 2, 0, counts) for name, at in kept.items()}


def with_emulator_error(result: Sobol, squared_error: np.ndarray) -> tuple[Sobol, float]:
    """Wider intervals, no index where the emulator misses the output, and its overall error in standard deviations."""
    with np.errstate(all="ignore"):
        errors, error = np.sqrt(squared_error / result.variance), np.sqrt(squared_error.sum() / result.variance.sum())
    overall, over_time = widen(result.overall, error), widen(result.over_time, errors)
    overall = jax.tree.map(partial(_blanked, error >= 1), overall)
    over_time = jax.tree.map(partial(_blanked, errors > UNRESOLVED), over_time)
    return result._replace(overall=overall, over_time=over_time), float(error)


def _blanked(unknown: np.ndarray, indices: Array) -> np.ndarray:
    return np.where(unknown, np.nan, np.asarray(indices, float))
