"""Raw runs, compared with the data and grouped into points."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from jaxcal.data.series import NotCovered
from jaxcal.errors import JaxcalError
from jaxcal.problem import Case, Problem, Shortfall, same_conditions
from jaxcal.problem.logger import fit_logger
from jaxcal.runs.records import IMPORTED, Failure, Job, Request, Run
from jaxcal.strategies.history import FreeCoordinates, History
from jaxcal.workflow.study.provenance import without_folders

_LOG_COLUMNS = ["experiment", "phase", "status", "loss", "seconds", "message", "detail"]
_FAR_TOO_SHORT = 0.2  # the share of a log that is missing

Fitting = Literal["squares", "noise"] | None
"""How the loggers' unknowns are fitted to each run: by least squares, by the noise model, or not at all."""


class PartialPoint(NamedTuple):
    """A point with good runs of some cases. The other cases' own parameters are at their starting values."""

    label: Any
    values: dict[str, Any]
    missing: list[int]  # the other cases
    misfit: float  # the sum of its runs' squared residuals


class Evaluations:
    """The points of a study, each with its residuals and its loss.

    A *case* is what one run covers: an experiment, or several with equal conditions. A *point* is a value for every
    parameter, and is finished once each case has been run at it. A *logger's* unknowns are the shift, gain and offset
    of a measurement, which cost no run. Runs outside the current priors or experiments are only listed.

    Attributes:
        runs: Every run that :meth:`update` has seen.
        failures: By run id; also runs that are fine in themselves but do not cover the data.
        rejected: Those of the failures that have an output.
        short: By run id, the good runs that ended before the data did.
        members: For each finished point, its run of each case.
        losses: For each finished point, its s-RMSE, and infinity if a run failed.
        best_loss: The least of those.
    """

    def __init__(self, problem: Problem, fitting: Fitting = None) -> None:
        self.problem = problem
        kinds, n = list(problem.space.kinds.values()), problem.n_inputs
        self.fitting = fitting if set(kinds[:n]) - {"choice"} and set(kinds[n:]) == {"real"} else None
        self._reset()

    def stop_fitting(self) -> None:
        """Use the loggers' unknowns as proposed, for a strategy that needs them independent of the outputs."""
        if self.fitting:
            runs, self.fitting = self.runs, None
            self._reset()
            self.update(runs)

    def _reset(self) -> None:
        problem = self.problem
        self.runs: list[Run] = []
        self.failures: dict[int, Failure] = {}
        self.members: list[list[Run]] = []
        self.losses: list[float] = []
        self.best_loss = np.inf
        self.rejected: dict[int, Failure] = {}
        self.short: dict[int, Shortfall] = {}
        self._shortfalls: list[float] = []  # for each finished point, the largest share of a log that its runs miss
        self._loggers: dict[int, dict[str, float]] = {}
        self._judged: dict[int, Run] = {}
        self._unfinished: dict[Any, dict[int, tuple[Run, np.ndarray]]] = {}
        self._tables = [np.empty((16, size)) for size in (len(problem.space.names), *(c.size for c in problem.cases))]

    def requests(self, points: np.ndarray, phase: str, first_id: int, cases: Sequence[int] = ()) -> list[Request]:
        """The runs that these points need, or those of one case each. The first will get the id ``first_id``."""
        requests = []
        for i, x in enumerate(points):
            for c in cases[i : i + 1] or range(len(self.problem.cases)):
                case, labels = self.problem.cases[c], {"point": first_id + i, "case": c, "phase": phase}
                if case.logger:
                    labels["logger"] = {k: v for k, v in self.problem.space.values(x).items() if k in case.logger}
                requests.append(Request(self.problem.inputs(case, x), case.conditions, labels))
        return requests

    def update(self, runs: Sequence[Run]) -> None:
        """Take in the new runs at the end of ``runs``, or all of them afresh if some have been withdrawn."""
        if self.runs and (len(runs) < len(self.runs) or runs[len(self.runs) - 1] is not self.runs[-1]):
            self._reset()
        for run in runs[len(self.runs) :]:
            request = run.job.request
            if (c := self._case_index(request)) is not None:
                point = self._unfinished.setdefault(self._point_key(request), {})
                judged, self._judged[run.job.id] = self.judge(run, keep=True), run
                if isinstance(judged, Failure):
                    if run.failure is None:
                        self.rejected[run.job.id] = judged
                    else:
                        judged = _without_paths(judged)
                    self.failures[run.job.id], judged = judged, np.full(self.problem.cases[c].size, np.nan)
                point[c] = run, judged
                if len(point) == len(self.problem.cases):
                    self._finish(self._unfinished.pop(self._point_key(request)))
            self.runs.append(run)

    def judge(self, run: Run, keep: bool = False) -> np.ndarray | Failure:
        """A run's output at the measured times, after shift, gain and offset, or the failure that rules it out.

        With ``keep``, the loggers' unknowns and any early end are recorded.
        """
        if run.failure is not None:
            return run.failure
        case = self.case_of(run.job.request) or self.problem.cases[0]
        output = dict(run.output or {})  # it is read here, so that a damaged store is not taken for a failed run
        try:
            unknowns = self._proposed_logger_values(case, run.job.request)
            simulated = self.problem.simulated(case, output, unknowns)
        except JaxcalError as error:
            return Failure("ended early" if isinstance(error, NotCovered) else "bad output", str(error))
        for channel in case.channels:
            times, values = channel.time, simulated[channel.span]
            if "shift" in channel.logger:
                times, values = channel.read(output)
            if (bad := ~np.isfinite(values)).any():
                where = f", first at {channel.axis.place(times[bad.argmax()])}" * (not channel.scalar)
                return Failure("non-finite output", f"NaN or infinity in {channel.name}{where}.")
        if self.fitting and case.logger:
            unknowns = fit_logger(self.problem, case, output, self.fitting == "noise")
            simulated = self.problem.simulated(case, output, unknowns)
        if keep:
            self._loggers[run.job.id] = unknowns
            if short := case.shortfall(output):
                self.short[run.job.id] = short
        return simulated

    def case_of(self, request: Request) -> Case | None:
        """The case with a request's inputs and conditions. Its label is out of date if experiments were reordered."""
        return None if (c := self._case_index(request)) is None else self.problem.cases[c]

    def check_channels(self, run: Run) -> None:
        """Refuse an output that the user hands in, if a measured channel is missing or malformed."""
        if run.failure is None and isinstance(judged := self.judge(run), Failure) and judged.kind == "bad output":
            raise JaxcalError(judged.message)

    def is_good(self, run: Run) -> bool:
        """Whether a run shows that the simulator works. One that ends far too early may be due to an outage."""
        if self._judged.get(run.job.id) is run:
            failed, short = run.job.id in self.failures, self.short.get(run.job.id)
        elif (case := self.case_of(run.job.request)) is None:
            return run.failure is None
        else:
            failed = isinstance(self.judge(run), Failure)
            short = None if failed else case.shortfall(dict(run.output or {}))
        return not failed and (short is None or short.share < _FAR_TOO_SHORT)

    def partial_points(self, pending: Sequence[Job]) -> list[PartialPoint]:
        """The points within the priors whose other cases were never asked for, as when an experiment is added."""
        cases, space, found = self.problem.cases, self.problem.space, []
        waiting = {self._point_key(job.request) for job in pending if self._case_index(job.request) is not None}
        for key, point in self._unfinished.items():
            if key in waiting or any(run.job.id in self.failures for run, _ in point.values()):
                continue
            values = space.values(space.start) | self._asked(run for run, _ in point.values())
            if space.allows(values):
                outputs = [point[c][1] if c in point else np.ones(case.size) for c, case in enumerate(cases)]
                residuals = self.problem.residuals(outputs)
                misfit = sum(np.square(residuals[c]).sum() for c in point)
                found.append(PartialPoint(key[0], values, [c for c in range(len(cases)) if c not in point], misfit))
        return found

    def history(self, pending: Sequence[Job] = ()) -> History:
        """What a strategy sees: the coordinates and residuals of finished points, and where pending ones lie."""
        space = self.problem.space
        waiting: dict[Any, dict[str, float]] = {}
        for request in (job.request for job in pending if self._case_index(job.request) is not None):
            key = self._point_key(request)
            for known in (request, *(run.job.request for run, _ in self._unfinished.get(key, {}).values())):
                waiting.setdefault(key, space.values(space.start)).update(self._inputs_by_parameter(known))
        points, *residuals = (table[: len(self.members)] for table in self._tables)
        unfinished = np.reshape([space.encode(values) for values in waiting.values()], (-1, len(space.names)))
        limits = (space.lower, space.upper, space.start, space.zero)
        free = FreeCoordinates(len(space.names) - self.problem.n_inputs, self.residuals_at) if self.fitting else None
        return History(points, tuple(residuals), unfinished, self.problem.uses, *limits, free=free, domain=space.domain)

    def without_short(self, history: History) -> History:
        """The history with NaN residuals for every point whose runs end far earlier than the best point's.

        :meth:`history` keeps those that finished before the best one, since a search may still be following them.
        """
        if not (self.short and self.members and (short := self._far_too_short()).any()):
            return history
        return history._replace(residuals=tuple(np.where(short[:, None], np.nan, block) for block in history.residuals))

    def residuals_at(self, c: int, point: int, places: np.ndarray) -> np.ndarray:
        """The residuals of a point's run of case ``c``, with the loggers' unknowns from each row of ``places``."""
        problem, output = self.problem, dict(self.members[point][c].output or {})
        simulated = [problem.simulated(problem.cases[c], output, problem.space.values(x)) for x in places]
        return problem.residual_map.part(problem.spans[c])(np.array(simulated))

    def values(self, point: int) -> dict[str, Any]:
        """The parameters of a finished point, exactly as the simulator received them."""
        named = {name: value for run in self.members[point] for name, value in self._received(run.job).items()}
        return {name: named[name] for name in self.problem.space.all_names}

    def asked(self, point: int) -> dict[str, Any]:
        """The parameters of a finished point, before a program's input format rounded them."""
        return self._asked(self.members[point])

    def simulated(self, point: int) -> list[np.ndarray]:
        """Each case's output at the measured times, for a point that did not fail."""
        pairs = zip(self.problem.cases, self.members[point], strict=True)
        return [
            self.problem.simulated(case, dict(run.output or {}), self._logger_values(run.job)) for case, run in pairs
        ]

    def progress(self) -> dict[str, Any]:
        """The best point and the rejected runs, as JSON for ``jaxcal status``, which does not read the data."""
        failed = {run: [failure.kind, failure.message] for run, failure in self.rejected.items()}
        if self.best_loss == np.inf:
            return {"failed": failed}
        return {"loss": self.best_loss, "best": self.values(int(np.argmin(self.losses))), "failed": failed}

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ``runs`` and ``run_log`` of a result."""
        loss_of = {run.job.id: loss for runs, loss in zip(self.members, self.losses, strict=True) for run in runs}
        inputs, log, runs = [], [], sorted(self.runs, key=lambda run: run.job.id)
        for run in runs:
            request = run.job.request
            failure = self.failures.get(run.job.id) or _without_paths(run.failure or Failure("ok", ""))
            case, loss = self.case_of(request), loss_of.get(run.job.id, np.inf)
            inputs.append(self._received(run.job))
            origin = (case.name if case else "", request.labels.get("phase", IMPORTED))
            loss = loss if np.isfinite(loss) else np.nan
            log.append((*origin, failure.kind, loss, run.seconds, failure.message, failure.detail))
        index = pd.Index([run.job.id for run in runs], dtype=int, name="run")
        values = pd.DataFrame(inputs, index, self.problem.space.all_names, None if inputs else float)
        return values, pd.DataFrame(log, index, _LOG_COLUMNS)

    def _case_index(self, request: Request) -> int | None:
        cases = self.problem.cases
        labelled = request.labels.get("case", 0) % len(cases)
        for c in (labelled, *range(len(cases))):
            names = self.problem.columns(cases[c]).keys()
            if request.inputs.keys() == names and same_conditions(request.conditions, cases[c].conditions):
                return c
        return None

    def _inputs_by_parameter(self, request: Request) -> dict[str, float]:
        own = case.own if (case := self.case_of(request)) else {}
        return {own.get(name, name): value for name, value in request.inputs.items()}

    def _proposed_logger_values(self, case: Case, request: Request) -> dict[str, float]:
        """The loggers' unknowns that a request holds. If it lacks one, or one is out of range, they are prior draws."""
        if not case.logger:
            return {}
        space, asked = self.problem.space, request.labels.get("logger", {})
        values = space.values(space.start) | {name: asked.get(name, np.nan) for name in case.logger}
        if not space.allows(values):
            rng = np.random.default_rng(crc32(repr(sorted(request.inputs.items())).encode()))
            values = space.values(space.from_quantiles(rng.random(len(space.names))))
        return {name: values[name] for name in case.logger}

    def _logger_values(self, job: Job) -> dict[str, float]:
        if job.id in self._loggers or (case := self.case_of(job.request)) is None:
            return self._loggers.get(job.id, {})
        return self._proposed_logger_values(case, job.request)

    def _asked(self, runs: Iterable[Run]) -> dict[str, Any]:
        return {
            k: v
            for run in runs
            for k, v in (self._inputs_by_parameter(run.job.request) | self._logger_values(run.job)).items()
        }

    def _received(self, job: Job) -> dict[str, Any]:
        return self._inputs_by_parameter(
            replace(job.request, inputs={**job.request.inputs, **job.rounded})
        ) | self._logger_values(job)

    def _point_key(self, request: Request) -> Any:
        return request.labels.get("point"), *(request.inputs[name] for name in self.problem.shared)

    def _finish(self, point: dict[int, tuple[Run, np.ndarray]]) -> None:
        runs, outputs = zip(*(point[c] for c in range(len(point))), strict=True)
        space, n = self.problem.space, len(self.members)
        if not space.allows(values := self._asked(runs)):
            return
        self.members.append(list(runs))
        loss = self.problem.loss(outputs)
        self.losses.append(np.inf if np.isnan(loss) else loss)
        self.best_loss = min(self.best_loss, self.losses[-1])
        if n == len(self._tables[0]):
            self._tables = [_doubled(table) for table in self._tables]
        rows = [space.encode(values).clip(space.lower, space.upper), *self.problem.residuals(outputs)]
        for table, row in zip(self._tables, rows, strict=True):
            table[n] = row
        self._shortfalls.append(max(self.short[run.job.id].share if run.job.id in self.short else 0.0 for run in runs))
        if self._shortfalls[n] and self._far_too_short()[n]:
            for table in self._tables[1:]:
                table[n] = np.nan

    def _far_too_short(self) -> np.ndarray:
        """Points that end far earlier than the best. That may be a fluke or a cliff, so strategies see failures."""
        return np.array(self._shortfalls) > self._shortfalls[np.argmin(self.losses)] + _FAR_TOO_SHORT


def _without_paths(failure: Failure) -> Failure:
    return Failure(failure.kind, without_folders(failure.message), without_folders(failure.detail))


def _doubled(table: np.ndarray) -> np.ndarray:
    grown = np.empty((2 * len(table), table.shape[1]))  # untouched rows take no memory
    grown[: len(table)] = table
    return grown
