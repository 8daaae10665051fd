"""The strategy of ``fit``: the run that matches the data best."""

from typing import Any

import numpy as np

from jaxcal.problem import Problem
from jaxcal.strategies import search
from jaxcal.strategies.history import History
from jaxcal.strategies.records import likeliest
from jaxcal.strategies.search.objectives import Weighting, weighted
from jaxcal.strategies.search.state import SAME_PLACE
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.findings import finding
from jaxcal.workflow.strategy import Context, Proposal

_WELL_APART = 0.05  # of the prior's range; a simulator that rounds is flat over shorter steps


class LeastSquares:
    """Minimises the given loss, or the negative log-likelihood of stated noise, or the s-RMSE without outliers."""

    def __init__(self, problem: Problem, loss: Any = None) -> None:
        self.problem, self.loss = problem, None
        if loss is not None and loss != "s_rmse":
            from jaxcal.problem.loss import SeriesLoss

            self.loss = SeriesLoss(problem, loss)
        self._weighting: Weighting = "none" if loss is not None else "noise" if problem.has_stated_noise else "outliers"
        self._signature = self.loss.signature if self.loss else ""

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        history, searching = study.history, self._searching(state)
        options: dict[str, Any] = {"loss": self.loss, "records": self.problem.records, "weighting": self._weighting}
        searching, points = search.propose(study.seed, searching, history, n_wanted, **options)
        return Proposal(points, {"loss": self._signature, "search": searching._asdict()})

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        history, searching, found = study.history, self._searching(state), []
        screened, scores, judged = likeliest(self.problem.records, history)
        losses = weighted(history, screened, self._weighting, judged).losses
        best = int(np.argmax(scores) if self._weighting == "noise" else np.argmin(losses))
        if self.loss:
            good = np.flatnonzero(np.isfinite(losses))
            losses[good] = self.loss.of_runs(history.residuals, good)
            best = int(np.argmin(losses))
            found.append(finding("least_loss", **self.loss.details(losses[best])))
        optima, x, domain = history.points[list(searching.optima)], history.points[best], history.domain
        apart = (np.abs(domain.wrap(optima, x) - x).max(axis=1) > SAME_PLACE) & domain.same_choices(optima, x)
        if np.any(apart & (losses[list(searching.optima)] > losses[best] + 0.01 * abs(losses[best]))):
            found.append(finding("local_optima"))
        found.append(finding("converged" if searching.converged else "not_converged", reason="fit"))
        if idle := [self.problem.space.names[index] for index in _without_effect(history)]:
            found.insert(1, finding("no_effect", parameters=idle))
        return Conclusion(searching.converged, found, best, robust=self._weighting != "none")

    def _searching(self, state: dict[str, Any]) -> search.SearchState:
        return search.SearchState(**state["search"] if state.get("loss") == self._signature else {})


def _without_effect(history: History) -> list[int]:
    """The parameters without effect: two runs that differ in only that one, and widely, have the same output."""
    losses, found = history.losses, set()
    first_with: dict[float, int] = {}
    for run in np.flatnonzero(np.isfinite(losses)).tolist():
        other = first_with.setdefault(losses[run], run)
        gaps = np.abs(history.points[run] - history.points[other])
        alone = np.count_nonzero(gaps > 1e-12) == 1 and gaps.max() > _WELL_APART
        if alone and all(np.array_equal(block[run], block[other]) for block in history.residuals):
            found.add(int(gaps.argmax()))
    return sorted(found)
