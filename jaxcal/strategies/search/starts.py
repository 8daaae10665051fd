"""The runs that a search makes without an emulator: its opening, and the starts of further descents."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from jaxcal.strategies.history import History

ON_BOUND = 0.01  # of a parameter's range
_OPENING_STEP = 0.12
_SHARES = np.array([1.0, -1.0, 0.3, -0.3, 0.03, -0.03])  # of that step, tried in turn while runs fail
_SHORT_STEP, _LONG_STEP = 0.004, 0.43
_REACHES = np.geomspace(1, 0.02, 512)
_LEVELS = 5  # the most times that a scan halves its spacing


def opening(seed: int, history: History, centre: int, good: np.ndarray, n_wanted: int) -> list[np.ndarray]:
    """The start, then steps from the run ``centre`` along each parameter that no good or pending run has varied.

    One point varies several parameters if no experiment depends on two of them. ``centre`` is -1 until a run is good.
    """
    p = len(history.start)
    rng = np.random.default_rng(seed)
    order, steps = rng.permutation(p), rng.choice([-_OPENING_STEP, _OPENING_STEP], p)
    base = history.points[centre] if centre >= 0 else history.start
    domain = history.domain
    steps = np.sign(steps) * np.maximum(np.abs(steps), domain.widths(base))
    steps = np.where((history.lower <= base + steps) & (base + steps <= history.upper), steps, -steps)
    moves = {}
    for j in order:
        moved = np.tile(base, (len(_SHARES), 1))
        moved[:, j] = (base[j] + steps[j] * _SHARES).clip(history.lower[j], history.upper[j])
        values = domain.canonical(moved)[domain.allows(moved), j]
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
                moved = np.where(np.arange(p) == j, moves[j], point)
                if domain.allows(moved[None])[0]:
                    point, busy = moved, busy | history.uses[:, j]
        if not busy.any():
            break
        points.append(point)
    return points


def scatter(rng: np.random.Generator, history: History, n_wanted: int) -> list[np.ndarray]:
    """Points in the bulk of the prior, each the farthest of a few random ones from all other runs.

    There are fewer than wanted if nearly every possible point has been run.
    """
    low, high = np.maximum(history.lower, 0), np.minimum(history.upper, 1)
    points: list[np.ndarray] = []
    for _ in range(n_wanted):
        made, candidates = np.vstack([history.made, *points]), rng.uniform(low, high, (4, len(low)))
        if not history.domain.is_new(candidates, made).all():
            candidates = rng.uniform(low, high, (2 * len(_REACHES), len(low)))
            if len(made):  # constraints may leave little room, so half of them stay ever nearer to a run
                bases = rng.choice(made, len(_REACHES))
                candidates[len(_REACHES) :] = bases + _REACHES[:, None] * (candidates[len(_REACHES) :] - bases)
            if not len(candidates := candidates[history.domain.is_new(candidates, made)][:4]):
                break
        candidates = history.domain.canonical(candidates)
        points.append(candidates[cdist(candidates, made).min(axis=1, initial=np.inf).argmax()])
    return points


def axis_probes(history: History, run: int, faint: Sequence[int]) -> np.ndarray:
    """A base near this run, then a short and a long step from it along each parameter.

    The base keeps off the bounds, and so do its ``faint`` parameters, to bring back what was switched off.
    """
    low, high = np.maximum(history.lower, 0), np.minimum(history.upper, 1)
    x = history.points[run]
    moved = np.isin(np.arange(len(x)), faint) | (np.minimum(x - history.lower, history.upper - x) < ON_BOUND)
    base = np.where(moved, x + 0.6 * ((low + high) / 2 - x), x)
    inwards = np.diag(np.where(base < (low + high) / 2, 1.0, -1.0))
    probes = base + np.vstack([0 * base, _SHORT_STEP * inwards, _LONG_STEP * inwards])
    return history.domain.canonical(probes.clip(history.lower, history.upper))


def axis_folds(history: History, probes: np.ndarray) -> np.ndarray:
    """For each parameter, how many times further the long step would move the output at the slope of the short one."""
    rows = cdist(probes, history.points).argmin(1)
    changes = np.sqrt(sum(np.sum((block[rows[1:]] - block[rows[0]]) ** 2, axis=1) for block in history.residuals))
    short, long = changes.reshape(2, -1)
    return np.nan_to_num(short / _SHORT_STEP * _LONG_STEP / (long + 1e-100))


def axis_scans(history: History, base: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Grids along the parameters in which the output folds, each as fine as the output needs. Coarse points first."""
    low, high = np.maximum(history.lower, 0), np.minimum(history.upper, 1)
    shares, points = [odd / 2**level for level in range(1, _LEVELS + 1) for odd in range(1, 2**level, 2)], []
    for rank, share in enumerate(shares):
        for j in np.flatnonzero((folds > 2) & (rank < 2 ** np.ceil(np.log2(folds / _LONG_STEP + 1)) - 1)):
            points.append(np.where(np.arange(len(low)) == j, low + share * (high - low), base))
    return np.reshape(points, (-1, len(low)))


def _unvaried(offsets: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """For each parameter, the largest share of its axis that some experiment's runs do not span."""
    shares = np.zeros(uses.shape)
    for share, used in zip(shares, uses, strict=True):
        sizes, directions = np.linalg.eigh(offsets[:, used].T @ offsets[:, used])
        share[used] = np.sum(directions[:, sizes < 1e-8] ** 2, axis=1)
    return shares.max(axis=0)
