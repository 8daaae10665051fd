"""What a residual shows besides constant Gaussian noise: growth with the reading, outliers, events and patterns.

Each check raises a false alarm on true noise with a chance of about ``FALSE_ALARMS``.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import betaincc, chdtrc, chdtri, stdtrit

FALSE_ALARMS = 0.002
FEWEST = 12  # samples from which anything can be told
_MOST_COMPARED = 2000
_DECADES = 0.5  # nats for each sample that growing noise gains on a record that spans decades
_MEDIAN_TO_SD, _MEDIAN_EFFICIENCY = 1.4826, 0.37
_LONGEST_BURST, _MOST_OUTLIERS = 0.12, 0.25  # shares of a record


class Growth(NamedTuple):
    """Noise whose size is in proportion to ``hypot(1, (|reading| / knee) ** power)``."""

    knee: float = np.inf
    power: float = 1.0

    def at(self, readings: np.ndarray) -> np.ndarray:
        return np.hypot(1, (np.abs(readings) / self.knee) ** self.power)


def growth_of(residual: np.ndarray, readings: np.ndarray) -> Growth:
    """The likeliest growth under a heavy-tailed density, if it is significant and its large residuals are rough.

    An error of the model can grow with the reading too, but it is smoother there than among the small readings.
    """
    sizes = np.abs(readings)
    if len(residual) < FEWEST or not sizes.max() > 2 * sizes.min():
        return Growth()
    knees = np.geomspace(max(sizes.min() / 3, 1e-6 * sizes.max()), sizes.max(), 14)
    options = [Growth(), *(Growth(knee, power) for power in (1.0, 0.5) for knee in knees.tolist())]
    some = slice(None, None, -(-len(residual) // _MOST_COMPARED))
    scales = np.array([option.at(sizes[some]) for option in options])
    scales *= 1.35 * np.median(np.abs(residual[some]) / scales, axis=1, keepdims=True)
    scores = -np.mean(np.log(scales) + 2.5 * np.log1p((residual[some] / scales) ** 2 / 4), axis=1)
    growth = options[int(np.argmax(scores))]
    scale = growth.at(sizes)
    standard = np.clip(residual / scale, *np.quantile(residual / scale, [0.03, 0.97]))
    loud, gain = scale > np.exp(np.log(scale).mean()), scores.max() - scores[0]
    if min(loud.sum(), (~loud).sum()) < 4:
        return Growth()
    high, low = _correlation(standard[loud]), _correlation(standard[~loud])
    smoother = np.arctanh(high) - np.arctanh(low) > 3 * np.sqrt(1 / loud.sum() + 1 / (~loud).sum()) + 0.2
    significant = 2 * gain * _independent(len(residual), high) > chdtri(2, FALSE_ALARMS)
    rough = loud.sum() * (1 - high) / (1 + high) > 4 and not smoother
    return growth if (significant and rough) or (gain > _DECADES and _jitters_alike(standard, loud)) else Growth()


def _jitters_alike(standard: np.ndarray, loud: np.ndarray) -> bool:
    """Whether, beneath a smooth misfit, large and small readings carry white noise of about the same relative size."""
    bends = np.diff(standard, 2)
    parts = [bends[rows[1:-1]] for rows in (loud, ~loud)]
    if min(map(len, parts)) < FEWEST:
        return False
    sizes = [np.median(np.abs(part)) for part in parts]
    # Neighbouring second differences of white noise have opposite signs three times in four.
    return max(sizes) < 3 * min(sizes) and all(np.mean(part[1:] * part[:-1] < 0) > 0.58 for part in parts)


def outliers_in(standard: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """A mask of the samples that lie far out, in a stretch that the measurement jumps into and out of.

    ``standard`` is the residual over the noise's growth, and ``simulated`` is on the same scale. A stretch that
    builds up or dies away, or in which the simulation jumps too, is an event and stays in.
    """
    n, centred = len(standard), standard - np.median(standard)
    if n < FEWEST:
        return np.zeros(n, bool)
    found = np.zeros(n, bool)
    for group in (*_abrupt_groups(centred), *_plateaus(centred)):
        around = slice(max(group[0] - 2, 0), group[-1] + 3)
        ours, theirs = (np.sum(np.diff(series[around], 2) ** 2) for series in (simulated, centred))
        found[group] |= ours < 0.05 * theirs and len(group) <= max(_LONGEST_BURST * n, 1)
    return found if found.mean() <= _MOST_OUTLIERS else np.zeros(n, bool)


def _abrupt_groups(centred: np.ndarray) -> Iterator[np.ndarray]:
    """Neighbouring samples that lie far out, if they are rough or end sharply on both sides.

    A long stretch that lies far out is searched again, since a poor fit must not hide a spike within it.
    """
    rows = np.flatnonzero(np.abs(centred) > _reach(centred, len(centred)))
    for group in np.split(rows, np.flatnonzero(np.diff(rows) > 3) + 1) if rows.size else ():
        steps, size = np.diff(centred[max(group[0] - 1, 0) : group[-1] + 2]), np.abs(centred[group])
        edges = np.abs(steps[[0, -1]][[group[0] > 0, group[-1] < len(centred) - 1]])
        if steps @ steps > 0.8 * size @ size or (edges > 0.5 * np.median(size)).all():
            yield group
        if len(group) >= FEWEST:
            stretch = centred[group[0] : group[-1] + 1]
            if len(stretch) < len(centred):
                yield from (group[0] + inner for inner in _abrupt_groups(stretch - np.median(stretch)))


def _plateaus(centred: np.ndarray) -> Iterator[np.ndarray]:
    """The samples between a lone jump and one back. A long burst pulls a fit so near that only its edges stand out."""
    steps = np.diff(centred)
    sizes = np.pad(np.abs(steps), 1)
    jumps = np.flatnonzero(
        sizes[1:-1] > np.maximum(2 * _reach(steps, len(steps)), 5 * np.maximum(sizes[:-2], sizes[2:]))
    )
    ended = -1
    for there, back in pairwise(jumps.tolist()):
        if there > ended and 0.25 < -steps[there] / steps[back] < 4 and back - there <= _LONGEST_BURST * len(steps):
            ended = int(back)
            yield np.arange(there + 1, back + 1)


def has_events(standard: np.ndarray) -> bool:
    """Whether, with the outliers gone, neighbouring samples lie farther out than correlated noise would take them."""
    if len(standard) < FEWEST:
        return False
    centred = standard - np.median(standard)
    rho = _correlation(np.clip(centred, *np.quantile(centred, [0.2, 0.8])))
    far = np.abs(centred) > _reach(centred, _independent(len(standard), rho))
    return bool((far[1:] & far[:-1]).any())


def has_pattern(innovations: np.ndarray) -> bool:
    """Whether a series that should be white has too much slow power, or correlation at short lags (Ljung-Box)."""
    n = len(innovations)
    counts, shares = low_band_power(innovations, 2)
    if (betaincc(counts / 2, (n - counts) / 2, shares) * len(counts) < FALSE_ALARMS).any():
        return True
    lags = np.arange(1, min(n // 5, 20) + 1)
    products = np.array([innovations[lag:] @ innovations[:-lag] for lag in lags]) / (innovations @ innovations)
    return n >= FEWEST and bool(chdtrc(len(lags), n * (n + 2) * np.sum(products**2 / (n - lags))) < FALSE_ALARMS / 4)


def low_band_power(series: np.ndarray, narrowest: float) -> tuple[np.ndarray, np.ndarray]:
    """Doubling counts of the lowest cosine frequencies, and the share of the series' power in each band."""
    power = np.cumsum(dct(series, norm="ortho") ** 2)
    counts = np.ceil(narrowest * 2.0 ** np.arange(40))
    counts = counts[counts <= len(series) / 2].astype(int)
    return counts, power[counts - 1] / power[-1]


def _reach(centred: np.ndarray, n_independent: float) -> float:
    """The largest value that noise would reach, given that its size is itself estimated from the median."""
    sds, sizes = stdtrit(max(_MEDIAN_EFFICIENCY * n_independent, 4), 1 - FALSE_ALARMS / len(centred)), np.abs(centred)
    return float(sds * _MEDIAN_TO_SD * np.median(sizes[sizes > 0] if sizes.any() else sizes))


def _correlation(series: np.ndarray) -> float:
    return float(np.clip(1 - np.mean(np.diff(series) ** 2) / (2 * np.mean(series**2) + 1e-300), 0, 0.9999))


def _independent(n: int, rho: float) -> float:
    """How many independent samples would tell as much about the variance."""
    return n * (1 - rho**2) / (1 + rho**2)
