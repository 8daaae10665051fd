"""A JAX simulator with its observation, as one function that a compiled sampler can trace."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.data.series import channel_in, times_of
from jaxcal.problem import Channel, Problem
from jaxcal.problem.tracing import call_traced
from jaxcal.runs.records import Job, Request, Run
from jaxcal.runs.simulators.base import execute
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.identity import digest
from jaxcal.workflow.methods.algorithms.forward import Keyed, layout_key, seeds_of
from jaxcal.workflow.methods.interpolation import at_places, places_in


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
