"""Whether the log could be one of the runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcal.strategies.stochastic.statistics import statistics
from jaxcal.strategies.stochastic.traces import Trace, block_means

_N_BLOCKS = 16


def discrepancies(traces: Sequence[Trace]) -> Iterator[tuple[str, str]]:
    """The channels and aspects in which the log lies far beyond all of the runs."""
    # With whole numbers, a count that no run happened to reach would otherwise look impossible.
    traces = [trace if trace.dithered is None else trace._replace(values=trace.dithered) for trace in traces]
    for trace in traces:
        course = block_means(trace.values, min(_N_BLOCKS, max(1, len(trace.values) // 8)))
        distances = _distances(course)
        if distances[0] > 1.5 * distances[1:].max() or any(map(_beyond, course.T)):
            yield trace.name, "course"
    yield from dict.fromkeys((one.channel, one.aspect) for one in statistics(traces) if _beyond(one.values))


def _beyond(values: np.ndarray) -> bool:
    """Whether the log's value lies outside the runs' range by over half of that range."""
    low, high = values[1:].min(), values[1:].max()
    margin = (high - low) / 2 + 1e-9 * np.abs(values).max()
    return not low - margin <= values[0] <= high + margin


def _distances(table: np.ndarray) -> np.ndarray:
    """Each row's Mahalanobis distance from all the others."""
    centred = table - table.mean(0)
    axes, sizes, _ = np.linalg.svd(centred / (centred.std(0) + 1e-9 * np.abs(table).max() + 1e-300), False)
    leverage = np.sum(axes[:, sizes > 1e-6 * np.sqrt(len(table))] ** 2, axis=1)
    return np.sqrt(leverage / np.maximum(1 - 1 / len(table) - leverage, 1e-12))
