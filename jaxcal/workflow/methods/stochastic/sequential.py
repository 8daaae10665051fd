"""What the strategies for a random simulator share: a first design, and then rounds in a shrinking region."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxcal.model.domain import circular_mean
from jaxcal.model.regression import whitening
from jaxcal.strategies.posterior.stopping import outline, shift
from jaxcal.strategies.stochastic import rounds
from jaxcal.strategies.stochastic.detection import usable
from jaxcal.strategies.stochastic.region import DesignRegion
from jaxcal.workflow.methods.rounds import is_last_round, must_wait
from jaxcal.workflow.strategy import Context, Proposal

_STEADY = 0.4  # in standard deviations of the region
_AGREED = 1.0  # in posterior sds, between two halves of the runs. All runs together err by about a third of that
_ENOUGH_RUNS = 16  # in the region, for each parameter and two more
_MOST_FREE_ROUNDS = 6  # that narrow the region from stored runs alone
_MOST_WIDER = 2.0  # the draws of such a round than its runs, in any direction
_N_COMPARED = 4000  # draws from each of two regions, so that sampling error is far below a steady shift


class DesignRound(NamedTuple):
    region: DesignRegion  # around the draws
    draws: np.ndarray  # where runs are wanted
    shift: float  # from the region before
    error: float  # of the emulator, in standard deviations of the scatter


class SequentialDesign(ABC):
    """Its state holds the count of points ``spread`` over the prior, the last ``region`` and the ``rounds``."""

    @abstractmethod
    def _target(self, study: Context, rows: np.ndarray, rng: np.random.Generator) -> rounds.EmulatedTarget:
        """The density that an emulator of these rows of the history gives the parameters."""

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        history = study.history
        n_made = len(history.made)
        plan = rounds.Allocation.of(n_made + n_left, len(history.start))
        n_left, n_spread = plan.total - n_made, state.get("spread") or _n_stored(study, plan.first)
        if n_left <= 0 or (n_spread and must_wait(history, n_wanted)):
            return Proposal([], state)
        if not n_spread or not has_enough_runs(study):
            end = n_spread + min(plan.each_round if n_spread else plan.first, n_left)
            return Proposal(_design(study, end)[n_spread:], {"spread": end}, "design")
        size = n_left if is_last_round(plan.each_round, n_left) else max(plan.each_round, min(n_wanted, n_left // 2))
        new = self._round(study, self._region(state, study), size)
        table = [*state.get("rounds", []), [len(history.points), new.shift, None if np.isnan(new.error) else new.error]]
        state = {"spread": n_spread, "region": new.region.to_json(), "rounds": table}
        return Proposal(rounds.with_replicates(new.draws, size), state, f"round {len(table)}")

    def _region(self, state: dict[str, Any], study: Context) -> DesignRegion:
        """The last round's region. Before any round it covers the prior, less what stored runs already rule out."""
        if "region" in state:
            return DesignRegion.from_json(state["region"])
        points = study.history.points
        region = DesignRegion.around(study.history.domain.spread(study.problem.space.design(2048, 0)))
        if len(points) <= 2 * state.get("spread", 0):
            return region
        for _ in range(_MOST_FREE_ROUNDS):
            free = self._round(study, region)
            before, after = (points[one.distance(points) < 1] for one in (region, free.region))
            if not 6 * rounds.fewest_runs(points.shape[1]) < len(after) < 0.95 * len(before):
                break
            if not _cover(after, study.history.domain.snap(free.draws)):
                break
            region = free.region
        return region

    def _has_settled(self, study: Context, region: DesignRegion, last: DesignRound) -> bool:
        """Whether the last round hardly moved the region, and two halves of the runs give the same answer."""
        rng = generator(study)
        rows = rounds.rows_in(region, study.history, rng)
        if last.shift > _STEADY or last.error > 1 or len(rows) < _ENOUGH_RUNS * (len(study.history.start) + 2):
            return False
        targets = (self._target(study, half, rng) for half in np.array_split(rows, 2))
        answers = [target.sample(1.0, region, study.history, rng).draws for target in targets]
        centre = circular_mean(np.vstack(answers))
        first, second = (study.history.domain.wrap(one, centre) for one in answers)
        return shift(outline(first), second) < _AGREED

    def _round(self, study: Context, region: DesignRegion, size: int = 0) -> DesignRound:
        rng = generator(study)
        target = self._target(study, rounds.rows_in(region, study.history, rng), rng)
        draws = target.sample(target.design_power, region, study.history, rng, size).draws
        new = DesignRegion.around(draws)
        before, after = (one.sample(rng, _N_COMPARED) for one in (region, new))
        return DesignRound(new, draws, shift(outline(before), after), target.error)


def _cover(runs: np.ndarray, draws: np.ndarray) -> bool:
    """Whether stored runs spread about as far as the draws. Those of a narrower posterior leave the rest untried."""
    widths = np.linalg.svd((draws - draws.mean(0)) @ whitening(runs), compute_uv=False) / np.sqrt(len(draws))
    return bool(widths.max() < _MOST_WIDER)


def _design(study: Context, n: int) -> np.ndarray:
    return study.problem.space.design(n, study.seed + 1)  # not the starts that the search has run


def _n_stored(study: Context, n: int) -> int:
    """How many of the first design's points were run before, perhaps for other data."""
    return int(np.sum(KDTree(study.history.points).query(_design(study, n))[0] < 1e-9))


def features_near(study: Context, rows: np.ndarray) -> Callable[..., np.ndarray]:
    """From points to the inputs of a regression on these runs. Each period is cut where the runs are not."""
    return partial(study.history.domain.features, centre=circular_mean(study.history.points[rows]))


def has_enough_runs(study: Context) -> bool:
    return bool(usable(study.history).sum() >= rounds.fewest_runs(len(study.history.start)))


def generator(study: Context) -> np.random.Generator:
    """Random numbers that depend only on the seed and the count of runs, so that a study resumes exactly."""
    return np.random.default_rng([study.seed, len(study.history.points)])
