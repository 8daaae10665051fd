"""The runs that a search makes without an emulator: its opening, and the starts of further descents."""

import numpy as np
from scipy.spatial.distance import cdist

from jaxcal.strategies.history import History

OPENING_STEP = 0.2
_SHARES = (1.0, -1.0, 0.3, -0.3, 0.03, -0.03)  # of the opening step, tried in turn while runs fail


def opening(seed: int, history: History, centre: int, good: np.ndarray, n_wanted: int) -> tuple[np.ndarray, bool]:
    """Steps from the centre along parameters that no run has varied yet, and whether all have been tried.

    One point varies several parameters if no experiment depends on two of them. ``centre`` is -1 before any run ends.
    """
    p = len(history.start)
    rng = np.random.default_rng(seed)
    order, signs = rng.permutation(p), rng.choice([-1.0, 1.0], p)
    base = history.points[centre] if centre >= 0 else history.start
    failed, known = history.points[~good], np.vstack([history.points[good], history.pending])
    moves = {}
    for j in order:
        inward = signs[j] if history.lower[j] <= base[j] + signs[j] * OPENING_STEP <= history.upper[j] else -signs[j]
        values = (base[j] + inward * OPENING_STEP * np.array(_SHARES)).clip(history.lower[j], history.upper[j])
        fresh = [value for value in values if value != base[j] and not np.any(failed[:, j] == value)]
        if fresh:
            moves[j] = fresh[0]

    points: list[np.ndarray] = []
    while len(points) < n_wanted:
        unvaried = _unvaried(np.vstack([known, *points]) - base, history.uses)
        point, busy = base.copy(), np.zeros(len(history.uses), bool)
        for j in sorted(moves, key=lambda j: -round(unvaried[j], 3)):
            if unvaried[j] > 0.1 / p and not np.any(busy & history.uses[:, j]):
                point[j], busy = moves[j], busy | history.uses[:, j]
        if not busy.any():
            break
        points.append(point)
    done = not np.any(_unvaried(history.points[good] - base, history.uses)[list(moves)] > 0.1 / p)
    return np.reshape(points, (-1, p)), done


def scatter(rng: np.random.Generator, history: History, n_wanted: int, taken: np.ndarray | None = None) -> np.ndarray:
    """Points in the bulk of the prior, each the farthest of a few random ones from all runs and from ``taken``."""
    low, high = np.maximum(history.lower, 0), np.minimum(history.upper, 1)
    points = np.vstack([history.points, history.pending, *([] if taken is None else [taken])])
    for _ in range(n_wanted):
        candidates = rng.uniform(low, high, (CANDIDATES, len(low)))
        points = np.vstack([points, candidates[cdist(candidates, points).min(axis=1).argmax()]])
    return points[len(points) - n_wanted :]


CANDIDATES = 4


def _unvaried(offsets: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """For each parameter, the largest share of its axis that some experiment's runs do not span."""
    shares = np.zeros(uses.shape)
    for share, used in zip(shares, uses, strict=True):
        sizes, directions = np.linalg.eigh(offsets[:, used].T @ offsets[:, used])
        share[used] = np.sum(directions[:, sizes < 1e-8] ** 2, axis=1)
    return shares.max(axis=0)
