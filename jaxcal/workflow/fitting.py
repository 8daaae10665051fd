"""The goal of ``fit``: the run that matches the data best."""

from typing import Any

import numpy as np

from jaxcal.strategies import search
from jaxcal.strategies.history import History
from jaxcal.workflow.conclusions import Best, fit_result
from jaxcal.workflow.goal import Step
from jaxcal.workflow.ledger import Ledger
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.result import FitResult


class Fitting:
    def __init__(self, problem: Problem, seed: int, loss: Any = None) -> None:
        self.problem, self.seed, self.loss = problem, seed, loss

    def propose(self, state: dict[str, Any], history: History, n_wanted: int, n_left: int) -> Step:
        searching, points = search.propose(self.seed, search.SearchState(**state), history, n_wanted)
        return Step(searching._asdict(), points, "search")

    def result(self, state: dict[str, Any], ledger: Ledger, settings: dict[str, Any]) -> FitResult:
        best = Best.of(ledger, int(np.argmin(ledger.history().losses)))
        return fit_result(ledger, best, converged=search.SearchState(**state).converged, settings=settings)
