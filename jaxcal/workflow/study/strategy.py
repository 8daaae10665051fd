"""What a study asks of the method that steers it."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.study.evaluations import Evaluations


class Step(NamedTuple):
    state: dict[str, Any]  # JSON; stored with the proposals, and empty at first
    points: np.ndarray  # (k, p); none, to wait or to stop
    phase: str


class Goal(Protocol):
    def propose(self, state: dict[str, Any], history: History, n_wanted: int, n_left: int) -> Step:
        """The next points, given ``n_wanted`` idle places and a budget with room for ``n_left`` more."""

    def result(self, state: dict[str, Any], evaluations: Evaluations, settings: dict[str, Any]) -> FitResult:
        """The conclusions from the runs so far, of which at least one is good."""
