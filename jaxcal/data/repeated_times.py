"""Rows that share a time: copies, the two sides of a step, or replicates. Anything else is an error."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from jaxcal.errors import JaxcalError

Keep = Literal["means", "replicates", "steps"]
"""What stays of such rows: one value, each replicate, or also both sides of a step, as an input needs them."""

_FEW = 0.05  # up to this share of a channel's times may repeat without a test
_BY_CHANCE = 1e-3  # the significance level of the tests for replicates


def with_repeats_resolved(
    series: dict[str, np.ndarray], keep: Keep, row: Callable[[int], int], source: str
) -> dict[str, np.ndarray]:
    """A series sorted by time, with its repeated times reduced to what ``keep`` asks for.

    ``row`` turns a position into the row's number for messages.
    """
    import pandas as pd

    frame = pd.DataFrame(series).set_index("time")
    groups = frame.groupby("time")
    clash = groups.min() < groups.max()
    is_step = _steps(groups, clash)
    for name, others in clash[~is_step].items():
        if others.sum() > max(2, _FEW * groups[name].first().count()):
            rows = frame[name][~is_step[frame.index].to_numpy()].dropna()
            if fault := _unlike_replicates(rows.index.to_numpy(), rows.to_numpy()):
                raise JaxcalError(
                    f"{source}: {others.sum()} times repeat with different values of {name!r}, first in row "
                    f"{row(frame.index.searchsorted(others.idxmax()) + 1)}. They are no replicates, since {fault}"
                )
    merged, differ = groups.last().mask(clash.mul(~is_step, axis=0), groups.mean()), clash.any(axis=1)
    if keep != "means":
        repeated = groups.size() > 1
        if (differ & ~is_step).sum() > max(2, repeated.sum() / 2):  # then some replicates agree by chance
            differ = repeated
        kept = differ & ((keep == "steps") | ~is_step)
        # A channel that was measured once, and filled into each of the other's rows, counts once.
        once = clash.columns[~clash.any() & (keep == "replicates")]
        frame.loc[frame.index.duplicated(), once] = np.nan
        frame.loc[~frame.index.duplicated(), once] = merged[once]
        merged = pd.concat([merged[~kept], frame[kept[frame.index]]]).sort_index(kind="stable")
    return {name: values.to_numpy(copy=True) for name, values in [("time", merged.index), *merged.items()]}


def _steps(groups: Any, clash: Any) -> Any:
    """The times at which a channel steps: it changes far more between their rows than towards their neighbours."""
    first, last = groups.first(), groups.last()
    before, sizes = (first - last.ffill().shift()).abs(), (last - first).abs()
    jumps = (sizes > 3 * np.fmax(before, before.bfill().shift(-1))).mul(groups.size() <= 3, axis=0)
    # Among replicates, some pairs look like that by chance.
    ranges = (groups.max() - groups.min()).where(clash)
    nearby = ranges.where(~jumps).rolling(15, min_periods=1, center=True).mean()
    scatter = nearby.fillna(0).clip(lower=ranges.median(), axis=1) * (clash.sum() > np.maximum(3 * jumps.sum(), 3))
    return (jumps & (sizes > 8 * scatter)).any(axis=1)


def _unlike_replicates(time: np.ndarray, values: np.ndarray) -> str:
    """Why these rows do not scatter about one value at each time, with the remedy. Empty if they do."""
    from scipy.special import chdtr, ndtri, polygamma, stdtrit

    _, starts, group, counts = np.unique(time, return_index=True, return_inverse=True, return_counts=True)
    means, place = np.bincount(group, values) / counts, np.arange(len(time)) - starts[group]
    deviations = values - means[group]

    # Under a coarse clock, the rows of one time lead on to the next time's.
    trend = ((place + 0.5) / counts[group] - 0.5) * np.gradient(means)[group]
    share = trend @ deviations / (trend @ trend + 1e-300)
    freedom, rest = max(len(time) - len(counts) - 1, 1), deviations - share * trend
    error = np.sqrt(rest @ rest / freedom / (trend @ trend + 1e-300))
    if share > max(0.5, stdtrit(freedom, 1 - _BY_CHANCE) * error) and share < 2:
        return "they follow the signal. Save the times with more digits."

    # Separate curves keep their order from one time to the next, and also their distance.
    later = np.flatnonzero((group > 0) & (counts[group] == counts[group - 1]))
    now, before = np.sign(deviations[later]), np.sign(deviations[later - counts[group[later]]])
    steps = np.diff(values)[place[1:] > 0]
    is_sorted = (steps >= 0).all() or (steps <= 0).all()  # by value, which gives replicates an order too
    n_pairs = np.sum(np.abs(now * before) * (1 - 1 / counts[group[later]]))
    is_ordered = n_pairs and np.mean(now * before) > max(0.4, ndtri(1 - _BY_CHANCE) / np.sqrt(n_pairs))
    many = counts > 1
    variances = np.bincount(group, deviations**2)[many] / (counts[many] - 1)
    logs, by_chance = np.log(variances + 1e-3 * np.median(variances) + 1e-300), polygamma(1, (counts[many] - 1) / 2)
    evenness = np.mean(np.diff(logs) ** 2 / (by_chance[1:] + by_chance[:-1]))
    is_even = evenness < 0.25 and chdtr(len(logs) / 3, evenness * len(logs) / 3) < _BY_CHANCE
    if (is_ordered and not is_sorted) or is_even:
        return "they form separate curves. Keep one record to a file."
    return ""
