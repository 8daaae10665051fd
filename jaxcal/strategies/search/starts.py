"""The runs that a search makes without an emulator: its opening, and the starts of further descents."""

import numpy as np
from scipy.spatial.distance import cdist

from jaxcal.strategies.history import History

_OPENING_STEP = 0.12
_SHARES = np.array([1.0, -1.0, 0.3, -0.3, 0.03, -0.03])  # of that step, tried in turn while runs fail


def opening(seed: int, history: History, centre: int, good: np.ndarray, n_wanted: int) -> list[np.ndarray]:
    """The start, then steps from the run ``centre`` along each parameter that no good or pending run has varied.

    One point varies several parameters if no experiment depends on two of them. ``centre`` is -1 until a run is good.
    """
    p = len(history.start)
    rng = np.random.default_rng(seed)
    order, steps = rng.permutation(p), rng.choice([-_OPENING_STEP, _OPENING_STEP], p)
    base = history.points[centre] if centre >= 0 else history.start
    steps = np.where((history.lower <= base + steps) & (base + steps <= history.upper), steps, -steps)
    moves = {}
    for j in order:
        values = (base[j] + steps[j] * _SHARES).clip(history.lower[j], history.upper[j])
        tried = np.append(history.points[~good, j], base[j])
        if len(fresh := values[np.abs(values[:, None] - tried).min(axis=1) > 1e-6]):
            moves[j] = fresh[0]

    known = np.vstack([history.points[good], history.pending])
    points = [] if len(known) else [base]
    while len(points) < n_wanted:
        unvaried = _unvaried(np.vstack([known, *points]) - base, history.uses)
        point, busy = base.copy(), np.zeros(len(history.uses), bool)
        for j in sorted(moves, key=lambda j: -round(unvaried[j], 3)):
            if unvaried[j] > 0.1 / p and not np.any(busy & history.uses[:, j]):
                point[j], busy = moves[j], busy | history.uses[:, j]
        if not busy.any():
            break
        points.append(point)
    return points


def scatter(rng: np.random.Generator, history: History, n_wanted: int) -> list[np.ndarray]:
    """Points in the bulk of the prior, each the farthest of a few random ones from all other runs."""
    low, high = np.maximum(history.lower, 0), np.minimum(history.upper, 1)
    points: list[np.ndarray] = []
    for _ in range(n_wanted):
        candidates = rng.uniform(low, high, (4, len(low)))
        room = cdist(candidates, np.vstack([history.points, history.pending, *points])).min(axis=1)
        points.append(candidates[room.argmax()])
    return points


def _unvaried(offsets: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """For each parameter, the largest share of its axis that some experiment's runs do not span."""
    shares = np.zeros(uses.shape)
    for share, used in zip(shares, uses, strict=True):
        sizes, directions = np.linalg.eigh(offsets[:, used].T @ offsets[:, used])
        share[used] = np.sum(directions[:, sizes < 1e-8] ** 2, axis=1)
    return shares.max(axis=0)
