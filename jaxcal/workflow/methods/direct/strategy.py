"""The strategy for a fast simulator, which is itself the sampler's model: traced, or else called back."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from jaxcal.runs.records import Failure, Job
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.strategies.stochastic.detection import usable
from jaxcal.workflow.methods.algorithms.forward import Forward, prior_box
from jaxcal.workflow.methods.algorithms.strategy import ONLY_FOR_THE_DEFAULT, Solution, SolvedOnce, solve_on
from jaxcal.workflow.methods.curvature.cheap import Batched, CheapSimulator, JaxSimulator
from jaxcal.workflow.methods.curvature.unlimited import sample_posterior
from jaxcal.workflow.methods.direct.callback import called_back
from jaxcal.workflow.methods.direct.journal import journalled
from jaxcal.workflow.methods.direct.traced import traced
from jaxcal.workflow.methods.stochastic.detector import scatter_of
from jaxcal.workflow.strategy import Context
from jaxcal.workflow.study.pilot import PILOT_SIZE


class DirectSampling(SolvedOnce):
    """Only the pilot and the run at the estimate are stored. The algorithm's own evaluations are counted.

    Unless an algorithm is named or the simulator is random, the posterior is that of :func:`sample_posterior`.
    """

    phase = "pilot"

    def design_size(self, study: Context, n_made: int, n_left: int) -> int:
        return PILOT_SIZE

    def solve(self, study: Context) -> Solution:
        problem, history, simulator = study.problem, study.history, study.simulator
        with ExitStack() as stack:
            if in_jax := isinstance(simulator, Simulator) and simulator.jax:
                model: CheapSimulator = JaxSimulator(problem, simulator, history.points[np.argmin(history.losses)])
            else:
                model = CheapSimulator(problem, run := stack.enter_context(_journalled(study)))
            is_random = _is_random(model, study)
            if not (self.algorithm or is_random):
                sampled = sample_posterior(study, model)
                return Solution(sampled.peak, sampled.conclusion)
            problem.space.refuse("a random simulator with budget=None", "Give a budget.", *ONLY_FOR_THE_DEFAULT)
            if in_jax:
                assert isinstance(simulator, Simulator)
                good = [study.evaluations.members[row] for row in np.flatnonzero(np.isfinite(history.losses))]
                simulate = traced(problem, simulator, list(zip(*good, strict=True)), bool(jax.enable_x64.value))
            else:
                simulate = stack.enter_context(called_back(run, len(problem.cases), problem.size))
            forward = Forward(problem, simulate, prior_box(problem), random=is_random, in_python=not in_jax)
            return solve_on(forward, self.algorithm or "bsl", self.options, study.seed)


def _journalled(study: Context) -> AbstractContextManager[Batched]:
    fingerprint = study.problem.fingerprint() + repr([describe_conditions(c.conditions) for c in study.problem.cases])
    return journalled(partial(_run_points, study, bool(jax.enable_x64.value)), study.folder, fingerprint)


def _is_random(model: CheapSimulator, study: Context) -> bool:
    """Whether the pilot's points give outputs that differ between two seeds by more than numerical jitter."""
    problem, points = study.problem, study.history.points[usable(study.history)][-PILOT_SIZE:]
    seeds = 1 + np.arange(2 * len(points) * len(problem.cases)).reshape(2, len(points), -1)
    first, second = (model.residuals(points, some) for some in seeds)
    return scatter_of(problem, problem.by_case(np.nan_to_num(first - second) / np.sqrt(2))).importance() > 1


def _run_points(study: Context, x64: bool, seeds: np.ndarray, points: np.ndarray) -> np.ndarray:
    requests, cases = study.evaluations.requests(points, "sampling", 0), study.problem.cases
    requests = [replace(one, labels={**one.labels, "arrays": study.problem.input_shapes}) for one in requests]
    with jax.enable_x64(x64):
        runs = study.run_unstored([Job(0, *pair) for pair in zip(seeds.ravel().tolist(), requests, strict=True)])
    pairs = zip(cases * len(points), map(study.evaluations.judge, runs), strict=True)
    return np.concatenate([np.full(case.size, np.nan) if isinstance(one, Failure) else one for case, one in pairs])
