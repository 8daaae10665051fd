"""What an emulator cannot be trusted to see: the next whole number, and the other options of a choice.

Either may fit well once the other parameters have moved, so each gets a descent before it is ruled out.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.records import probable
from jaxcal.strategies.search.objectives import Objectives
from jaxcal.strategies.search.starts import scatter
from jaxcal.strategies.search.state import NO_RESTARTS, NOTABLE, SAME_PLACE, SearchState

Searcher = Callable[[SearchState, History, int, float, int], tuple[SearchState, list[np.ndarray]]]
"""From a state, a history, the points wanted, a tolerance and the least restarts, to a new state and points."""

_WIDE = 12  # whole numbers; a posterior over more is followed by its emulator
_MOST_COMBINATIONS = 16  # that are all tried


def unvisited(
    objectives: Objectives, best: int, visited: Sequence[Sequence[int]], all_probable: bool
) -> list[list[int]]:
    """For each whole number beside the best run's, or any probable run's: its coordinate, its cell and that run."""
    history, found = objectives.raw, []
    runs = sorted({best, *(probable(objectives.records, history) if all_probable else ())}, key=objectives.series.of)
    for j in history.domain.integers:
        cells = history.domain.cells[j]
        places = cells.index(history.points[runs, j]).tolist()
        known = {*places, *(cell for column, cell in visited if column == j)}
        for run, place in list(zip(runs, places, strict=True))[: 1 if np.ptp(places) >= _WIDE else None]:
            fresh = {place - 1, place + 1} - {-1, len(cells.centres)} - known
            found += [[j, cell, run] for cell in sorted(fresh)]
            known |= fresh
    return found


class Branches:
    """One search for each combination of choices that is worth it, on the runs that made those choices.

    Each first gets one rough descent, from the best values so far. Those that fit best are then searched in full.
    """

    def __init__(self, search: Searcher, state: SearchState, given: History, objectives: Objectives, seed: int) -> None:
        self.search, self.state, self.given, self.objectives = search, state, given, objectives
        self.history, self.domain, self.rng = objectives.raw, given.domain, np.random.default_rng(seed)
        self.states = {key: SearchState(**one) for key, one in dict(state.branches).items()}
        self.best = min([state.best, *range(state.seen, len(self.history.points))], key=objectives.series.of)
        self.points: list[np.ndarray] = []

    def propose(self, n_wanted: int, tolerance: float, least_restarts: int) -> tuple[SearchState, list[np.ndarray]]:
        history, losses = self.history, self.objectives.series
        ends = self._optima()
        rivals = [run for run in ends if not losses.beats(self.best, run, 2 * NOTABLE)]
        rivals += probable(self.objectives.records, history) if least_restarts and ends else []
        sources = history.points[[self.best, *rivals]] if self.best >= 0 else history.start[None]
        starts = self._starts(sources)
        untried = [key for key, x in starts.items() if not self._roughly(key, x, n_wanted, tolerance)]
        leader = self.states.get(self._key(sources[0]), SearchState())
        full = {} if untried else starts if leader.hinted else {self._key(x): x for x in sources}
        restarts = -(-least_restarts // max(len(full), 1))
        over = [self._advance(key, x, n_wanted, tolerance, restarts) for key, x in full.items()]
        leader = self.states.get(self._key(sources[0]), leader)
        state = self.state._replace(
            converged=not untried and all(over),
            best=self.best,
            optima=self._optima(),
            only_noise=leader.only_noise,
            hinted=leader.hinted,
            untried=bool(untried) or any(self.states[key].untried for key in full if key in self.states),
            seen=len(history.points),
            branches={key: one._asdict() for key, one in self.states.items()},
        )
        return state, self.points

    def _key(self, x: np.ndarray) -> str:
        return " ".join(str(self.domain.cells[j].index(x[j])) for j in self.domain.choices)

    def _rows(self, key: str) -> np.ndarray:
        cells = [self.domain.cells[j].index(self.history.points[:, j]) for j in self.domain.choices]
        return np.flatnonzero((np.transpose(cells) == list(map(int, key.split()))).all(1))

    def _optima(self) -> list[int]:
        return [int(row) for key, one in self.states.items() for row in self._rows(key)[list(one.optima)]]

    def _starts(self, sources: np.ndarray) -> dict[str, np.ndarray]:
        """For each combination a point: the best run's first, then those that have no run, then by their least loss."""
        choices = self.domain.choices
        starts: dict[str, np.ndarray] = {}
        options, points = [self.domain.cells[j].centres for j in choices], list(sources[:1])
        for source in {self._key(x): x for x in sources[::-1]}.values():
            points += [source, *self.domain.neighbours(source, choices)]
        for combination in product(*options) if prod(map(len, options)) <= _MOST_COMBINATIONS else ():
            points.append(np.zeros(len(sources[0])))
            points[-1][choices] = combination
        for x in points:
            starts.setdefault(self._key(x), np.where(np.isin(np.arange(len(x)), choices), x, sources[0]))

        def rank(key: str) -> tuple[bool, bool, float, int]:
            rows, state = self._rows(key), self.states.get(key, SearchState())
            loss = self.objectives.series.of(rows[state.best]) if state.best >= 0 else np.inf
            loss = min([loss, *map(self.objectives.series.of, rows[state.seen :])])
            return self.best not in rows, bool(len(rows)), loss, len(rows)

        return {key: starts[key] for key in sorted(starts, key=rank)}

    def _roughly(self, key: str, x: np.ndarray, n_wanted: int, tolerance: float) -> bool:
        """Go on with a combination's first descent. Returns whether that is over."""
        state, history = self.states.get(key, SearchState()), self._history(key, x).costly_part()
        if 0 < state.tolerance <= tolerance:  # it is already searched in full
            return True
        made = history.made
        found = self.best >= 0 and self.states.get(self._key(self.history.points[self.best]), SearchState()).optima
        if not len(made) or (found and np.abs(self.domain.wrap(made, x) - x).max(1).min() > SAME_PLACE):
            first = [x] if self.domain.allows(x[None])[0] else [] if len(made) else scatter(self.rng, history, 1)
            self.points += first[: n_wanted - len(self.points)]
            if first or not len(made):
                return not first
        if self.best >= 0 and len(history.points) > 2 * len(x) + 4 and not np.isfinite(history.losses).any():
            return True
        return self._advance(key, x, n_wanted, max(3 * tolerance, NOTABLE), NO_RESTARTS)

    def _advance(self, key: str, x: np.ndarray, n_wanted: int, tolerance: float, least_restarts: int) -> bool:
        state, history = self.states.get(key, SearchState()), self._history(key, x)
        if not history.most_used or (least_restarts != NO_RESTARTS and not np.isfinite(history.losses).any()):
            return not len(history.pending)
        if state.converged and least_restarts == NO_RESTARTS and state.seen == len(history.points):
            return True
        state = state._replace(others=int(np.sum(self._rows(key) < self.state.others)))
        wanted = min(n_wanted - len(self.points), 4 * len(x) + 8)
        self.states[key], points = self.search(state, history, wanted, tolerance, least_restarts)
        self.points += points
        return self.states[key].converged

    def _history(self, key: str, x: np.ndarray) -> History:
        part = self.given.choosing(x).only(self._rows(key), self.domain.same_choices(self.given.pending, x))
        return part._replace(start=part.made[0]) if len(part.made) else part
