"""Statistics of a series' shape, which serve as summaries and as checks of the log."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from jaxcal.strategies.stochastic.traces import Trace, block_means, standardised

_FEWEST = 8  # samples, for a channel to have statistics
_MOST_COUPLED = 4  # channels in one autoregression


class Statistic(NamedTuple):
    channel: str
    aspect: str  # level, spread, roughness, shape or memory
    values: np.ndarray  # (1 + n_runs,)


def statistics(traces: Sequence[Trace]) -> list[Statistic]:
    """The level, spread, roughness, shape and memory of each channel that is long enough to have them."""
    found, long = [], [trace for trace in traces if len(trace.times) >= _FEWEST]
    for name, _, values, *_ in long:
        series = block_means(values)
        centred = series - series.mean(1, keepdims=True)
        spread, steps = centred.std(1), np.diff(values)
        tiny = 1e-6 * np.median(spread) + 1e-150
        unit = centred / (spread + tiny)[:, None]
        lags = [lag for lag in (1, 2, 4, 8, 16, 32) if 8 * lag <= series.shape[1]]
        aspects = {
            "level": [series.mean(1), series[:, 0], series[:, -1], series.min(1), series.max(1)],
            "spread": [np.log(spread + tiny)],
            "roughness": [np.log(steps.std(1) + tiny), np.log(np.abs(np.diff(steps)).mean(1) + tiny)],
            "shape": [np.mean(unit * unit * unit, axis=1)],
            "memory": [np.mean(unit[:, lag:] * unit[:, :-lag], axis=1) for lag in lags],
        }
        found += [Statistic(name, aspect, column) for aspect, columns in aspects.items() for column in columns]
    while long:
        together = [trace for trace in long if np.array_equal(trace.times, long[0].times)][:_MOST_COUPLED]
        found += _autoregression(together)
        long = [trace for trace in long if not any(trace is other for other in together)]
    return found


def feature_tables(traces: Sequence[Trace]) -> list[np.ndarray]:
    """The statistics, a table for each aspect. Those of the raw values count too, since sums are conserved there."""
    versions, tables = [traces], []
    if any(trace.raw is not None for trace in traces):
        versions.append([trace if trace.raw is None else trace._replace(values=trace.raw) for trace in traces])
    for found in map(statistics, versions):
        for aspect in dict.fromkeys(one.aspect for one in found):
            tables.append(standardised(np.column_stack([one.values for one in found if one.aspect == aspect])))
    return tables


def _autoregression(traces: Sequence[Trace]) -> list[Statistic]:
    """How each run departs from one quadratic autoregression that is fitted to them all (Gallant and Tauchen, 1996)."""
    series = np.stack([block_means(trace.values) for trace in traces], axis=-1)
    centre = np.median(series[:64], axis=(0, 1))
    series = ((series - centre) / (np.quantile(np.abs(series[:64] - centre), 0.9, axis=(0, 1)) + 1e-150)).clip(-20, 20)
    last = np.concatenate([np.ones_like(series[:, 1:-1, :1]), series[:, 1:-1]], axis=-1)
    pairs = np.array(list(combinations_with_replacement(range(last.shape[-1]), 2))).T
    steps = np.diff(series, axis=1)
    linear = np.concatenate([last, steps[:, :-1]], axis=-1)
    design = np.concatenate([last[..., pairs[0]] * last[..., pairs[1]], steps[:, :-1]], axis=-1)
    flat = design.reshape(-1, design.shape[-1])
    errors = steps[:, 1:] - design @ np.linalg.lstsq(flat.T @ flat, flat.T @ steps[:, 1:].reshape(len(flat), -1))[0]
    grams, scores = linear.mT @ linear, linear.mT @ errors
    corrections = np.linalg.solve(grams + 0.02 * grams.mean(0) + 1e-9 * np.eye(grams.shape[1]), scores)
    left = (errors - linear @ corrections).std(1)
    sizes = np.log(left + 1e-6 * np.median(left, axis=0) + 1e-150)
    return [
        Statistic(trace.name, aspect, column)
        for c, trace in enumerate(traces)
        for aspect, table in (("memory", scores), ("memory", corrections), ("roughness", sizes[:, None]))
        for column in table[..., c].T
    ]
