"""One experiment's series, on a scale where their scatter is even.

Every table in this package has the measured log in row 0 and one run in each further row, so all are treated alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.model.regression import polynomials

SHORT = 32  # a log with up to this many values is used whole
_LONGEST = 1024  # longer channels are averaged in blocks


class Trace(NamedTuple):
    """One channel's log together with its runs."""

    name: str
    times: np.ndarray
    values: np.ndarray  # (1 + n_runs, n_times)
    raw: np.ndarray | None = None  # the values before a square root or logarithm, if one was taken
    dithered: np.ndarray | None = None  # whole numbers, each moved at random within its unit

    @property
    def continuous(self) -> np.ndarray:
        """Values that have a density. The log's whole numbers stand in the middle of their units."""
        return self.values if self.dithered is None else np.vstack([self.values[0], self.dithered[1:]])


def stabilised(trace: Trace, points: np.ndarray, rng: np.random.Generator) -> Trace:
    """The channel, its square root or its logarithm: whichever makes the scatter most even (Box and Cox, 1964)."""
    values = dithered = trace.values
    rounding, whole = 1e-13 * np.abs(values[0]).max(), np.round(values)
    is_positive, is_whole = values.min() >= -rounding, np.abs(values - whole).max() < 1e-7 and np.ptp(whole) > 0
    if is_whole:
        values = whole + 0.875  # Anscombe's 3/8 evens out the variance of small counts
        dithered = values + rng.uniform(-0.5, 0.5, values.shape)
    elif is_positive and values.min() <= rounding:
        values = dithered = values + 1e-3 * values.mean()
    power = _evenest_power(dithered[1:], points) if is_positive and values.min() > 0 else 1.0
    raw = None if power == 1 else trace.values
    return Trace(trace.name, trace.times, _box_cox(values, power), raw, _box_cox(dithered, power) if is_whole else None)


def winsorised(table: np.ndarray) -> np.ndarray:
    """The table with extreme runs clipped. Columns that hardly ever vary, such as rare counts, are left as they are."""
    centre = np.median(table, axis=0)
    reach = 5 * np.quantile(np.abs(table - centre), 0.9, axis=0)
    reach[reach <= 1e-12 * np.abs(centre)] = np.inf
    return table.clip(np.minimum(centre, table[0]) - reach, np.maximum(centre, table[0]) + reach)


def standardised(table: np.ndarray) -> np.ndarray:
    """Columns centred and scaled, with extreme runs clipped. Columns that do not vary over the runs are dropped."""
    table = winsorised(table)
    table = table[:, table[1:].std(0) > 1e-11 * np.abs(table).max(0)]
    return (table - table[1:].mean(0)) / table[1:].std(0)


def is_short(traces: Sequence[Trace]) -> bool:
    return sum(len(trace.times) for trace in traces) <= SHORT


def block_means(values: np.ndarray, most: int = _LONGEST) -> np.ndarray:
    """Each row, averaged down to at most ``most`` values."""
    if values.shape[1] <= most:
        return values
    edges = np.linspace(0, values.shape[1], most + 1).astype(int)
    return np.add.reduceat(values, edges[:-1], axis=1) / np.diff(edges)


def _evenest_power(values: np.ndarray, points: np.ndarray) -> float:
    terms = polynomials(points, min(len(points) // 4, 40))(points)
    some = values[:, :: -(-values.shape[1] // SHORT)]
    some = some[:, np.ptp(some, axis=0) > 0]

    def cost(power: float) -> float:
        scaled = _box_cox(some, power)
        errors = scaled - terms @ (terms.T @ scaled) / len(terms)
        return float(np.sum(np.log(errors.std(0) + 1e-300) + (1 - power) * np.log(some).mean(0)))

    return min((1.0, 0.5, 0.0), key=cost)


def _box_cox(values: np.ndarray, power: float) -> np.ndarray:
    return values**power / power if power else np.log(values)
