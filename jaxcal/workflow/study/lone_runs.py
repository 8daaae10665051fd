"""The runs of a population. Each case is run near its own units' values, so most runs belong to no whole point."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxcal.runs.records import Failure, Request, Run
from jaxcal.strategies.population.emulator import Runs
from jaxcal.workflow.study.evaluations import Evaluations

_LONE = "lone"


class LoneEvaluations(Evaluations):
    """Evaluations that also keep each run by itself.

    Attributes:
        singles: The case, the coordinates and the residual of each run within the priors, in finishing order.
        has_lone_runs: Whether any run was asked for under one set of conditions alone.
    """

    def _reset(self) -> None:
        super()._reset()
        self.singles: list[tuple[int, np.ndarray, np.ndarray]] = []
        self.has_lone_runs = False

    def requests(self, points: np.ndarray, phase: str, first_id: int, cases: Sequence[int] = ()) -> list[Request]:
        """With ``cases``, each point is run for just one."""
        requests = super().requests(points, phase, first_id, cases)
        return [replace(one, labels={**one.labels, _LONE: True}) for one in requests] if cases else requests

    def judge(self, run: Run, keep: bool = False) -> np.ndarray | Failure:
        judged, problem, request = super().judge(run, keep), self.problem, run.job.request
        if keep and (c := self._case_index(request)) is not None:
            space, scale = problem.space, problem.residual_map.part(problem.spans[c])
            self.has_lone_runs |= _LONE in request.labels
            if space.allows(values := space.values(space.start) | self._inputs_by_parameter(request)):
                x = space.encode(values | self._received(run.job)).clip(space.lower, space.upper)
                residual = np.full(problem.cases[c].size, np.nan) if isinstance(judged, Failure) else scale(judged)
                self.singles.append((c, x[problem.uses[c]], residual))
        return judged

    def update(self, runs: Sequence[Run]) -> None:
        super().update(runs)
        for key, point in list(self._unfinished.items()):  # the other cases are not meant to follow a lone run
            if any(_LONE in run.job.request.labels for run, _ in point.values()):
                del self._unfinished[key]

    def by_case(self, rows: slice = slice(None)) -> list[Runs]:
        """These rows of ``singles``, grouped by case."""
        found: list[tuple[list, list]] = [([], []) for _ in self.problem.cases]
        for c, point, residual in self.singles[rows]:
            found[c][0].append(point)
            found[c][1].append(residual)
        return [
            Runs(np.reshape(points, (-1, used.sum())), np.reshape(residuals, (-1, case.size)))
            for (points, residuals), used, case in zip(found, self.problem.uses, self.problem.cases, strict=True)
        ]
