"""The strategy for a fast simulator, which is itself the sampler's model: traced, or else called back."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.data.series import channel_in, times_of
from jaxcal.problem import Channel, Problem
from jaxcal.problem.tracing import call_traced
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.simulators.base import execute
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.identity import digest
from jaxcal.strategies.stochastic.detection import usable
from jaxcal.workflow.methods.callback import Batched, called_back
from jaxcal.workflow.methods.cheap import CheapSimulator, JaxSimulator
from jaxcal.workflow.methods.chosen import ONLY_FOR_THE_DEFAULT, Solution, SolvedOnce, solve_on
from jaxcal.workflow.methods.forward import Forward, Keyed, at_places, layout_key, places_in, prior_box, seeds_of
from jaxcal.workflow.methods.journal import journalled
from jaxcal.workflow.methods.randomness import scatter_of
from jaxcal.workflow.methods.unlimited import sample_posterior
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


def traced(problem: Problem, simulator: Simulator, pilot: Sequence[Sequence[Run]], x64: bool) -> Partial:
    """A JAX simulator, run at the caller's precision ``x64``. ``pilot`` holds good runs of each case."""
    grids = [_common_time(runs, case.channels[0]) for case, runs in zip(problem.cases, pilot, strict=True)]

    def simulate(key: Array, x: Array) -> Array:
        seeds = seeds_of(key, len(problem.cases))
        parts = []
        for case, seed, grid in zip(problem.cases, seeds, grids, strict=True):
            output = call_traced(simulator, problem.inputs(case, x), case.conditions, seed, x64, problem.input_shapes)
            parts += [_observed(output, channel, grid, problem.space.values(x)) for channel in case.channels]
        return jnp.concatenate(parts)

    conditions = repr([describe_conditions(case.conditions) for case in problem.cases])
    # A run that may end early is continued by a rule that reads the data.
    data = problem.residual_map.targets.tobytes()
    times = tuple(data if grid is None else grid.tobytes() for grid in grids)
    key = (id(simulator.function), _behaviour(problem, simulator, x64), layout_key(problem), conditions, times, x64)
    return Partial(Keyed(key, simulate))


def _behaviour(problem: Problem, simulator: Simulator, x64: bool) -> str:
    """A digest of a few outputs. Compiled code must not outlive a change of some value that the function reads."""
    points = problem.space.design(4, 0)
    jobs = [
        Job(0, 0, Request(problem.inputs(case, x), case.conditions, {"arrays": problem.input_shapes}))
        for x in points
        for case in problem.cases
    ]
    simulator.warm_up()
    with jax.enable_x64(x64):
        outputs = [execute(simulator, job).output or {} for job in jobs]
    return digest(b"".join(values.tobytes() for output in outputs for values in output.values()))


def _common_time(runs: Sequence[Run], channel: Channel) -> np.ndarray | None:
    first, *others = (times_of(run.output, channel.axis) for run in runs if run.output)
    return first if others and all(np.array_equal(first, other) for other in others) else None


def _observed(output: Any, channel: Channel, grid: np.ndarray | None, unknowns: dict[str, Any]) -> Array:
    values = output[channel_in(output, channel.name)]
    values = jnp.ravel(values.astype(float) if isinstance(values, Array) else jnp.array(np.array(values, float)))
    if channel.scalar:
        return channel.scaled(values[-1:], unknowns)
    if grid is None:
        time = jnp.asarray(output["time"]).astype(float)
        late = time[0] - 0.1 * (time[-1] - time[0]) / len(time) > channel.time[0] - channel.shifts[0]
        return jnp.where(late, jnp.nan, channel.expected(time, values, unknowns))
    if "shift" in channel.logger:
        return channel.expected(grid, values, unknowns)
    return channel.scaled(at_places(values, places_in(grid, channel.time, channel.name)), unknowns)
