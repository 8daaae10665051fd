"""A study: one problem, one strategy and one store, whoever makes the runs."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from jaxcal.data.arrays import elements
from jaxcal.errors import JaxcalError, check_choice, checked_count
from jaxcal.problem import Problem
from jaxcal.problem.joint import Constraints
from jaxcal.runs import loop
from jaxcal.runs.records import Job, Run
from jaxcal.runs.simulators.base import told
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore, resumed
from jaxcal.runs.workers.pools import Workers, open_pool
from jaxcal.workflow.arguments import (
    Columns,
    LossLike,
    Measured,
    NoiseLike,
    Parameters,
    PathName,
    RunSource,
    SimulatorLike,
)
from jaxcal.workflow.axes import logged_inputs
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.choice import ADAPTIVE, Adaptive, Alias, Direct, Method, OneDesign, method_of
from jaxcal.workflow.methods.planning import Plan
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.build import build_result
from jaxcal.workflow.strategy import Context, Strategy
from jaxcal.workflow.study.added import missing_runs
from jaxcal.workflow.study.evaluations import Evaluations
from jaxcal.workflow.study.imported import EarlierRun, import_runs
from jaxcal.workflow.study.lone_runs import LoneEvaluations
from jaxcal.workflow.study.pilot import check_pilot
from jaxcal.workflow.study.progress import progress_bar
from jaxcal.workflow.study.provenance import describe_study

if TYPE_CHECKING:  # it loads JAX
    from jaxcal.workflow.emulator import EmulatorLike

STATE_VERSION = 3  # of what the default strategies keep in a store


class Study:
    """Ask for inputs, make the runs anywhere, and tell the outputs. Use it as a context manager.

    Args:
        parameters: As in :func:`calibrate`; so are ``measured``, ``budget``, ``seed``, ``store``, ``start``,
            ``constraints``, ``weights``, ``noise``, ``method``, ``runs``, ``emulator`` and ``strategy``.
        goal: ``"calibrate"`` or ``"fit"``.
        simulator: What :meth:`run` calls. Leave it out when you make the runs yourself.
        loss: As in :func:`fit`.

    Example:
        >>> with jaxcal.Study(parameters, measured, budget=60, store="study") as study:
        ...     while jobs := study.ask(4):
        ...         for job in jobs:
        ...             study.tell(job.id, simulate(job.request.inputs))
        ...     result = study.result()
    """

    def __init__(
        self,
        parameters: Parameters,
        measured: Measured,
        *,
        goal: Literal["calibrate", "fit"] = "calibrate",
        simulator: SimulatorLike | None = None,
        budget: int | None = 200,
        seed: int = 0,
        store: PathName | None = None,
        start: Mapping[str, Any] | None = None,
        constraints: Constraints | None = None,
        weights: Mapping[str, float] | None = None,
        noise: NoiseLike | None = None,
        loss: LossLike | None = None,
        method: Method | Alias = None,
        runs: RunSource | None = None,
        emulator: "EmulatorLike | None" = None,
        strategy: Strategy | None = None,
    ) -> None:
        self.problem = problem = Problem(
            parameters, measured, start=start, constraints=constraints, weights=weights, noise=noise
        )
        self.budget = None if budget is None else checked_count("The budget", budget, len(problem.cases))
        self.simulator = None if simulator is None else resumed(as_simulator(simulator, problem.measured), store)
        check_choice("goal", goal, ["calibrate", "fit"])
        method = _method_by_either_name(method, strategy)
        self.method = method_of(method, emulator, has_budget=budget is not None)
        self._plan = plan = Plan(self.method, problem, goal == "fit", loss, budget is not None, runs is not None)
        plan.check(has_simulator=simulator is not None)
        by_noise = goal == "calibrate" or (loss is None and problem.has_stated_noise)
        evaluations = LoneEvaluations if problem.units else Evaluations
        self.evaluations = evaluations(problem, ("noise" if by_noise else "squares") if plan.searches else None)
        self.store = problem.open_store(store, self.simulator, seed)
        self._settings: dict[str, Any] = {
            "goal": goal,
            "budget": self.budget,
            "seed": int(seed),
            "store": store and str(store),
        }
        if method is not None and isinstance(self.method, Adaptive):
            self._settings["method"] = {"name": ADAPTIVE, **asdict(self.method)}
        # A state is dropped unless this strategy made it for these data and priors. The runs stay.
        owner = f"{goal} {STATE_VERSION}" if plan.searches else type(self.method).__name__
        self._owner = {"strategy": owner, "problem": problem.fingerprint()}
        self._n_earlier = len(self.store.runs) // len(problem.cases)
        self._n_unusable = 0
        self._run_unstored: Callable[[Sequence[Job]], list[Run]] = _needs_run
        if runs is not None:
            with ExitStack() as on_error:
                on_error.callback(self.close)
                self.add_runs(runs)
                on_error.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let another process write to the store."""
        self.store.close()

    @cached_property
    def strategy(self) -> Strategy:
        """What proposes the runs. It is made on first use, since telling results does not need it."""
        return self._plan.strategy(self.simulator)

    @property
    def most_runs(self) -> int | None:
        """The most runs that the store may come to hold: the budget, and the runs that were imported."""
        return self.budget and self.budget + sum(run.job.imported for run in self.store.runs)

    @property
    def pending(self) -> list[Job]:
        """The jobs that were asked for and not yet told."""
        return [job.handed_out() for job in self.store.pending]

    def ask(self, n: int = 1) -> list[Job]:
        """New jobs for ``n`` idle machines. There may be more, since some steps come as a batch.

        There are none when the study has ended, or when it needs the results of :attr:`pending` jobs first.
        """
        jobs = loop.ask(self.store, self._propose, n, budget=self.most_runs or sys.maxsize)
        return [job.handed_out() for job in jobs]

    def tell(self, job_id: int, output: Columns | None = None, *, failure: str | None = None) -> None:
        """Store a job's output, or the reason why it has none. A bad output raises, and the job stays pending."""
        if (job := self.store.pending_job(job_id)) is None:
            waiting = ", ".join(str(job.id) for job in self.pending[:20]) or "none"
            raise JaxcalError(f"Run {job_id} is not waiting for a result. Waiting runs: {waiting}.")
        run = told(job, output, failure)
        self.evaluations.check_channels(run)
        self.store.finish(run)

    def add_runs(self, runs: RunSource | Iterable[EarlierRun]) -> int:
        """Store runs made earlier, and return how many were new. They do not count towards the budget.

        Args:
            runs: What :func:`calibrate` takes as ``runs``, or tuples of ``(inputs, output)`` or
                ``(inputs, output, experiment)``.
        """
        n_new, n_unusable = import_runs(self.store, self.evaluations, runs)
        self._n_unusable = n_unusable or self._n_unusable
        return n_new

    def run(self, *, workers: Workers = 1, timeout: float | None = None, progress: bool = True) -> None:
        """Make the runs with the study's simulator, until the strategy or the budget ends."""
        if self.simulator is None:
            raise JaxcalError("This study has no simulator. Give it one, or make the runs yourself with ask and tell.")
        self._settings |= {
            "workers": workers if isinstance(workers, int) else type(workers).__name__,
            "timeout": timeout,
        }
        n_unstored, _ = 0, self.strategy  # what it refuses must not wait for a run
        if getattr(self.simulator, "jax", False):  # a strategy may call it here, whoever makes the runs
            self.simulator.warm_up()
        with open_pool(self.simulator, workers, timeout) as pool, progress_bar(progress, self.most_runs) as show:

            def run_unstored(jobs: Sequence[Job]) -> list[Run]:
                nonlocal n_unstored
                runs = pool.run_all(jobs)
                n_unstored += len(jobs)
                show(len(self.store.runs), f"sampling  {n_unstored:,} evaluations")
                return runs

            def note(run: Run | None = None) -> None:
                self._catch_up()
                phase = run.job.phase if run else ""
                best = self.evaluations.best_loss
                show(len(self.store.runs), f"{phase}  best s-RMSE {best:.4g}" if np.isfinite(best) else phase)

            note()
            self._run_unstored = run_unstored
            loop.drive(
                self.store,
                self._propose,
                self.simulator,
                budget=self.most_runs or sys.maxsize,
                workers=pool,
                timeout=timeout,
                on_run=note,
                is_good=self.evaluations.is_good,
            )

    def result(self) -> FitResult:
        """The conclusions from the runs so far: a :class:`CalibrationResult`, or a :class:`FitResult` for a fit."""
        self._catch_up(final=getattr(self.strategy, "needs_runs", True))
        conclusion = self.strategy.conclude(self._state(), self._context([]))
        if self._n_unusable:
            left_out = finding("runs_left_out", count=self._n_unusable)
            conclusion = conclusion._replace(findings=[*conclusion.findings, left_out])
        conclusion = conclusion._replace(
            fields={"logged_inputs": logged_inputs(self.problem.experiments), **conclusion.fields}
        )
        if self.budget and not conclusion.converged and getattr(self.simulator, "jax", False):
            conclusion = conclusion._replace(findings=[*conclusion.findings, finding("no_budget_suggested")])
        settings = describe_study(self.problem, self.simulator, self._settings)
        result = build_result(self.evaluations, conclusion, settings, self.simulator, self.store.path)
        if np.isfinite(result.loss):
            concluded = {"loss": result.loss, "best": elements(result.best), "concluded": True}
            with suppress(JaxcalError):  # the store may have been closed
                self.store.note("progress", self.evaluations.progress() | concluded)
        return result

    def _catch_up(self, final: bool = False) -> None:
        evaluations = self.evaluations
        before = evaluations.best_loss, len(evaluations.rejected)
        evaluations.update(self.store.runs)
        if (evaluations.best_loss, len(evaluations.rejected)) != before:
            self.store.note("progress", evaluations.progress())
        check_pilot(self.evaluations, self._n_earlier, final)

    def _state(self) -> dict[str, Any]:
        memo = self.store.memo or {}
        return deepcopy(memo["state"]) if memo.get("owner") == self._owner else {}

    def _context(self, pending: list[Job]) -> Context:
        history = self.evaluations.history(pending)
        return Context(
            self.problem,
            history,
            self.evaluations,
            self.store.seed,
            self.simulator,
            self._run_unstored,
            self.store.path,
        )

    def _propose(self, store: RunStore, idle: int) -> loop.Batch:
        self._catch_up()
        room = (self.most_runs or sys.maxsize) - store.n_jobs
        cost = 1 if self.problem.units else len(self.problem.cases)
        if (missing := missing_runs(self.evaluations, store.pending, room)) is not None:
            return loop.Batch(missing)
        n_left = room // cost
        if not n_left:
            return loop.Batch([], store.memo)
        proposal = self.strategy.propose(self._state(), self._context(store.pending), -(-idle // cost), n_left)
        points, p = np.asarray(proposal.points, float), len(self.problem.space.names)
        if points.size and (points.shape[1:] != (p,) or not np.isfinite(points).all()):
            raise JaxcalError(f"The strategy proposed {points!r:.60}. Give finite coordinates of shape (n, {p}).")
        if not self.problem.space.domain.allows(points).all():
            raise JaxcalError(
                "The strategy proposed a point that breaks a constraint. Ask history.domain.allows first."
            )
        requests = self.evaluations.requests(points[:n_left], proposal.phase, store.n_jobs, proposal.cases)
        return loop.Batch(requests, {"owner": self._owner, "state": proposal.state})


def run_study(
    simulator: SimulatorLike | None, parameters: Parameters, measured: Measured, running: dict[str, Any], **options: Any
) -> tuple[Study, FitResult]:
    """A finished study and its result. ``running`` goes to :meth:`Study.run`, and ``options`` to :class:`Study`."""
    if simulator is not None:
        with Study(parameters, measured, simulator=simulator, **options) as study:
            study.run(**running)
            return study, study.result()
    given, emulator = _method_by_either_name(options["method"], options["strategy"]), options["emulator"]
    is_alias = given is None or isinstance(given, str | Mapping)
    method = method_of(given, "auto" if is_alias and emulator is None else emulator)
    if isinstance(method, Adaptive | Direct):
        raise JaxcalError(f"{type(method).__name__} needs a simulator. Give one, or remove method= to use an emulator.")
    trained = method.trained if isinstance(method, OneDesign) else None
    if trained is None and options["runs"] is None:
        raise JaxcalError("There is no simulator, so give runs= (a table or a store) or emulator= (a trained one).")
    options |= {"method": method, "strategy": None, "emulator": None, "store": None}
    with Study(parameters, measured, **options) as study:
        result = study.result()
    return study, replace(result, simulator=trained) if isinstance(result, CalibrationResult) else result


def _method_by_either_name(method: Method | Alias, strategy: Strategy | None) -> Method | Alias:
    if method is not None and strategy is not None:
        raise JaxcalError("strategy= is another name for method=. Give only one of them.")
    return method if strategy is None else strategy


def _needs_run(jobs: Sequence[Job]) -> list[Run]:
    raise JaxcalError("This method calls the simulator itself. Use Study.run, or give a budget for ask and tell.")
