"""One trust-region descent on an emulator of the residual vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.search.emulator import ResidualModel
from jaxcal.strategies.search.loss import Loss
from jaxcal.strategies.search.possible import possible_step
from jaxcal.strategies.search.steps import Planner
from jaxcal.strategies.search.subproblem import Region, wall_between

_RADIUS = 0.3
_LENGTHS = (1.0, 0.5, 1.6, 0.2)


class Track(NamedTuple):
    """Where a descent stands. JSON values only, with runs given by their row."""

    centre: int  # the descent's best run
    progress: int  # the latest run that advanced it by more than the tolerance
    route: Sequence[str] = ()  # the guides that it has yet to finish
    radius: float = _RADIUS
    idle: float = 0.0  # runs since the latest progress; runs that were planned together count for less
    settings: Sequence[list[float]] = ()  # of each experiment's emulator
    asked: Sequence[Sequence[float]] = ()  # its points that have not finished
    finished: Sequence[int] = ()  # its runs that it has not taken into account
    held: Sequence[int] = ()  # an integer's coordinate, and the cell that the descent goes to and stays in
    own: Sequence[int] = ()  # if any, the only runs that it learns from
    opening: bool = False  # it has yet to step along each parameter

    def known(self, n: int) -> np.ndarray:
        """A mask of the runs that it may learn from."""
        return np.isin(np.arange(n), [*self.own, *self.finished]) | (not self.own)


class Losses:
    """The loss of each run. Only the runs that are looked at are scored."""

    def __init__(self, history: History, loss: Loss | None = None) -> None:
        self.history, self.loss = history, loss
        self.good = np.all([~np.isnan(block[:, 0]) for block in history.residuals], axis=0)
        self._known: dict[int, float] = {}

    def residual(self, run: int) -> np.ndarray:
        return np.concatenate([block[run] for block in self.history.residuals])

    def beats(self, run: int, other: int, margin: float = 0.0) -> bool:
        """Whether one run has less loss than another, by a relative margin."""
        return bool(self.of(run) < np.inf and self.of(run) + margin * abs(self.of(run)) < self.of(other))

    def distance(self, x: np.ndarray, runs: Sequence[int]) -> float:
        """To the nearest of these runs, in the coordinate that differs most."""
        return float(
            np.abs(self.history.domain.wrap(self.history.points[list(runs)], x) - x).max(axis=1).min(initial=np.inf)
        )

    def of(self, run: int) -> float:
        """Infinite for a failed run, and for the row -1."""
        if run < 0 or not self.good[run]:
            return np.inf
        if run not in self._known:
            value = float((np.linalg.norm if self.loss is None else self.loss)(self.residual(run)))
            self._known[run] = value if np.isfinite(value) else np.inf
        return self._known[run]


class Descent:
    """Takes in the runs that have finished, and plans the best next step. It keeps ``width`` runs going at once."""

    def __init__(self, track: Track, losses: Losses, tolerance: float, width: int, rng: np.random.Generator) -> None:
        self.track, self.losses, self.tolerance, self.width = track, losses, tolerance, width
        self.history = losses.history
        for run in track.finished if width == 1 else sorted(track.finished, key=losses.of, reverse=True):
            self._follow(run)
        self.history = self.history.around(self.history.points[self.track.centre])
        self._known, self._region = self.track.known(len(self.history.points)), self._trust_region(rng)
        self._set(own=self.track.own and [*self.track.own, *self.track.finished], finished=[])
        self._plan(self.track.settings, self._known)

    def information(self) -> np.ndarray:
        return self._planner.information()

    def reconsider(self) -> None:
        """Plan again, from the few nearest runs and fresh settings. A kink can make all the others look like noise."""
        points, usable = self.history.points, self._known & self.losses.good
        distances = np.where(usable, np.linalg.norm(points - points[self.track.centre], axis=1), np.inf)
        self._plan([], usable & (distances <= np.sort(distances)[: 2 * points.shape[1] + 2][-1]))

    def _plan(self, settings: Sequence[list[float]], rows: np.ndarray) -> None:
        history, centre, experiments = self.history, self.track.centre, np.flatnonzero(self.history.uses.any(axis=1))
        pairs = zip(experiments.tolist(), settings or [[]] * len(experiments), strict=True)
        models = [ResidualModel(history, experiment, centre, one, rows) for experiment, one in pairs]
        self._set(settings=[model.settings.round(3).ravel().tolist() for model in models])
        self._planner = Planner(models, history.points[centre], self.losses.loss)
        self.step = possible_step(self._planner, self._region, history, history.made)

    @property
    def has_arrived(self) -> bool:
        """Whether the centre lies in the cell that is held, if one is."""
        j, cell = self.track.held or (None, None)
        return j is None or self.history.domain.cells[j].index(self.history.points[self.track.centre, j]) == cell

    def is_worth(self, share: float) -> bool:
        """Whether the step could remove this share of the squared residual, and more than noise would hide."""
        hidden = self.step.rounding + self.step.noise * (self.track.idle > len(self.history.start) + 2)
        return bool(self.step.gain > share * self._planner.squares + hidden)

    def is_sure(self) -> bool:
        """Whether the emulator expects a gain even without optimism."""
        return bool(self.step.safe_gain > 2 * self.tolerance * self._planner.squares + self.step.rounding)

    def points(self, n: int, safely: bool) -> list[np.ndarray]:
        """The planned step, then the best steps given that the earlier ones will be run.

        A batch opens with several lengths of the step that has no optimism in it.
        """
        track, step, centre, history = self.track, self.step, self._planner.centre, self.history
        points: list[np.ndarray] = []
        if n > 1 and not track.asked and self.is_sure():
            points += [centre + length * (step.safe_point - centre) for length in _LENGTHS[: n // 4 + 1]]
        points = [point.clip(history.lower, history.upper) for point in points]
        taken, point = np.vstack([history.pending, *points]), step.safe_point if safely else step.point
        while len(points) < n:
            if len(taken):
                self._planner.expect(taken[-4 * self.width :])
                point = possible_step(self._planner, self._region, history, np.vstack([history.made, *points])).point
            points.append(point)
            taken = point[None]
        runs = history.domain.canonical(np.clip(points, history.lower, history.upper))
        points = list(runs[history.domain.is_new(runs, history.made)])
        self._set(idle=self.track.idle + (not points and not track.asked))
        self._set(asked=[*track.asked, *(point.tolist() for point in points)])
        return points

    def _set(self, **changes: Any) -> None:
        self.track = self.track._replace(**changes)

    def _follow(self, run: int) -> None:
        track, losses, x, pace = self.track, self.losses, self.history.points[run], min(1, 2 / (1 + self.width))
        step, here = losses.distance(x, [track.centre]), losses.of(track.centre)
        self._set(idle=track.idle + pace)
        radius = track.radius
        if losses.of(run) == np.inf:
            radius = min(step, track.radius) / 2
        elif not self.has_arrived:
            self._set(centre=run, progress=run, idle=0)
        elif losses.of(run) < here:
            self._set(centre=run, radius=min(1.0, max(track.radius, 2 * step)))
            if losses.beats(run, track.progress, self.tolerance):
                self._set(progress=run, idle=0)
            return
        elif losses.of(run) - here > 0.25 * abs(here):
            radius = track.radius / 2
        self._set(radius=track.radius ** (1 - pace) * radius**pace)

    def _trust_region(self, rng: np.random.Generator) -> Region:
        """A box around the centre, cut by a wall before the failed runs near it."""
        history, good, radius = self.history, self.losses.good, self.track.radius
        centre = history.points[self.track.centre]
        box = np.maximum(history.lower, centre - radius), np.minimum(history.upper, centre + radius)
        for j, cell in [self.track.held] if self.track.held else []:
            box[0][j] = box[1][j] = history.domain.cells[j].centres[cell]
        near = np.argsort(np.linalg.norm(history.points - centre, axis=1), kind="stable")[: 4 * len(centre) + 8]
        failed = near[~good[near]]
        # Runs also fail by chance, so a wall that rests on few failures is often ignored.
        if rng.random() * len(failed) ** 2 < 1:
            return Region(*box)
        wall = wall_between(history.points[near[good[near]]], history.points[failed])
        return Region(*box, () if wall is None else (wall,))
