"""A fast simulator as the sampler's model: traced if it is written in JAX, and otherwise called back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.store.setting import describe_conditions
from jaxcal.runs.workers.pools import Pool
from jaxcal.workflow.methods.forward import Keyed, at_places, layout_key, places_in
from jaxcal.workflow.problem import Case, Problem
from jaxcal.workflow.study.evaluations import Evaluations


def _seeds(key: Array, n: int) -> Array:
    return (jax.random.bits(key, (n,), jnp.uint32) >> 1).astype(jnp.int32)


def traced(problem: Problem, simulator: Simulator, pilot: Sequence[Sequence[Run]], x64: bool) -> Partial:
    """A JAX simulator, run at the caller's precision ``x64``. ``pilot`` holds good runs of each case."""
    grids = [_common_time(runs) for runs in pilot]

    def simulate(key: Array, x: Array) -> Array:
        seeds = _seeds(key, len(problem.cases))
        parts = []
        for case, seed, grid in zip(problem.cases, seeds, grids, strict=True):
            output = _call(simulator, problem.inputs(case, x), case, seed, x64)
            parts += [_interpolate(output, channel.name, channel.time, grid) for channel in case.channels]
        return jnp.concatenate(parts)

    conditions = repr([describe_conditions(case.conditions) for case in problem.cases])
    times = tuple(grid is not None and grid.tobytes() for grid in grids)
    key = (id(simulator.function), repr(simulator.identity), layout_key(problem), conditions, times, x64)
    return Partial(Keyed(key, simulate))


def _call(simulator: Simulator, inputs: dict[str, Any], case: Case, seed: Array, x64: bool) -> Any:
    dtype = jnp.float64 if x64 else jnp.float32
    inputs = {name: value.astype(dtype) if isinstance(value, Array) else value for name, value in inputs.items()}
    try:
        with jax.enable_x64(x64):
            return simulator.call(inputs, case.conditions, seed)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise JaxcalError(
            f"The simulator is declared with jax=True, but JAX cannot trace it: {str(error).splitlines()[0]} "
            "Write it with jax.numpy and return a dict, or remove jax=True."
        ) from error


def _common_time(runs: Sequence[Run]) -> np.ndarray | None:
    first, *others = (run.output["time"] for run in runs if run.output)
    return first if others and all(np.array_equal(first, other) for other in others) else None


def _interpolate(output: Any, name: str, times: np.ndarray, grid: np.ndarray | None) -> Array:
    name = name if name in output else next(known for known in output if known.casefold() == name.casefold())
    values = output[name]
    values = values.astype(float) if isinstance(values, Array) else jnp.array(np.array(values, float))
    if grid is None:
        time = output["time"].astype(float)
        slack = 0.1 * (time[-1] - time[0]) / len(time)
        covered = (time[0] - slack <= times[0]) & (times[-1] <= time[-1] + slack)
        return jnp.where(covered, jnp.interp(times.copy(), time, values), jnp.nan)
    return at_places(values, places_in(grid, times, name))


@dataclass
class Caller:
    """Makes the runs that compiled code asks for. An interruption waits here until that code has returned."""

    problem: Problem
    pool: Pool
    show: Callable[[int, str], None]
    n_runs: int = 0
    stopped: BaseException | None = None

    def __call__(self, seeds: np.ndarray, points: np.ndarray) -> np.ndarray:
        cases, judge = self.problem.cases, Evaluations(self.problem).judge
        jobs = [
            Job(0, int(seed), Request(self.problem.inputs(case, x), case.conditions, {"case": c}))
            for row, x in zip(seeds, points, strict=True)
            for c, (case, seed) in enumerate(zip(cases, row, strict=True))
        ]
        parts = []
        for job, future in [(job, self.pool.submit(job, False)) for job in jobs]:
            outcome = self.pool.outcome(future)
            judged = judge(Run(job, outcome.output, outcome.failure, outcome.seconds))
            parts.append(
                np.full(cases[job.request.labels["case"]].size, np.nan) if isinstance(judged, Failure) else judged
            )
        self.n_runs += len(jobs)
        self.show(self.n_runs, "sampling")
        return np.concatenate(parts).reshape(len(points), -1)


_callers: dict[int, tuple[Caller, bool]] = {}
_handles = count()


@contextmanager
def called_back(caller: Caller, x64: bool) -> Iterator[Partial]:
    """Any other simulator. Compiled code knows it by a number only, so it serves every problem of one shape."""
    handle, problem = next(_handles), caller.problem
    n_cases, size = len(problem.cases), problem.spans[-1].stop

    def ask(handle: Array, seeds: Array, words: Array) -> np.ndarray:
        batch = words.shape[:-2]
        values = np.full((int(np.prod(batch)), size), np.nan)
        caller, x64 = _callers.get(int(np.ravel(handle)[0]), (None, False))
        if caller is not None and caller.stopped is None:
            try:
                with jax.enable_x64(x64):
                    points = np.array(words).view(float).reshape(len(values), -1)
                    values = caller(np.reshape(seeds, (-1, n_cases)), points)
            except BaseException as error:
                caller.stopped = error
        return values.view(np.uint32).reshape(*batch, size, 2)

    def simulate(handle: Array, key: Array, x: Array) -> Array:
        # The callback's thread may be without float64, so doubles cross as pairs of words.
        shape, words = jax.ShapeDtypeStruct((size, 2), jnp.uint32), jax.lax.bitcast_convert_type(x, jnp.uint32)
        words = jax.pure_callback(ask, shape, handle, _seeds(key, n_cases), words, vmap_method="broadcast_all")
        return jax.lax.bitcast_convert_type(words, jnp.float64)

    _callers[handle] = caller, x64
    try:
        yield Partial(Keyed((n_cases, size), simulate), np.int32(handle))
    finally:
        del _callers[handle]
        if caller.stopped is not None:
            raise caller.stopped
