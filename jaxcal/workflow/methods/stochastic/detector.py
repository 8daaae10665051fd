"""Notice that a simulator is random, and hand the study to a strategy that allows for it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from jaxcal.numerics.blas import one_blas_thread
from jaxcal.problem import Problem
from jaxcal.runs.simulators.base import Adapter
from jaxcal.strategies.stochastic.detection import Scatter, replicate_deviations, trend_deviations
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.findings import finding
from jaxcal.workflow.strategy import Context, Proposal, Strategy

_MOST_REPLICATES = 3
_INCONCLUSIVE = 0.3  # one pair of short runs may show only this share of the usual scatter


class RandomnessDetector:
    """Follows one strategy until replicates show scatter that matters, and another from then on.

    The best point is run again only if the simulator takes a seed, or if the runs around that point look scattered.

    Args:
        deterministic: The strategy to start with.
        random: Makes the other strategy.
        simulator: The study's, if it has one.
    """

    def __init__(self, deterministic: Strategy, random: Callable[[], Strategy], simulator: Adapter | None) -> None:
        self.deterministic, self._make_random = deterministic, random
        self.takes_seed = simulator is not None and simulator.takes_seed

    @cached_property
    def random(self) -> Strategy:
        return self._make_random()

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        scatter = measured_scatter(study)
        if "random" in state or scatter.importance(study.history) > 1:
            with one_blas_thread(_is_small(study)):
                proposal = self.random.propose(state.get("random", {}), _without_logger_fits(study), n_wanted, n_left)
            return proposal._replace(state={"random": proposal.state})
        replicated = state.pop("replicated", [])
        if self._needs_replicate(scatter, replicated, study):
            best = int(np.argmin(study.history.losses))
            return Proposal(study.history.points[[best]], {**state, "replicated": [*replicated, best]}, "replicate")
        with one_blas_thread(_is_small(study)):
            proposal = self.deterministic.propose(state, study, n_wanted, n_left)
        return proposal._replace(state={**proposal.state, "replicated": replicated})

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        scatter = measured_scatter(study)
        is_random = "random" in state or scatter.importance(study.history) > 1
        state.pop("replicated", None)
        strategy, own = (self.random, state.get("random", {})) if is_random else (self.deterministic, state)
        with one_blas_thread(_is_small(study)):
            conclusion = strategy.conclude(own, _without_logger_fits(study) if is_random else study)
        if not (share := float(scatter.shares.max())):
            return conclusion
        if is_random:
            return conclusion._replace(findings=[finding("random_simulator", scatter=share), *conclusion.findings])
        return conclusion._replace(findings=[*conclusion.findings, finding("jitter", scatter=share)])

    def _needs_replicate(self, scatter: Scatter, replicated: list[int], study: Context) -> bool:
        history = study.evaluations.without_short(study.history).costly_part()
        waiting = any(np.allclose(point, history.points[row]) for row in replicated for point in history.pending)
        if waiting or len(replicated) >= _MOST_REPLICATES or not np.isfinite(history.losses).any():
            return False
        if not scatter.is_known and self.takes_seed:
            return True
        if len(replicated) < 2 and scatter.importance(study.history) > _INCONCLUSIVE:
            return True
        if scatter.is_known:
            # The scatter may be larger where the search has gone since, unless there is no source of any.
            moved = np.abs(history.points[replicated] - history.points[np.argmin(history.losses)]).max(1) > 0.05
            if not (moved.all() and (self.takes_seed or scatter.shares.any())):
                return False
        suspected = trend_deviations(history)
        return suspected is not None and scatter._replace(blocks=suspected).importance(study.history) > 1


def scatter_of(problem: Problem, deviations: list[np.ndarray]) -> Scatter:
    """The scatter that these deviations of each case's residuals show."""
    return Scatter(deviations, problem.records, [channel.weight for channel in problem.channels])


def measured_scatter(study: Context) -> Scatter:
    """The scatter between the study's replicates."""
    return scatter_of(study.problem, replicate_deviations(study.evaluations.without_short(study.history)))


def _is_small(study: Context) -> bool:
    """Whether the matrices are too small to gain from several threads."""
    n_runs, p = study.history.points.shape
    return p <= 100 and n_runs * study.problem.size <= 2**23


def _without_logger_fits(study: Context) -> Context:
    """The study with a logger's unknowns as plain coordinates. Fitted to each run, they would absorb its scatter."""
    study.evaluations.stop_fitting()
    return study._replace(history=study.evaluations.history()._replace(pending=study.history.pending))
