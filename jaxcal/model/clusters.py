"""Separate modes in the draws of one parameter."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.special import betainc

BY_CHANCE = 1e-4  # of a pattern in the draws; small, because each is picked from many
FEW_VALUES = 5  # an integer with no more values among the draws is treated value by value


def worth_of(draws: np.ndarray) -> np.ndarray:
    """What each draw counts for. Copies share at most one count, and all add up to at most Kish's effective size."""
    _, original, copies = np.unique(draws, axis=0, return_inverse=True, return_counts=True)
    return np.minimum(len(draws) / np.sum(copies**2), 1 / copies[original])


def clusters(values: np.ndarray, *, whole: bool = False) -> list[np.ndarray]:
    """Masks of the clusters that valleys of the density separate, if they are deep and no accident of few draws.

    Equal values are taken for copies of one draw, unless they are ``whole`` numbers.
    """
    low, high = np.quantile(values, [0.005, 0.995])
    if not high - low > 1e-12 * max(abs(low), abs(high)):
        return []
    counts, edges = np.histogram(values, 100, (low, high))
    density = gaussian_filter1d(counts.astype(float), 2.0)
    walls = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    deep = density < 0.1 * walls
    middles, found = find_peaks(deep, plateau_size=1)
    valleys = list(zip(found["left_edges"], found["right_edges"] + 1, middles, strict=True))
    evidence = np.histogram(values, edges, weights=None if whole or not valleys else worth_of(values))[0]
    while valleys:  # the most doubtful goes first, since its neighbours then have more draws beside them
        cuts = [0, *(middle for *_, middle in valleys), len(counts)]
        chances = [
            max(_chance(evidence[start:stop], side) for side in (evidence[before:start], evidence[stop:after]))
            for (start, stop, _), before, after in zip(valleys, cuts, cuts[2:], strict=False)
        ]
        if max(chances) < BY_CHANCE:
            break
        del valleys[np.argmax(chances)]
    cluster = np.searchsorted([edges[middle] for *_, middle in valleys], values)
    return [cluster == k for k in np.unique(cluster) if np.mean(cluster == k) > 0.02]


def _chance(valley: np.ndarray, side: np.ndarray) -> float:
    """The binomial chance that a flat density leaves the valley's bins so empty beside the fullest stretch of a side.

    A density with one mode is at least as high in the valley as it is all over one of the two sides.
    """
    totals, (starts, stops) = np.r_[0, np.cumsum(side)], np.triu_indices(len(side) + 1, 1)
    held = np.maximum(totals[stops] - totals[starts] - 1, 1e-9)  # one draw only marks where the stretch is
    return float(betainc(held, valley.sum() + 1, 1 / (1 + len(valley) / (stops - starts))).min(initial=1))
