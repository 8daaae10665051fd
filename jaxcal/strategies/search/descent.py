"""One trust-region descent on an emulator of the residual vector."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.search.emulator import ResidualModel
from jaxcal.strategies.search.loss import Loss
from jaxcal.strategies.search.steps import Planner, Step
from jaxcal.strategies.search.subproblem import Region, wall_between

_RADIUS = 0.3


class DescentState(NamedTuple):
    """JSON values only. Runs are given by their row."""

    centre: int  # the descent's best run
    progress: int  # the latest run that advanced it by more than the tolerance
    seen: int  # how many runs have been taken into account
    radius: float = _RADIUS
    idle: int = 0  # runs since the latest progress
    repeated: bool = False  # a run has been repeated to measure the simulator's noise
    settings: list[list[float]] | None = None  # of each experiment's emulator


class Scores:
    """The loss of each run. Only the runs that are looked at are scored."""

    def __init__(self, history: History, loss: Loss | None = None) -> None:
        self.history, self.loss = history, loss
        self.good = np.all([~np.isnan(block[:, 0]) for block in history.residuals], axis=0)
        self.of = cache(self._of)

    def residual(self, run: int) -> np.ndarray:
        return np.concatenate([block[run] for block in self.history.residuals])

    def beats(self, run: int, other: int, margin: float = 0.0) -> bool:
        """Whether one run has less loss than another, by a relative margin."""
        return bool(self.of(run) < np.inf and self.of(run) + margin * abs(self.of(run)) < self.of(other))

    def distance(self, x: np.ndarray, runs: list[int]) -> float:
        """To the nearest of these runs, in the coordinate that differs most."""
        return float(np.abs(self.history.points[runs] - x).max(axis=1).min(initial=np.inf))

    def _of(self, run: int) -> float:
        if run < 0 or not self.good[run]:
            return np.inf
        value = float(np.linalg.norm(self.residual(run)) if self.loss is None else self.loss(self.residual(run)))
        return value if np.isfinite(value) else np.inf


class Descent:
    """Brings a state up to date with the runs that have finished, and plans the next ones."""

    def __init__(self, state: DescentState, scores: Scores, tolerance: float, foreign: Callable[[int], bool]) -> None:
        """``foreign`` says whether a run belongs to an earlier descent, which with several workers may finish late."""
        self.state, self.scores, self.tolerance, self.history = state, scores, tolerance, scores.history
        for run in range(state.seen, len(self.history.points)):
            if not foreign(run):
                self._follow(run)
        self._set(seen=len(self.history.points))

    @property
    def idle(self) -> int:
        """Runs without progress, allowing for those that were planned before the last result came."""
        return self.state.idle - 2 * len(self.history.pending)

    def plan(self, rng: np.random.Generator) -> Step:
        """The best next step."""
        state, history = self.state, self.history
        experiments = np.flatnonzero(history.uses.any(axis=1)).tolist()
        pairs = zip(experiments, state.settings or [[]] * len(experiments), strict=True)
        wary = state.idle >= 3 + len(history.pending) and state.radius < 0.1
        models = [ResidualModel(history, experiment, state.centre, one, wary) for experiment, one in pairs]
        self._set(settings=[model.settings.round(3).ravel().tolist() for model in models])
        self.planner = Planner(models, history.points[state.centre], self.scores.loss)
        self._region = self._trust_region(rng)
        return self.planner.step(self._region, history.points[-1])

    def is_worth(self, step: Step, share: float) -> bool:
        """Whether the step could remove this share of the squared residual, and more than noise would hide."""
        hidden = step.rounding + step.noise * (self.state.idle > len(self.history.start) + 2)
        return bool(step.gain > share * self.planner.squares + hidden)

    def is_sure(self, step: Step) -> bool:
        """Whether the emulator expects a gain even without optimism."""
        return bool(step.safe_gain > 2 * self.tolerance * self.planner.squares + step.rounding)

    def points(self, step: Step, n_wanted: int) -> list[np.ndarray]:
        """The planned step, then the best steps given that the earlier ones will be run."""
        state, pending, centre = self.state, self.history.pending, self.planner.centre
        points: list[np.ndarray] = []
        if not state.repeated and state.idle >= 2 + len(pending) and step.noise > 0.2 * step.gain:
            # The emulator blames noise for the lack of progress. Nearly repeating a run shows whether it is right.
            self._set(repeated=True, idle=0)
            points.append(centre + 1e-3 * (step.point - centre))
        taken = np.vstack([pending, *points])
        while len(points) < n_wanted:
            if len(taken):
                self.planner.expect(taken)
                step = self.planner.step(self._region, self.history.points[-1])
            points.append(step.point)
            taken = step.point[None]
        return points

    def _set(self, **changes: Any) -> None:
        self.state = self.state._replace(**changes)

    def _follow(self, run: int) -> None:
        state, scores, x = self.state, self.scores, self.history.points[run]
        step, here = scores.distance(x, [state.centre]), scores.of(state.centre)
        self._set(idle=state.idle + 1)
        if scores.of(run) == np.inf:
            self._set(radius=min(step, state.radius) / 2)
        elif scores.of(run) < here:
            self._set(centre=run, radius=min(1.0, max(state.radius, 2 * step)))
            if scores.beats(run, state.progress, self.tolerance):
                self._set(progress=run, idle=0)
        elif scores.distance(x, list(range(max(run - 4, 0), run))) < step / 20:  # the emulator is not learning
            self._set(radius=max(min(step, state.radius) / 2, state.radius / 8))
        elif scores.of(run) - here > 0.25 * abs(here):
            self._set(radius=state.radius / 2)

    def _trust_region(self, rng: np.random.Generator) -> Region:
        """A box around the centre, cut by a wall before the failed runs near it."""
        history, good, radius = self.history, self.scores.good, self.state.radius
        centre = history.points[self.state.centre]
        box = np.maximum(history.lower, centre - radius), np.minimum(history.upper, centre + radius)
        near = np.argsort(np.linalg.norm(history.points - centre, axis=1), kind="stable")[: 4 * len(centre) + 8]
        failed = near[~good[near]]
        # Runs also fail by chance, so a wall that rests on few failures is often ignored.
        if rng.random() * len(failed) ** 2 < 1:
            return Region(*box)
        return Region(*box, wall_between(history.points[near[good[near]]], history.points[failed]))
