"""Which runs are made, and which model the method works on."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcal.errors import JaxcalError, checked_count
from jaxcal.numerics.precision import float64
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.simulators.function import Simulator, as_simulator
from jaxcal.runs.store import RunStore
from jaxcal.runs.workers.pools import open_pool
from jaxcal.workflow.emulator.train import MIN_RUNS
from jaxcal.workflow.methods import direct, one_design
from jaxcal.workflow.methods.catalogue import choose
from jaxcal.workflow.methods.dispatch import solve
from jaxcal.workflow.methods.existing import existing_runs, renumbered
from jaxcal.workflow.methods.forward import Forward, prior_box
from jaxcal.workflow.methods.outcome import Outcome, conclude, emulator_remarks, observe
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.study.design import design_points, run_requests
from jaxcal.workflow.study.evaluations import Evaluations
from jaxcal.workflow.study.pilot import PILOT_SIZE, check_pilot
from jaxcal.workflow.study.progress import progress_bar
from jaxcal.workflow.study.provenance import describe_study

_CHECK = "check"


class _Runs:
    """The real runs: those given, then those of the store, together."""

    def __init__(
        self, evaluations: Evaluations, simulator: Adapter, store: RunStore, budget: int | None, running: Any
    ) -> None:
        self.evaluations, self.simulator, self.store, self.budget, self.running = (
            evaluations,
            simulator,
            store,
            budget,
            running,
        )
        self._seen: set[int] = set()

    def make(self, points: np.ndarray, phase: str) -> None:
        """Run those points that the store lacks, within the budget."""
        requests = self.evaluations.requests(points, phase, 0 if phase != _CHECK else -1)
        shown = self.running | {"progress": self.running["progress"] and phase == "design"}
        stored = run_requests(self.simulator, self.store, requests, budget=self.budget, **shown)
        # An earlier check is kept out of the training runs, so that a repeated call ends at the same point.
        new = [run for run in stored if phase == _CHECK or run.job.request.labels.get("phase") != _CHECK]
        new = [run for run in new if run.job.id not in self._seen]
        self._seen.update(run.job.id for run in new)
        self.evaluations.update([*self.evaluations.runs, *renumbered(new, len(self.evaluations.runs))])

    def design_size(self) -> int:
        """The points that the budget allows, with room for one check."""
        problem = self.evaluations.problem
        jobs = [*self.store.pending, *(run.job for run in self.store.runs)]
        others = sum(job.request.labels.get("phase") != "design" for job in jobs)
        least = max(MIN_RUNS, int(problem.uses.sum(1).max()) + 2) + 1
        return max(
            (checked_count("The budget", self.budget, least * len(problem.cases)) - others) // len(problem.cases) - 1, 1
        )


def calibrate_by(
    problem: Problem,
    simulator: Any,
    *,
    budget: int | None,
    seed: int,
    store: Any,
    method: Any,
    runs: Any,
    emulator: Any,
    **running: Any,
) -> FitResult:
    """A posterior, or a fit if the method is an optimiser. The arguments are those of :func:`jaxcal.calibrate`."""
    choose(method or "smc", False)
    evaluations, trained = Evaluations(problem), one_design.ready(emulator)
    adapter = None if simulator is None else as_simulator(simulator, problem.measured)
    budget = None if budget is None else checked_count("The budget", budget, len(problem.cases))
    is_given = runs is not None or trained is not None
    if adapter is None and not is_given:
        raise JaxcalError("There is no simulator, so give runs= (a table or a store) or emulator= (a trained one).")
    if budget is None and emulator is not None and not is_given:
        raise JaxcalError("An emulator needs runs to learn from. Give a budget or runs=, or leave out emulator=.")
    given, n_left_out = ([], 0) if runs is None else existing_runs(problem, runs)
    evaluations.update(renumbered(given, 0))

    with ExitStack() as stack:
        real = None
        if adapter is not None:
            opened = stack.enter_context(problem.open_store(store, adapter, seed))
            real = _Runs(evaluations, adapter, opened, budget, running)
        if real is not None and not is_given:
            n = max(PILOT_SIZE, len(problem.space.names) + 2) if budget is None else real.design_size()
            real.make(design_points(problem.space, n, seed), "pilot" if budget is None else "design")
            check_pilot(evaluations, 0, final=True)
        if real is not None and not is_given and budget is None:
            outcome, emulations = _straight(real, method, seed), []
        else:
            emulations = (
                one_design.train(evaluations, emulator, seed) if trained is None else one_design.adopt(problem, trained)
            )
            with float64():
                outcome = _solved(one_design.emulated(evaluations, emulations), method, seed)
        if real is not None:
            real.make(outcome.found.estimate[None], _CHECK)

    options = {"goal": "calibrate", "budget": budget, "seed": int(seed), "store": store and str(store)}
    if emulations:
        outcome = emulator_remarks(outcome, evaluations, emulations, n_left_out)
    return conclude(outcome, evaluations, describe_study(problem, adapter, options), adapter or trained)


def _solved(forward: Forward, given: Any, seed: int) -> Outcome:
    method = choose(given or ("bsl" if forward.random else "smc"), forward.in_python)
    return observe(method, forward, solve(method, forward, seed), seed)


def _straight(real: _Runs, method: Any, seed: int) -> Outcome:
    """Work on the simulator itself. Only the pilot and the check are stored."""
    problem, simulator, x64 = real.evaluations.problem, real.simulator, bool(jax.enable_x64.value)
    good = [
        runs for runs, loss in zip(real.evaluations.members, real.evaluations.losses, strict=True) if np.isfinite(loss)
    ]
    with ExitStack() as stack:
        simulate: Callable[..., Any]
        if in_jax := isinstance(simulator, Simulator) and simulator.jax:
            simulate = direct.traced(problem, simulator, list(zip(*good, strict=True)), x64)
        else:
            pool = stack.enter_context(open_pool(simulator, real.running["workers"], real.running["timeout"]))
            show = stack.enter_context(progress_bar(real.running["progress"], None, "evaluations"))
            simulate = stack.enter_context(direct.called_back(direct.Caller(problem, pool, show), x64))
        stack.enter_context(float64())
        forward = Forward(problem, simulate, prior_box(problem), in_python=not in_jax)
        best = real.evaluations.history().points[np.argmin(real.evaluations.losses)]
        first, second = (forward.run(best[None], jax.random.key(number)) for number in (1, 2))
        return _solved(replace(forward, random=not np.array_equal(first, second)), method, seed)
