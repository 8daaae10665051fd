"""What a search remembers, how each finished run changes that, and when the search is over."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.search.loss import Loss

SAME_PLACE = 0.15  # optima nearer than this in every coordinate count as one
_RADIUS = 0.3
_NOTABLE = 0.01  # a relative change of the loss that makes one optimum better than another
_POOR = 0.7  # an s-RMSE that leaves half of the data's variance unexplained
_MOST_HOPS = 6
_MOST_BLIND = 100  # scattered runs in a row that fail, or lie on a known plateau


class SearchState(NamedTuple):
    """What the search remembers between proposals. Every field is a JSON value, and runs are given by their row.

    Attributes:
        converged: No more runs are wanted.
        best: The run of least loss, or -1.
        optima: Runs at which a descent ended.
    """

    converged: bool = False
    best: int = -1
    optima: list[int] = []  # noqa: RUF012 - no list here is ever changed in place
    tolerance: float = 0.0  # of the latest proposal
    seen: int = 0  # how many runs have been taken into account
    milestone: int = -1  # the latest run that was notably better than the milestone before it
    centre: int = -1  # the best run of the current descent, or -1 between descents
    radius: float = _RADIUS
    progress: int = -1  # the latest run that advanced the current descent by more than the tolerance
    idle: int = 0  # runs since then
    fence: list[float] = []  # noqa: RUF012 - (w, b): the current descent keeps to w @ x + b <= 0
    hops: int = 0  # how many such descents have left the best optimum
    starts: list[int] = []  # noqa: RUF012 - scattered runs that a further descent may start from
    wanted: int = 0  # how many more of those to wait for
    fruitless: int = 0  # descents that have ended since the milestone
    repeated: bool = False  # a run has been repeated to measure the noise
    settings: list[list[float]] = []  # noqa: RUF012 - of each experiment's emulator


class Tracker:
    """Brings a state up to date with a history. Only the runs that it looks at are scored."""

    def __init__(self, state: SearchState, history: History, loss: Loss | None, tolerance: float) -> None:
        self.state, self.history, self.loss = state, history, loss
        self.good = np.all([~np.isnan(block[:, 0]) for block in history.residuals], axis=0)
        self.value = cache(self._value)
        if tolerance < state.tolerance and state.optima:
            self.begin(state.best)
        self.set(tolerance=tolerance)
        for run in range(state.seen, len(history.points)):
            self._absorb(run, imported=not state.seen)
        self.set(seen=len(history.points))

    def set(self, **changes: Any) -> None:
        """Replace fields of the state."""
        self.state = self.state._replace(**changes)

    def begin(self, run: int, **changes: Any) -> None:
        """Start a descent at this run."""
        fresh = {"converged": False, "idle": 0, "radius": _RADIUS, "wanted": 0, "fence": []}
        self.set(centre=run, progress=run, **fresh | changes)

    def beats(self, run: int, other: int, margin: float = 0.0) -> bool:
        """Whether one run has less loss than another, by a relative margin."""
        return bool(self.value(run) < np.inf and self.value(run) + margin * abs(self.value(run)) < self.value(other))

    def distance(self, x: np.ndarray, runs: list[int]) -> float:
        """To the nearest of these runs, in the coordinate that differs most."""
        return float(np.abs(self.history.points[runs] - x).max(axis=1).min(initial=np.inf))

    def fenced_out(self, run: int) -> bool:
        """Whether the current descent may not go to this run."""
        return bool(self.state.fence and np.append(self.history.points[run], 1) @ self.state.fence > 0.02)

    def fit_is(self) -> str:
        """Whether the best run's residual is ``"noise"``, which no other optimum could lower, "poor" or "fair"."""
        residuals = [block[self.state.best] for block in self.history.residuals]
        squares = sum(one @ one for one in residuals)
        size = sum(map(len, residuals))
        pattern = max(abs(sum(one[lag:] @ one[:-lag] for one in residuals)) for lag in (1, 2))
        if squares < 1e-10 or (pattern < (0.02 + 2 / np.sqrt(size)) * squares and size >= 50 and squares < 0.9):
            return "noise"
        return "poor" if squares > _POOR**2 else "fair"

    def has_rivals(self) -> bool:
        """Whether there are signs of other optima: a poor fit, or a descent that ended somewhat higher."""
        best = self.state.best
        close = [run for run in self.state.optima if not self.beats(best, run, 3.0)]
        return self.fit_is() == "poor" or any(self.beats(best, run, _NOTABLE) for run in close)

    def overdue(self, times: float) -> bool:
        """Whether, with no sign of other optima, the runs are this many times those that the milestone took."""
        n, p = self.history.points.shape
        return n >= times * max(self.state.milestone + 1, 1.5 * p + 2) and not self.has_rivals()

    def end_descent(self, at_optimum: bool) -> bool:
        """Close the current descent and decide what follows. Returns whether that is a hop from the best optimum."""
        state, fit = self.state, self.fit_is()
        if at_optimum:
            apart = [run for run in state.optima if self.distance(self.history.points[run], [state.centre]) > 0.05]
            self.set(optima=[*apart, state.centre])
        fruitless, rivals = state.fruitless + (not state.fence), self.has_rivals()
        patience = 12 if fit == "poor" else 7 if rivals else 4
        over = fit == "noise" or fruitless >= patience or self.overdue(2.4)
        wanted = len(self.history.start) if rivals else 1
        self.set(converged=over, centre=-1, fence=[], idle=0, fruitless=fruitless, wanted=wanted)
        return not over and fit == "fair" and state.hops < min(2 * max(fruitless, 1), _MOST_HOPS)

    def _is_new_ground(self, run: int) -> bool:
        optima = self.state.optima
        level = any(np.isclose(self.value(run), self.value(other), rtol=1e-5, atol=0) for other in optima)
        return (
            self.value(run) < np.inf and not level and self.distance(self.history.points[run], optima) > SAME_PLACE / 2
        )

    def _value(self, run: int) -> float:
        if run < 0 or not self.good[run]:
            return np.inf
        residual = np.concatenate([block[run] for block in self.history.residuals])
        value = float(np.linalg.norm(residual) if self.loss is None else self.loss(residual))
        return value if np.isfinite(value) else np.inf

    def _absorb(self, run: int, imported: bool) -> None:
        before = self.state
        if self.beats(run, before.best):
            self.set(best=run)
        if self.beats(run, before.milestone, _NOTABLE):
            self.set(milestone=run, fruitless=0, hops=0)
        margin = before.tolerance + _NOTABLE * (before.centre < 0)
        leads = before.centre == before.best and not before.fence
        if imported or before.best < 0 or (not leads and self.beats(run, before.best, margin)):
            self.begin(self.state.best)
        elif before.centre >= 0:
            self._follow_descent(run)
        elif self._is_new_ground(run):
            self.set(starts=[*before.starts, run], wanted=before.wanted - 1, idle=0)
        else:
            self.set(idle=before.idle + 1, converged=before.converged or before.idle >= _MOST_BLIND)

    def _follow_descent(self, run: int) -> None:
        state, x = self.state, self.history.points[run]
        step, here = self.distance(x, [state.centre]), self.value(state.centre)
        self.set(idle=state.idle + 1)
        # With several workers, runs of an earlier descent may finish during this one.
        late = self.beats(state.best, run) and self.distance(x, state.optima) < min(step, SAME_PLACE)
        if self.value(run) == np.inf:
            self.set(radius=min(step, state.radius) / 2)
        elif self.fenced_out(run) or (late and not state.fence):
            return
        elif self.fenced_out(state.centre):
            self.set(centre=run, progress=run, idle=0, radius=_RADIUS)
        elif self.value(run) < here:
            self.set(centre=run, radius=min(1.0, max(state.radius, 2 * step)))
            if self.beats(run, state.progress, state.tolerance):
                self.set(progress=run, idle=0)
        elif self.distance(x, list(range(max(run - 4, 0), run))) < step / 20:  # the emulator is not learning
            self.set(radius=max(min(step, state.radius) / 2, state.radius / 8))
        elif self.value(run) - here > 0.25 * abs(here):
            self.set(radius=state.radius / 2)
