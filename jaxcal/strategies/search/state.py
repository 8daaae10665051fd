"""What a search remembers, what that says about other optima, and when the search is over."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.records import Record, unstated
from jaxcal.model.noise.screening import Screened, screen
from jaxcal.strategies.history import History
from jaxcal.strategies.search.descent import Losses
from jaxcal.strategies.search.starts import ON_BOUND

SAME_PLACE = 0.15  # optima nearer than this in every coordinate count as one, unless the output folds
NO_RESTARTS = -1  # as the least number of restarts, it ends a search with its first descent
NOTABLE = 0.01  # a relative change of the loss that makes one optimum better than another
_POOR, _NOTHING_EXPLAINED = 0.7, 0.95  # s-RMSEs; the first leaves half of the data's variance unexplained
_EXACT = 1e-5  # an s-RMSE
_SHARPEST = 100  # the most slope that a part of the model can give a parameter, over the size of that part
_RIVAL = 3.0  # an optimum whose loss is higher by less than this many times is a sign of others
_FOLDED = 3.0  # how much less the output changes than its slopes say
_MOST_TIMES = 2.6  # the runs that it took to get within 1% of the best, if nothing hints at another optimum


class SearchState(NamedTuple):
    """What the search remembers between proposals. Every field is a JSON value, and runs are given by their row.

    Attributes:
        converged: No more runs are wanted.
        best: The run of least loss, or -1.
        optima: Runs at which a descent ended.
        only_noise: Nothing but noise is left at the best run.
        hinted: There are signs that a better optimum exists.
        untried: A neighbouring whole number or an option of a choice has yet to get its descent.
    """

    converged: bool = False
    best: int = -1
    optima: Sequence[int] = ()
    only_noise: bool = False
    hinted: bool = False
    untried: bool = False
    tolerance: float = 0.0  # of the latest proposal
    seen: int = 0  # how many runs have been taken into account
    others: int = 0  # unseen runs before this row were proposed by someone else
    milestone: int = -1  # the latest run that was notably better than the milestone before it
    fruitless: int = 0  # descents that have ended since then
    descents: Sequence[dict[str, Any]] = ()  # that are under way
    folded: bool = False  # the output comes back to where it was, so the loss is likely to have many optima
    guided: int = 0  # restarts that have followed guides
    starts: Sequence[int] = ()  # scattered runs that a further descent may start from
    wanted: int = 0  # how many more of those to wait for
    blind: int = 0  # scattered runs in a row that gave no start
    scanned: int = -1  # the milestone through which the parameters were last scanned
    faint: Sequence[int] = ()  # parameters that may have switched off a part of the model at the best optimum
    probes: Sequence[Sequence[float]] = ()  # that will show which parameters to scan
    queue: Sequence[Sequence[float]] = ()  # points of the scan that have yet to be proposed
    direct: int = 0  # how many more descents start from the scan's best runs, with no guide
    unvisited: Sequence[Sequence[int]] = ()  # integers' coordinates and cells, each with a run to descend there from
    visited: Sequence[Sequence[int]] = ()  # such coordinates and cells, since the best optimum was found
    branches: Mapping[str, Any] = {}  # the state of each combination of choices

    @property
    def has_scanned(self) -> bool:
        """Whether the scan through the best optimum is done, and each of its descents has begun."""
        return self.scanned == self.milestone and not (self.probes or self.queue or self.direct)


class Outlook:
    """Judges a search's state. ``width`` is the number of runs that are made at once."""

    def __init__(self, raw: History, records: Sequence[Record], losses: Losses, best: int, width: int) -> None:
        self.raw, self.records, self.losses, self.best, self.width = raw, records, losses, best, width
        self.size = float(np.linalg.norm(losses.residual(best)))

    @cached_property
    def _screened(self) -> list[Screened]:
        return screen(unstated(self.records), [block[self.best] for block in self.raw.residuals])

    @property
    def _has_structure(self) -> bool:
        return any(one.memory.has_structure for one in self._screened)

    @property
    def _is_poor(self) -> bool:
        return self.size > (_POOR if self._has_structure else _NOTHING_EXPLAINED)

    def only_noise(self, state: SearchState) -> bool:
        """Then no other optimum can be much better."""
        # What a missing oscillation or echo leaves can pass for correlated noise.
        plain = not state.folded or all(one.memory.rho < 0.3 for one in self._screened)
        enough = sum(len(one.rows) * one.memory.efficiency for one in self._screened) > 2 * len(self.raw.start) + 10
        return self.size < _EXACT or (plain and enough and not self._has_structure and not self._is_poor)

    def folds(self, optimum: int, information: np.ndarray) -> bool:
        """Whether the fit is poor, or some run's output is far nearer to an optimum's than the slopes there say."""
        if not any(record.values.any() for record in self.records):
            return False
        history, good = self.losses.history, self.losses.good
        steps = history.domain.wrap(history.points[good], history.points[optimum]) - history.points[optimum]
        seen = history.squared_distances(optimum)[good]
        least = max(np.sum(self.losses.residual(optimum) ** 2), _POOR**2)
        folded = np.sum(steps @ information * steps, axis=1) > _FOLDED**2 * np.maximum(seen, least)
        return self._is_poor or bool(folded.any())

    def faint(self, information: np.ndarray) -> list[int]:
        """The real parameters that may have switched off a part of the model, by being at or near a bound.

        A part that is in the wrong place is fitted away, and no slope then leads to the right place. What is left of
        it is less than the pattern in the residual, and the parameters that place it have little slope.
        """
        history, residual = self.losses.history, self.losses.residual(self.best)
        x, slopes = history.points[self.best], np.sqrt(information.diagonal())
        gaps = np.minimum(x - history.lower, history.upper - x).clip(max=1)
        left, pattern = gaps * slopes, np.sqrt(max(residual[1:] @ residual[:-1], 0))
        near = (gaps < ON_BOUND) | (left < pattern / 2)
        near[[*history.domain.cells, *history.domain.periodic]] = False
        suspect = near & (slopes.min() < self.size + _SHARPEST * left) & (self.size > _EXACT)
        return np.flatnonzero(near).tolist() if suspect.any() else []

    def n_optima(self, state: SearchState) -> int:
        """How many optima are worth looking for: the rivals that were found, or as many as the signs suggest."""
        kinds = [self.losses.residual(self.best)]
        for run in (run for run in state.optima if not self.losses.beats(self.best, run, _RIVAL)):
            residual = self.losses.residual(run)
            if all(np.linalg.norm(residual - kind) > 0.3 * np.linalg.norm(kind) for kind in kinds):
                kinds.append(residual)
        suggested = (
            1 if not state.folded or (state.has_scanned and len(kinds) == 1) else 5 if self._has_structure else 3
        )
        return max(len(kinds), 5 if self._is_poor else suggested)

    def is_overdue(self, state: SearchState) -> bool:
        """Whether a search with no sign of other optima has taken long enough."""
        n, p = self.raw.points.shape
        return n >= _MOST_TIMES * max(state.milestone + self.width, 1.5 * p + 2) and self.n_optima(state) == 1

    def is_over(self, state: SearchState, least_restarts: int) -> bool:
        if state.unvisited or least_restarts == NO_RESTARTS:
            return not state.unvisited
        if state.faint and not (least_restarts or state.has_scanned):
            return False
        if self.only_noise(state):
            return state.fruitless > least_restarts
        if not least_restarts and self.is_overdue(state):
            return True
        return state.fruitless > max(2 * self.n_optima(state) + 1, least_restarts)
