"""Find where the posterior is: a least-squares search, and more from far starts while they are cheap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.strategies import search
from jaxcal.strategies.history import History
from jaxcal.strategies.records import Record, noise_at, unstated

_COARSE, _FINE = 3e-3, 1e-4
_POOR_FIT = 0.5  # an s-RMSE this large may well belong to a local optimum
_MOST_SHARE, _CHEAP_SHARE = 0.55, 0.2  # of the budget: the most for searching, and what is spent freely
_MOST_SEARCHES = 3
_SAME_PLACE = 0.1
_AT_END, _AS_GOOD = 0.02, 1.5  # a share of the range, and a multiple of the least loss


class ScoutState(NamedTuple):
    """JSON values only. Stores keep them by position, so a new field goes last and has a default."""

    search: dict[str, Any] | None = None
    since: int = 0  # the first point of the current search
    starts: Sequence[Sequence[float]] = ()  # of the searches after the first
    optima: Sequence[int] = ()  # the points where searches ended
    probed: int = -1  # the first point that tries the far end of a range; -1 while searching
    done: bool = False


def propose(
    seed: int,
    state: ScoutState,
    history: History,
    records: Sequence[Record],
    candidates: np.ndarray,
    n_wanted: int,
    n_left: int,
) -> tuple[ScoutState, np.ndarray]:
    """The next points. ``candidates`` are spread over the prior, and the farthest one starts each further search."""
    if state.probed >= 0:
        return _follow_probes(state, history)
    n = len(history.points) + len(history.pending)
    own = history._replace(
        points=history.points[state.since :],
        residuals=tuple(block[state.since :] for block in history.residuals),
        start=np.array(state.starts[-1]) if state.starts else history.start,
    )
    searching, losses = search.SearchState(**(state.search or {})), own.losses
    leader = [state.since + int(np.argmin(losses))] if np.isfinite(losses).any() else []
    optima = [*state.optima, *(state.since + row for row in searching.optima), *leader]

    budget, poor = n + n_left, history.losses.min(initial=np.inf) >= _POOR_FIT
    if optima and n >= max(_CHEAP_SHARE * budget, history.most_used + 2):
        limit = (2 * _CHEAP_SHARE if state.starts and not poor else _MOST_SHARE) * budget
        if n >= limit or (losses.min(initial=np.inf) < _POOR_FIT and _fits_to_noise(records, history, leader[0])):
            return _probe_far_ends(state._replace(optima=optima), history, n_left)
    known = history.points[list(state.optima)]
    if not (leader and (np.abs(known - history.points[leader]).max(1) < _SAME_PLACE).any()):
        searching, points = search.propose(
            seed + len(state.starts), searching, own, n_wanted, tolerance=_FINE if poor else _COARSE
        )
        if not searching.converged:
            return state._replace(search=searching._asdict()), points

    searches = len(state.starts) + 1
    allowance = (2 * _CHEAP_SHARE if poor else _CHEAP_SHARE) * budget
    if not leader or searches == _MOST_SEARCHES or n * (1 + 1 / searches) > allowance:
        return _probe_far_ends(state._replace(optima=optima), history, n_left)
    visited = np.vstack([history.start, *state.starts, history.points[optima]])
    start = candidates[np.argmax(np.linalg.norm(candidates[:, None] - visited, axis=-1).min(1))]
    state = ScoutState(None, len(history.points), [*state.starts, start.tolist()], optima)
    return propose(seed, state, history, records, candidates, n_wanted, n_left)


def _probe_far_ends(state: ScoutState, history: History, n_left: int) -> tuple[ScoutState, np.ndarray]:
    """A best point at one end of a range may be as good at the other, as a phase is."""
    best, probes = history.points[np.argmin(history.losses)], []
    for near, far in ((history.lower, history.upper), (history.upper, history.lower)):
        for i in np.flatnonzero((np.abs(best - near) < _AT_END) & (history.upper - history.lower < 1 + _AT_END)):
            probes.append(np.where(np.arange(len(best)) == i, far, best))
    if not probes or n_left < 4 * (len(probes) + len(best)):
        return state._replace(done=True), history.points[:0]
    return state._replace(probed=len(history.points)), np.array(probes)


def _follow_probes(state: ScoutState, history: History) -> tuple[ScoutState, np.ndarray]:
    """Surround a probe that fits well with enough runs for an emulator of its own."""
    losses, none = history.losses, history.points[:0]
    rows = [row for row in range(state.probed, len(losses)) if losses[row] < _AS_GOOD * losses.min()]
    if len(history.pending):
        return state, none
    if not rows or max(state.optima) >= state.probed:
        return state._replace(done=True), none
    probe = history.points[rows[0]]
    steps = np.diag(np.where(probe < (history.lower + history.upper) / 2, _AT_END, -_AT_END))
    return state._replace(optima=[*state.optima, rows[0]]), probe + np.vstack([steps, steps / 4])


def _fits_to_noise(records: Sequence[Record], history: History, row: int) -> bool:
    """Then least squares has nothing to add: the likelihood weighs the channels in its own way."""
    noises = noise_at(unstated(records), [block[row] for block in history.residuals])
    return all(noise.model != "slow" and noise.effective_samples > 10 for noise in noises)
