"""What a study asks of the strategy that steers it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import ArrayLike

from jaxcal.problem import Problem
from jaxcal.runs.records import Job, Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.strategies.history import History
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.study.evaluations import Evaluations


class Context(NamedTuple):
    """A study as its strategy sees it.

    Attributes:
        problem: The parameters (``problem.space``) and the data.
        history: The finished and pending points in coordinates, with their residuals and losses.
        evaluations: The raw runs behind those points.
        seed: The study's seed.
        simulator: The study's simulator, if it has one.
        run_unstored: Within :meth:`Study.run`, makes runs on its workers that are neither stored nor charged.
        folder: The study's store, if it is on disk.
    """

    problem: Problem
    history: History
    evaluations: Evaluations
    seed: int
    simulator: Adapter | None
    run_unstored: Callable[[Sequence[Job]], list[Run]]
    folder: Path | None = None


class Proposal(NamedTuple):
    """The runs that a strategy wants next.

    Attributes:
        points: Coordinates ``(k, p)``. With none, the study waits for a pending run, or ends if there is none.
        state: JSON values by name. They are stored with the points, and come back in the next call.
        phase: The label of these runs in the result's ``run_log``.
        cases: For each point, the position in ``problem.cases`` of the only one to run. By default all are run.
    """

    points: ArrayLike
    state: Mapping[str, Any] = {}
    phase: str = "search"
    cases: Sequence[int] = ()


@runtime_checkable
class Strategy(Protocol):
    """Chooses a study's runs, and draws its conclusions.

    Both methods must work from any history with an empty ``state``. A study drops the state, and keeps the runs,
    when the data, the priors or the strategy's class have changed.
    """

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        """The next points, given ``n_wanted`` idle workers and a budget with room for ``n_left`` more points."""

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        """What the runs so far show. At least one of them is good."""
