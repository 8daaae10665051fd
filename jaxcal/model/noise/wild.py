"""Wild values: samples that the measurement jumps to and back from, while the simulation does not."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import stdtrit

from jaxcal.model.noise.records import FEWEST

FALSE_ALARMS = 0.002  # the chance that Gaussian noise has a wild value anywhere in a record
_LONGEST_BURST, _MOST_WILD = 0.12, 0.25  # shares of a record
_NEIGHBOURS = 41
_MEDIAN_STEP, _MEDIAN_EFFICIENCY = 0.954, 0.3  # of white noise: in its sds, and as independent samples for each step


def wild_values(errors: np.ndarray, simulated: np.ndarray, step: float = 0.0) -> np.ndarray:
    """A mask of them. A stretch that builds up or dies away is an event, and stays in.

    ``step`` is the logger's resolution. Noise can always move a reading by that much, as it does a small count.
    """
    found = np.zeros(len(errors), bool)
    gross = 10 * max(
        np.ptp(simulated), np.ptp(np.quantile(simulated - errors, [0.2, 0.8])), 10 * np.median(np.abs(errors))
    )
    for _ in range(3):  # a gross value can hide a smaller one beside it
        rows = np.flatnonzero(~found)
        if len(rows) < FEWEST:
            break
        rest, reach = errors[rows], _reach(errors[rows], step)
        for group in (*_spikes(rest, reach, gross), *_plateaus(rest, reach, gross)):
            around = rows[max(group[0] - 2, 0) : group[-1] + 3]
            ours, theirs = (np.sum(np.diff(series[around], 2) ** 2) for series in (simulated, errors))
            found[rows[group]] |= ours < 0.05 * theirs and len(group) <= max(_LONGEST_BURST * len(errors), 1)
        if not found[rows].any():
            break
    return found if found.mean() <= _MOST_WILD else np.zeros(len(errors), bool)


def within_noise(errors: np.ndarray, ordinary: np.ndarray, step: np.ndarray | float, n: int) -> np.ndarray:
    """A mask of the samples that lie no farther from their ``ordinary`` neighbours than one in ``n`` would by noise."""
    usual = np.interp(np.arange(len(errors)), ordinary, median_filter(errors[ordinary], 7, mode="mirror"))
    sd = np.sqrt(np.mean(np.diff(errors[ordinary]) ** 2) / 2)
    return np.abs(errors - usual) < step + sd * stdtrit(len(ordinary) / 2, 1 - FALSE_ALARMS / n)


def has_events(standard: np.ndarray) -> bool:
    """Whether neighbouring samples lie farther out than correlated Gaussian noise would take them."""
    if (n := len(standard)) < FEWEST:
        return False
    centred = standard - np.median(standard)
    bulk = np.clip(centred, *np.quantile(centred, [0.2, 0.8]))
    rho = np.clip(1 - np.mean(np.diff(bulk) ** 2) / (2 * np.mean(bulk**2) + 1e-300), 0, 0.9999)
    sds = stdtrit(max(_MEDIAN_EFFICIENCY * n * (1 - rho**2) / (1 + rho**2), 4), 1 - FALSE_ALARMS / n)
    far = np.abs(centred) > sds * max(1.48 * np.median(np.abs(centred)), 0.78 * np.quantile(np.abs(centred), 0.8))
    return bool((far[1:] & far[:-1]).any())


def _reach(errors: np.ndarray, step: float) -> np.ndarray:
    """How far noise could take each sample. Its size is the neighbours', as far as those differ from all others."""
    sizes = np.abs(np.diff(errors))
    sizes = np.log(np.maximum(sizes / _MEDIAN_STEP, step + 1e-9 * sizes.mean() + 1e-300))
    whole, local = np.median(sizes), median_filter(sizes, min(_NEIGHBOURS, len(sizes)), mode="mirror")
    by_chance = 1 / (_MEDIAN_EFFICIENCY * _NEIGHBOURS)
    trust = max(1 - by_chance / (np.mean((local - whole) ** 2) + 1e-300), 0)
    freedom = _MEDIAN_EFFICIENCY / (trust / _NEIGHBOURS + (1 - trust) / len(sizes))
    reach = stdtrit(freedom, 1 - FALSE_ALARMS / len(errors)) * np.exp(whole + trust * (local - whole))
    return np.r_[reach, reach[-1]]


def _spikes(errors: np.ndarray, reach: np.ndarray, gross: float) -> Iterator[np.ndarray]:
    """Samples that lie far from the median of their neighbours, if they are gross, rough or sharply bounded."""
    sizes = np.abs(errors - median_filter(errors, 7, mode="mirror"))
    rows = np.flatnonzero(sizes > reach)
    for group in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if rows.size else ():
        steps = np.abs(np.diff(errors[max(group[0] - 1, 0) : group[-1] + 2]))
        edges = steps[[0, -1]][[group[0] > 0, group[-1] < len(errors) - 1]]
        sides = errors[[max(group[0] - 1, 0), min(group[-1] + 1, len(errors) - 1)]]
        returns = len(edges) < 2 or np.ptp(sides) < 0.7 * np.abs(errors[group, None] - sides).max(0).min()
        has_edges = returns and (edges > np.maximum(0.6 * sizes[group].min(), 0.5 * reach[group[0]])).all()
        is_rough = steps @ steps > 1.5 * sizes[group] @ sizes[group]
        is_gross = returns and len(group) <= 3 and sizes[group].max() > gross
        if is_gross or (has_edges and (is_rough or edges.min() > 0.5 * np.median(sizes[group]))):
            yield group


def _plateaus(errors: np.ndarray, reach: np.ndarray, gross: float) -> Iterator[np.ndarray]:
    """The samples between a lone jump and one back, or between a high one and an end of the record.

    A ``gross`` jump may have one sample on its flank, as an error code has after resampling.
    """
    steps = np.diff(errors)
    sizes, large = np.pad(np.abs(steps), 1), set(np.flatnonzero(np.abs(steps) > 1.5 * reach[1:]).tolist())
    spans = [(i, i) for i in large] + [
        (i, i + 1) for i in large if i + 1 in large and sizes[i + 1 : i + 3].sum() > gross
    ]
    jumps: list[tuple[int, int, float]] = []  # each one's first and last step, and its height
    for first, last in sorted(spans, key=lambda span: (span[0], -span[1])):
        if not jumps or first > jumps[-1][1]:
            height, beside = steps[first : last + 1].sum(), max(sizes[first], sizes[last + 2])
            if steps[first] * steps[last] > 0 and abs(height) > 3 * beside:
                jumps.append((first, last, height))
    ended = -1
    for (there, _, up), (_, back, down) in pairwise(jumps):
        if there > ended and 0.25 < -up / down < 4 and back - there <= _LONGEST_BURST * len(steps):
            ended = back
            yield np.arange(there + 1, back + 1)
    for first, last, height in jumps:
        if abs(height) > 5 * reach[first]:
            yield min(np.arange(last + 1), np.arange(first + 1, len(errors)), key=len)
