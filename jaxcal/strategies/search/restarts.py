"""Keep descents going, and begin new ones."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jaxcal.strategies.search.descent import Descent, Track
from jaxcal.strategies.search.discrete import unvisited
from jaxcal.strategies.search.objectives import ROUTES, Objectives
from jaxcal.strategies.search.starts import axis_folds, axis_probes, axis_scans, opening, scatter
from jaxcal.strategies.search.state import NOTABLE, SAME_PLACE, Outlook, SearchState

_GUIDE_TOLERANCE, _GUIDE_RADIUS = 0.03, 0.1
_PATIENCE = 3  # runs without progress, after which the emulator is in doubt
_FROM_A_SCAN = 3  # descents
_SURELY_FOLDS = 4  # an effect that merely levels off stays below this
_MOST_BLIND = 100  # scattered runs in a row that fail, or lie on a known plateau


class Search:
    """Brings a state up to date with a history, and proposes the next points. ``width`` runs are made at once."""

    def __init__(
        self, seed: int, state: SearchState, objectives: Objectives, width: int, tolerance: float, least: int
    ) -> None:
        self.seed, self.state, self.objectives, self.width, self.least_restarts = seed, state, objectives, width, least
        self.losses, self.history = objectives.series, objectives.series.history
        self.n, self.p = self.history.points.shape
        self.rng = np.random.default_rng([seed, self.n, len(self.history.pending)])
        self.n_descents = max(1, width // (2 * self.p + 4))
        self.tracks = [Track(**track) for track in state.descents]
        self._catch_up(tolerance)
        self._keep()

    def points(self, n_wanted: int) -> list[np.ndarray]:
        if self.n and self.state.best < 0:
            return scatter(self.rng, self.history, n_wanted)
        points = [] if self.state.optima else self._open(n_wanted)
        if not points:
            waiting, self.tracks = self.tracks, []
            while not self.state.converged and (waiting or (len(points) < n_wanted and (waiting := self._restart()))):
                points += self._advance(waiting.pop(0), n_wanted - len(points))
            if not self.state.converged and len(points) < n_wanted and self._must_scan() and not self.state.queue:
                self._scan_on()
            self.tracks = [] if self.state.converged else self.tracks
            points = [] if self.state.converged else points + self._explore(n_wanted - len(points), points)
        if not points and not len(self.history.pending):  # every possible point has been run
            self._set(converged=True)
        self._keep()
        return points

    def _keep(self) -> None:
        state = self.state
        ended = any(not self.losses.beats(state.best, run, NOTABLE) for run in state.optima)
        untried = self.history.domain.integers and not state.converged and (state.unvisited or not ended)
        self._set(descents=[track._asdict() for track in self.tracks], untried=bool(untried))

    def _set(self, **changes: Any) -> None:
        self.state = self.state._replace(**changes)

    @cached_property
    def _outlook(self) -> Outlook:
        return Outlook(
            self.objectives.raw, self.objectives.records, self.objectives.fitted, self.state.best, self.width
        )

    @property
    def _near(self) -> float:
        return SAME_PLACE / (5 if self.state.folded else 1)

    def _catch_up(self, tolerance: float) -> None:
        before, losses = self.state, self.losses
        for run in range(0 if self.objectives.reweighted else before.seen, self.n):
            if losses.beats(run, self.state.best):
                self._set(best=run)
            if losses.beats(run, self.state.milestone, NOTABLE):
                self._set(milestone=run, fruitless=0, faint=[])
        if before.others > before.seen:  # what was asked for then has been passed over
            self.tracks = [track._replace(asked=[]) for track in self.tracks]
        for run in range(max(before.seen, before.others), self.n):
            if not self._hand_to_its_descent(run) and (before.optima or self.n_descents > 1):
                self._note_start(run)
        self._set(seen=self.n, tolerance=tolerance)
        if (best := self.state.best) >= 0:
            self._judge()
        for i, track in enumerate(self.tracks):  # the leading descent follows the best run, whoever made it
            if (
                track.centre == before.best
                and not (track.route or track.held)
                and best not in (track.centre, *self._unread)
            ):
                self.tracks[i] = track._replace(centre=best, progress=best)
        if best >= 0 and before.optima and (tolerance < before.tolerance or not (self.tracks or self._is_polished())):
            self.tracks = [Track(best, best)]
            self._set(converged=False, queue=[], probes=[], direct=0)
        elif before.converged and before.blind < _MOST_BLIND:
            self._set(converged=self._outlook.is_over(self.state, self.least_restarts))

    def _judge(self) -> None:
        only_noise = self._outlook.only_noise(self.state)
        self._set(only_noise=only_noise, hinted=not only_noise and self._outlook.n_optima(self.state) > 1)

    @property
    def _unread(self) -> list[int]:
        return [run for track in self.tracks for run in track.finished]

    def _hand_to_its_descent(self, run: int) -> bool:
        for i, track in enumerate(self.tracks):
            gaps = cdist(np.reshape(track.asked, (-1, self.p)), self.history.points[[run]])[:, 0]
            if gaps.size and gaps.min() < 1e-9:
                asked = [point for j, point in enumerate(track.asked) if j != gaps.argmin()]
                self.tracks[i] = track._replace(asked=asked, finished=[*track.finished, run])
                return True
        return False

    def _note_start(self, run: int) -> None:
        state, losses = self.state, self.losses
        level = any(np.isclose(losses.of(run), losses.of(other), rtol=1e-5, atol=0) for other in state.optima)
        if losses.good[run] and not level and self._is_new_ground(run):
            self._set(starts=[*state.starts, run], wanted=state.wanted - 1, blind=0)
        else:
            self._set(blind=state.blind + 1, converged=state.converged or state.blind >= _MOST_BLIND)

    def _is_new_ground(self, run: int) -> bool:
        taken = [*self.state.optima, *(track.centre for track in self.tracks)]
        return self.losses.distance(self.history.points[run], taken) > self._near / 2

    def _is_polished(self) -> bool:
        """Whether a descent has ended, or is going on, about as low as the best run."""
        ends = [*self.state.optima, *(track.centre for track in self.tracks if not track.route)]
        return any(not self.losses.beats(self.state.best, run, NOTABLE) for run in ends)

    def _open(self, n_wanted: int) -> list[np.ndarray]:
        """The opening's next points. Workers that it cannot use get scattered ones, until a descent can begin."""
        history, good = self.history, self.losses.good
        points = opening(self.seed, history, self.state.best, good, n_wanted)
        if not points and good.sum() >= 2 and 2 * good.sum() > len(history.pending):
            return []
        self.tracks = []
        return points + self._scatter(n_wanted - len(points), points)

    def _scatter(self, n: int, planned: Sequence[np.ndarray]) -> list[np.ndarray]:
        return scatter(self.rng, self.history._replace(pending=np.vstack([self.history.pending, *planned])), n)

    def _restart(self) -> list[Track]:
        """A further descent, if there is room for one and it has a place to start."""
        state = self.state
        if len(self.tracks) >= self.n_descents:
            return []
        if not self._is_polished():
            return [Track(state.best, state.best)]
        for j, cell, run in state.unvisited:
            if all(list(track.held) != [j, cell] for track in self.tracks):
                return [Track(run, run, held=[j, cell])]
        route = ROUTES[state.guided % len(ROUTES)] if state.folded and not state.direct else []
        starts = [run for run in state.starts if self._is_new_ground(run)]
        if state.hinted and route and state.guided < len(ROUTES):
            start = int(np.argmin(self.objectives.guide(route[0]).history.losses))
        elif starts and state.wanted <= 0 and not (self._must_scan() or state.queue):
            start = min(starts, key=self.losses.of)
        else:
            return []
        starts = [run for run in starts if run != start and state.direct != 1]
        self._set(guided=state.guided + bool(route), starts=starts, direct=max(state.direct - 1, 0))
        # An emulator that knows an optimum leads straight to it, which would prove nothing about an equal one.
        alone = bool(self.least_restarts and (state.only_noise or (state.fruitless == 1 and not state.hinted)))
        return [Track(start, start, route, own=[start] * alone, opening=alone)]

    def _must_scan(self) -> bool:
        state = self.state
        suspect = (state.hinted and state.folded) or (bool(state.faint) and not self.least_restarts)
        return bool(state.probes) or (suspect and state.scanned != state.milestone)

    def _scan_on(self) -> None:
        """Queue the probes through the best run. Once they are done, queue grids if the output folds."""
        state, history = self.state, self.history
        if not state.probes:
            probes = axis_probes(history, state.best, state.faint).tolist()
            self._set(scanned=state.milestone, probes=probes, queue=probes)
        elif not len(history.pending) or cdist(state.probes, history.pending).min() > 1e-9:
            folds = axis_folds(history, np.array(state.probes))
            self._set(probes=[], folded=state.folded or bool(folds.max() > _SURELY_FOLDS))
            if self.state.folded:
                grids = axis_scans(history, np.array(state.probes[0]), folds).tolist()
                self._set(queue=grids, starts=[], wanted=len(grids) or 1, direct=_FROM_A_SCAN * bool(grids))
                self._judge()
            else:
                self._set(converged=self._outlook.is_over(self.state, self.least_restarts))

    def _explore(self, n: int, planned: list[np.ndarray]) -> list[np.ndarray]:
        """Points for the workers that no descent needs: the scan through the best run, and then scattered ones."""
        queue = self.history.domain.canonical(np.reshape(self.state.queue, (-1, self.p)))
        queue = queue[self.history.domain.is_new(queue, np.vstack([self.history.made, *planned]))]
        points = list(queue[:n])
        self._set(queue=queue[n:].tolist())
        return points + self._scatter(n - len(points), planned + points)

    def _advance(self, track: Track, n_wanted: int) -> list[np.ndarray]:
        """A descent's next points. One that has ended gives none, and the state then says what it found."""
        share = min(-(-self.width // self.n_descents), 4 * self.p + 8)
        if (n := min(n_wanted, share - len(track.asked))) <= 0:
            self.tracks.append(track)
            return []
        if track.opening:
            return self._open_alone(track, n, n_wanted)
        if not track.route:
            descent = Descent(track, self.losses, self.state.tolerance, share, self.rng)
            return self._visit(descent, n) if track.held else self._descend(descent, n)
        descent = Descent(track, self.objectives.guide(track.route[0]), _GUIDE_TOLERANCE, share, self.rng)
        if descent.is_worth(2 * _GUIDE_TOLERANCE) and descent.track.idle < 3 + self.p // 2:
            return self._go_on(descent, n)
        centre = descent.track.centre
        return self._advance(Track(centre, centre, track.route[1:], _GUIDE_RADIUS, own=descent.track.own), n_wanted)

    def _open_alone(self, track: Track, n: int, n_wanted: int) -> list[np.ndarray]:
        good, own = track.known(self.n) & self.losses.good, [*track.own, *track.finished]
        centre, waiting = min(own, key=self.losses.of), np.reshape(track.asked, (-1, self.p))
        points = opening(self.seed, self.history._replace(pending=waiting), centre, good, n)
        track = track._replace(centre=centre, progress=centre, own=own, finished=[])
        runs = self.history.domain.canonical(np.reshape(points, (-1, self.p)))
        points = list(runs[self.history.domain.is_new(runs, self.history.made)])
        if points or track.asked:
            self.tracks.append(track._replace(asked=[*track.asked, *(point.tolist() for point in points)]))
            return points
        return self._advance(track._replace(opening=False), n_wanted) if good.sum() > 1 else []

    def _go_on(self, descent: Descent, n: int, safely: bool = False) -> list[np.ndarray]:
        points = descent.points(n, safely)
        self.tracks.append(descent.track)
        return points

    def _behind(self, run: int) -> float:
        return min((self.losses.of(run) - self.losses.of(self.state.best)) / (abs(self.losses.of(run)) or 1.0), 1.0)

    def _visit(self, descent: Descent, n: int) -> list[np.ndarray]:
        """Go on with a descent at a neighbouring whole number. It counts as no restart."""
        worth = descent.is_worth(self.state.tolerance + 0.05 * self._behind(descent.track.centre))
        if descent.step.gain > -np.inf and descent.track.idle < 3 and (worth or not descent.has_arrived):
            return self._go_on(descent, n)
        if descent.track.asked:
            self.tracks.append(descent.track)
            return []
        held = list(descent.track.held)
        self._set(
            visited=[*self.state.visited, held], unvisited=[one for one in self.state.unvisited if one[:2] != held]
        )
        self._take_stock()
        return []

    def _descend(self, descent: Descent, n: int) -> list[np.ndarray]:
        state, losses, outlook = self.state, self.losses, self._outlook
        centre, idle = descent.track.centre, descent.track.idle
        behind = self._behind(centre)
        overdue = not self.least_restarts and outlook.is_overdue(state)
        stalled = idle > 2 * self.p + 6 or (idle > 2 and overdue)
        lower = [run for run in (*state.optima, *(track.centre for track in self.tracks)) if losses.beats(run, centre)]
        dropped = behind > 0 and (overdue or losses.distance(descent.step.point, lower) < self._near)
        # With only noise left the runs can go to precision. Otherwise they are soon better spent on other optima.
        impatience = 1 if not behind and self.state.only_noise else 2 * (1 + idle)
        least, leads = impatience * state.tolerance + 0.03 * behind, not (behind or stalled)
        if leads and (idle >= _PATIENCE or not (descent.is_worth(least) or descent.is_sure())):
            descent.reconsider()
        goes_on = not (dropped or stalled) and descent.is_worth(least)
        # Exploring runs are rarely the best ones, so a gain that the emulator is sure of is taken now and then.
        safely = leads and descent.is_sure() and (not goes_on or idle % 2 >= 1)
        if goes_on or safely:
            return self._go_on(descent, n, safely)
        if not dropped:
            apart = [
                run for run in state.optima if losses.distance(self.history.points[run], [centre]) > self._near / 3
            ]
            information = descent.information()
            self._set(optima=[*apart, centre], folded=state.folded or outlook.folds(centre, information))
            if not losses.beats(state.best, centre, NOTABLE):
                self._set(faint=outlook.faint(information))
        self._set(fruitless=state.fruitless + 1, blind=0, visited=state.visited if state.fruitless else [])
        self._take_stock()
        return []

    def _take_stock(self) -> None:
        """After a descent has ended."""
        self._judge()
        state, outlook = self.state, self._outlook
        if any(not self.losses.beats(state.best, run, NOTABLE) for run in state.optima):
            if self.history.domain.integers:
                self._set(unvisited=unvisited(self.objectives, state.best, state.visited, self.least_restarts > 0))
            choosy = self.least_restarts or outlook.n_optima(state) > 1
            wanted = 0 if state.direct or self.n_descents > 1 else self.p if choosy else 1
            self._set(converged=outlook.is_over(self.state, self.least_restarts), wanted=wanted)
