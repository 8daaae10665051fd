"""Which runs to make next when minimising a loss of the residuals.

The search opens with a step along each parameter, then descends on an emulator of the residual vector. When a
descent ends it may start another elsewhere, for longer if it has seen signs of other optima.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.search_model import ResidualModel
from jaxcal.strategies.search_region import Region, wall_between
from jaxcal.strategies.search_starts import opening, scatter
from jaxcal.strategies.search_steps import Loss, Planner

RADIUS = 0.3
SAME_PLACE = 0.15  # in the largest coordinate difference
GROW = 2.0
SHRINK = 0.5
WORSE = 1.4
GIVE_UP = 0.03
PATIENCE = 8
POOR = 0.7
ALLOW = 2.2
PROBES = 1.0


class SearchState(NamedTuple):
    """What the search remembers between proposals. Every field is a JSON value, and runs are given by index."""

    converged: bool = False
    tolerance: float = 0.0  # of the latest proposal
    seen: int = 0  # how many runs have been taken into account
    best: int = -1
    milestone: int = -1  # the latest run that beat the one before it by 1%
    centre: int = -1  # the best run of the current descent, or -1 between descents
    radius: float = RADIUS
    progress: int = -1  # the latest run that advanced the current descent by more than the tolerance
    idle: int = 0  # runs since then
    optima: list[int] = []  # noqa: RUF012 (where descents have ended; lists here are never changed in place)
    starts: list[int] = []  # noqa: RUF012 (runs that a further descent may start from)
    wanted: int = 0  # how many more of those to wait for
    fruitless: int = 0  # descents since the best optimum was found
    settings: list[list[float]] = []  # noqa: RUF012 (of each experiment's emulator)


def propose(
    seed: int,
    state: SearchState,
    history: History,
    n_wanted: int,
    *,
    loss: Loss | None = None,
    tolerance: float = 1e-4,
) -> tuple[SearchState, np.ndarray]:
    search = _Search(seed, state, history, loss, tolerance)
    points = search.propose(n_wanted)
    return search.state, np.reshape(points, (-1, len(history.start))).clip(history.lower, history.upper)


class _Search:
    def __init__(self, seed: int, state: SearchState, history: History, loss: Loss | None, tolerance: float) -> None:
        self.seed, self.state, self.history, self.loss, self.tolerance = seed, state, history, loss, tolerance
        self.n, self.p = history.points.shape
        self.rng = np.random.default_rng([seed, self.n, len(history.pending)])
        self.good = np.all([~np.isnan(block[:, 0]) for block in history.residuals], axis=0)
        self.value = cache(self._value)

    def propose(self, n_wanted: int) -> np.ndarray:
        history, nothing = self.history, np.empty((0, self.p))
        if self.tolerance < self.state.tolerance and self.state.optima:
            self._begin(self.state.best)
        self._set(tolerance=self.tolerance)
        for run in range(self.state.seen, self.n):
            self._absorb(run, imported=self.state.seen == 0)
        self._set(seen=self.n)
        if self.state.converged or n_wanted < 1:
            return nothing
        if self.state.best < 0 and self.n:
            return scatter(self.rng, history, n_wanted)
        if not self.state.optima:
            first = nothing if self.n or len(history.pending) else history.start[None]
            waiting = history._replace(pending=np.vstack([history.pending, first]))
            steps, done = opening(self.seed, waiting, self.state.best, self.good, n_wanted - len(first))
            points = np.vstack([first, steps])
            if len(points) or self.good.sum() < 2 or (not done and 2 * self.good.sum() < self.p + 2):
                self._set(idle=0, radius=RADIUS)
                spare = (n_wanted - len(points)) * (not done or not len(history.pending))
                return np.vstack([points, scatter(self.rng, history, spare, points)])
        while not self.state.converged:
            if self.state.centre < 0 and self.state.wanted > 0:
                return scatter(self.rng, history, n_wanted)
            if self.state.centre < 0:
                start = min(self.state.starts, key=self.value)
                self._set(starts=[run for run in self.state.starts if run != start])
                self._begin(start)
            if len(points := self._descend(n_wanted)):
                return points
        return nothing

    def _set(self, **changes: object) -> None:
        self.state = self.state._replace(**changes)  # type: ignore[arg-type]

    def _value(self, run: int) -> float:
        if run < 0 or not self.good[run]:
            return np.inf
        residual = np.concatenate([block[run] for block in self.history.residuals])
        value = float(np.linalg.norm(residual) if self.loss is None else self.loss(residual))
        return value if np.isfinite(value) else np.inf

    def _beats(self, run: int, other: int, margin: float = 0.0) -> bool:
        return self.value(run) + margin * abs(self.value(run)) < self.value(other)

    def _distance(self, x: np.ndarray, runs: list[int]) -> float:
        return float(np.abs(self.history.points[runs] - x).max(axis=1).min(initial=np.inf))

    def _begin(self, run: int) -> None:
        self._set(converged=False, centre=run, progress=run, idle=0, radius=RADIUS, wanted=0)

    def _absorb(self, run: int, imported: bool) -> None:
        state, x = self.state, self.history.points[run]
        if self._beats(run, state.best):
            self._set(best=run)
        if self._beats(run, state.milestone, 0.01):
            self._set(milestone=run, fruitless=0)
        if imported or state.best < 0:
            self._begin(self.state.best)
        elif state.centre != state.best and self._beats(run, state.best, 0.01 * (state.centre < 0) + self.tolerance):
            self._begin(run)
        elif state.centre < 0:
            usable = self.value(run) < np.inf and self._distance(x, state.optima) > SAME_PLACE / 2
            self._set(starts=state.starts + [run] * usable, wanted=state.wanted - usable, idle=state.idle + 1)
            self._set(converged=state.converged or (state.idle > 10 * self.p + 20 and not self.state.starts))
        else:
            step = self._distance(x, [state.centre])
            self._set(idle=state.idle + 1)
            late = state.centre != state.best and self._distance(x, state.optima) < min(step, SAME_PLACE)
            if self._beats(run, state.centre) and not late:
                self._set(centre=run, radius=min(1.0, max(state.radius, GROW * step)))
                if self._beats(run, state.progress, self.tolerance):
                    self._set(progress=run, idle=0)
            elif self.value(run) - self.value(state.centre) > (WORSE - 1) * abs(self.value(state.centre)):
                self._set(radius=SHRINK * (min(step, state.radius) if self.value(run) == np.inf else state.radius))

    def _descend(self, n_wanted: int) -> np.ndarray:
        """The current descent's next points. If it is over there are none, and the state says what follows."""
        state, history = self.state, self.history
        centre, points = history.points[state.centre], np.empty((0, self.p))
        experiments = np.flatnonzero(history.uses.any(axis=1))
        settings = state.settings or [[]] * len(experiments)
        models = [ResidualModel(history, e, state.centre, one) for e, one in zip(experiments, settings, strict=True)]
        self._set(settings=[model.settings.round(3).ravel().tolist() for model in models])
        planner = Planner(models, centre, self.loss)
        box = Region(np.maximum(history.lower, centre - state.radius), np.minimum(history.upper, centre + state.radius))
        region = box._replace(wall=self._wall())
        step = planner.step(region)

        behind = self._beats(state.best, state.centre)
        gap = (self.value(state.centre) - self.value(state.best)) / (abs(self.value(state.centre)) or 1.0)
        enough = max(self.tolerance, GIVE_UP * min(gap, 1)) * planner.squares + step.floor
        if DEBUG:
            print(
                self.n,
                "%.5f %.5f" % (self.value(self.n - 1), self.value(state.centre)),
                "gain %.1e floor %.1e rad %.3f"
                % (step.gain / planner.squares, step.floor / planner.squares, state.radius),
                state.optima,
                region.wall is not None,
                step.point.round(2),
            )
        if behind and self._distance(step.point, state.optima) < SAME_PLACE:
            self._end(new=False)
        elif not step.gain > enough or state.idle > 2 * self.p + 6 + 2 * len(history.pending):
            self._end(new=True)
        else:
            taken = history.pending
            for _ in range(n_wanted):
                if len(taken):
                    planner.expect(taken)
                    step = planner.step(region)
                taken = step.point[None]
                points = np.vstack([points, taken])
        return points

    def _wall(self) -> tuple[np.ndarray, float] | None:
        """A plane that keeps a step from the failed runs near the centre."""
        points = self.history.points
        near = np.argsort(np.linalg.norm(points - points[self.state.centre], axis=1), kind="stable")[: 4 * self.p + 8]
        failed = near[~self.good[near]]
        # Runs also fail by chance, so a wall that rests on few failures is often ignored.
        if self.rng.random() * len(failed) ** 2 < 1:
            return None
        return wall_between(points[near[self.good[near]]], points[failed])

    def _end(self, new: bool) -> None:
        """Close the descent, and decide whether to start another."""
        state = self.state
        x = self.history.points[state.centre]
        optima = [run for run in state.optima if not new or self._distance(x, [run]) >= SAME_PLACE]
        optima += [state.centre] * new
        residuals = [block[state.best] for block in self.history.residuals]
        squares = sum(one @ one for one in residuals)
        smooth = abs(sum(one[1:] @ one[:-1] for one in residuals))
        rivals = squares > POOR**2 or any(self._beats(state.best, run, 0.01) for run in optima)
        only_noise = squares < POOR**2 and smooth < 0.15 * squares and sum(map(len, residuals)) >= 30
        if only_noise or squares < 1e-10:
            over = True
        elif rivals:
            over = state.fruitless >= PATIENCE
        else:
            over = state.fruitless >= 3 or self.n > ALLOW * (state.milestone + 1)
        wanted = int(np.ceil(PROBES * self.p)) if rivals else 1
        self._set(converged=bool(over), centre=-1, optima=optima, fruitless=state.fruitless + 1, wanted=wanted, idle=0)


DEBUG = False
