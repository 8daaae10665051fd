"""What posterior draws say about each parameter, in words."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from jaxcal.workflow.problem.parameters import Space
from jaxcal.workflow.result.findings import listed, pressed
from jaxcal.workflow.result.text import format_value

# Posterior width over prior width.
_DETERMINED, _UNTOUCHED = 0.35, 0.8
# How many times narrower a parameter would be if the others were known.
_TIED, _LOCKED = 4.0, 30.0


class Reading(NamedTuple):
    notes: dict[str, str]
    sentences: list[str]
    split: list[str]  # parameters whose draws gather in several places


def read_posterior(space: Space, draws: np.ndarray, prior_draws: np.ndarray) -> Reading:
    """Sort the parameters into determined, tied together, on a bound, split and untouched. Draws are coordinates."""
    names, narrowing = space.names, _width(draws) / _width(prior_draws)
    notes: dict[str, str] = {}
    sentences = []
    for i, name in enumerate(names):
        if len(places := _places(draws[:, i])) > 1:
            values = space.decode(draws)[:, i]
            each = (f"{format_value(np.median(values[at]), values[at].std())} ({at.mean():.0%})" for at in places)
            notes[name] = f"in {len(places)} places"
            sentences.append(
                f"The draws of {name} gather in {len(places)} separate places, near {listed(each)}. "
                "The data do not choose between these modes, and a value between them is no estimate."
            )
    split = list(notes)
    for group in _tied_groups(draws, narrowing, [i for i, name in enumerate(names) if name not in split]):
        notes |= dict.fromkeys((names[i] for i in group), "only in combination")
        sentences.append(
            f"{listed(names[i] for i in group)} act only together: the data fix a combination of them "
            "far better than each one."
        )
    for side, limits in (("lower", space.lower), ("upper", space.upper)):
        distance = np.abs(draws - limits) / np.maximum(draws.std(0), 1e-300)
        # A half-normal has its mean 1.3 sd from the bound, and a uniform 1.7.
        for i in np.flatnonzero((distance.mean(0) < 1.5) & (distance.min(0) < 0.1) & (narrowing < 0.6)).tolist():
            notes.setdefault(names[i], f"on its {side} bound")
            sentences.append(pressed(names[i], side, space.decode(limits)[i]))
    rest = {name: ratio for name, ratio in zip(names, narrowing, strict=True) if name not in notes}
    for note, low, high, sentence in (
        (
            "not determined",
            _UNTOUCHED,
            np.inf,
            "The data do not determine {}: the posterior is about as wide as the prior.",
        ),
        ("weakly determined", _DETERMINED, _UNTOUCHED, "The data narrow {} only a little."),
        ("determined", -np.inf, _DETERMINED, "The data determine {}."),
    ):
        if chosen := [name for name, ratio in rest.items() if low <= ratio < high]:
            notes |= dict.fromkeys(chosen, note)
            sentences.insert(len(split), sentence.format(listed(chosen)))
    return Reading(notes, sentences, split)


def _width(draws: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0)


def _places(values: np.ndarray) -> list[np.ndarray]:
    """Masks of the clusters that deep valleys of the density separate."""
    low, high = np.quantile(values, [0.005, 0.995])
    if not high - low > 1e-12 * max(abs(low), abs(high)):
        return []
    counts, edges = np.histogram(values, 100, (low, high))
    density = gaussian_filter1d(counts.astype(float), 2.0)
    walls = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    deep = (density < 0.1 * walls) & (walls > 0.003 * len(values))
    cluster = np.searchsorted(edges[find_peaks(deep)[0]], values)
    return [cluster == k for k in np.unique(cluster) if np.mean(cluster == k) > 0.02]


def _tied_groups(draws: np.ndarray, narrowing: np.ndarray, among: list[int]) -> list[list[int]]:
    if len(among) < 2:
        return []
    # Normal scores straighten a monotone ridge, such as that of a product.
    ranks = draws[:, among].argsort(0).argsort(0)
    correlations = (np.corrcoef(sample.T) for sample in (ndtri((ranks + 0.5) / len(draws)), draws[:, among]))
    tied, linked = np.zeros(len(among), bool), np.zeros((len(among),) * 2, bool)
    for correlation in correlations:
        precision = np.linalg.inv(np.nan_to_num(correlation) + 1e-9 * np.eye(len(among)))
        gain = np.sqrt(np.diag(precision))
        tied |= (gain > _LOCKED) | ((gain > _TIED) & (narrowing[among] > _DETERMINED / 2))
        linked |= np.abs(precision / np.outer(gain, gain)) > 0.7
    labels = connected_components(linked & np.outer(tied, tied), directed=False)[1]
    groups = [[among[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]
    return [group for group in groups if len(group) > 1]
