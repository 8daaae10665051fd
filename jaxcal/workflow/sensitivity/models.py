"""What a sensitivity analysis evaluates: an emulator, a traced simulator, or finished runs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.analysis.sobol import ROUNDING_STEPS
from jaxcal.data.arrays import gathered
from jaxcal.data.axis import TIME, Axis, axis_of
from jaxcal.data.series import as_output
from jaxcal.errors import JaxcalError, check_choice
from jaxcal.problem.parameters import Space
from jaxcal.problem.tracing import call_traced
from jaxcal.runs.records import Run
from jaxcal.runs.simulators.function import Simulator
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.run_sources import RunTable, on_one_grid

MAX_TIMES = 2000
MAX_PAIR_TIMES = 8_000_000  # second-order indices over time, all channels together
VALUES_AT_ONCE = 2**22
ROWS_AT_ONCE = 64  # of a design, each of which holds several runs


class Model(NamedTuple):
    """``evaluate`` maps coordinates ``(n, p)`` to ``{channel: (n, T)}`` at ``times``, with NaN for a failed run."""

    evaluate: Callable[[np.ndarray], dict[str, np.ndarray]]
    times: dict[str, np.ndarray]
    axis: Axis = TIME


def succeeded(outputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether each run of a model is finite in every channel, shape ``(n,)``."""
    return np.all([np.isfinite(values).all(axis=1) for values in outputs.values()], axis=0)


def kept_times(times: Mapping[str, np.ndarray], channels: Sequence[str] | None, p: int) -> dict[str, np.ndarray]:
    """Evenly spaced positions in each wanted channel, few enough to bound the memory."""
    wanted = channels or list(times)
    for name in wanted:
        check_choice("channel", name, times)
    most = int(np.clip(MAX_PAIR_TIMES // (p * p * len(wanted)), 20, MAX_TIMES))
    return {
        name: np.linspace(0, len(times[name]) - 1, min(most, len(times[name]))).round().astype(int) for name in wanted
    }


def rounding_of(values: np.ndarray) -> float:
    """The spread that rounding alone can give a channel, at the precision in which it was computed."""
    finite = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        single = (finite.astype(np.float32) == finite).all() and (finite % 1).any()
    return float(ROUNDING_STEPS * np.finfo(np.float32 if single else float).eps * np.abs(finite).max(initial=0))


def for_training(table: RunTable) -> RunTable:
    """The runs thinned, and constant where only rounding varies, so that no emulator learns the rounding."""
    kept = kept_times(table.times, None, len(table.inputs))
    outputs = {}
    for name, positions in kept.items():
        values = table.outputs[name][:, positions]
        outputs[name] = np.where((values - values[0]).std(axis=0) > rounding_of(values), values, values[0])
    return replace(table, outputs=outputs, times={name: table.times[name][at] for name, at in kept.items()})


def from_emulator(emulator: Emulator, space: Space, kept: Mapping[str, np.ndarray]) -> Model:
    """The emulator's predictions at the kept times."""
    columns = {name: at if len(at) < len(emulator.times[name]) else slice(None) for name, at in kept.items()}
    step = max(VALUES_AT_ONCE // sum(map(len, emulator.times.values())), 32)

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        parts = (emulator.predict(space.values(x[start : start + step])) for start in range(0, len(x), step))
        # A few draws from the tails of a prior lie beyond the runs. The caller has checked that its bulk does not.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The emulator is extrapolating")
            first, *rest = ({name: part[name][:, at] for name, at in columns.items()} for part in parts)
        return {name: np.concatenate([first[name], *(part[name] for part in rest)]) for name in kept} if rest else first

    return Model(evaluate, {name: emulator.times[name][at] for name, at in kept.items()}, emulator.axis)


def from_runs(runs: Sequence[Run], space: Space, channels: Sequence[str] | None) -> Model:
    """Finished runs, found by their inputs, so that a failed one leaves a hole and shifts nothing.

    Only those that are asked for are copied into a table.
    """
    done, gather = on_one_grid([(run.job.request.inputs, run.output) for run in runs], channels)
    by_point = {tuple(inputs[name] for name in space.names): (inputs, output) for inputs, output in done}
    times = gather(done[:: len(done) // 256 + 1], 0).times
    times = {name: times[name][at] for name, at in kept_times(times, None, len(space.names)).items()}

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        points = list(map(tuple, space.decode(x).tolist()))
        outputs = {name: np.full((len(x), len(own)), np.nan) for name, own in times.items()}
        with suppress(JaxcalError):  # every one of these runs failed
            table = gather([by_point[point] for point in points if point in by_point], 0)
            rows = {point: row for row, point in enumerate(zip(*(table.inputs[n] for n in space.names), strict=True))}
            found = np.array([rows.get(point, -1) for point in points])
            for name, own in times.items():
                _, places, at = np.intersect1d(own, table.times[name], return_indices=True)
                outputs[name][np.ix_(found >= 0, places)] = table.outputs[name][np.ix_(found[found >= 0], at)]
        return outputs

    return Model(evaluate, times, axis_of(done[0][1]))


def from_jax_simulator(
    simulator: Simulator, space: Space, conditions: Mapping[str, Any], channels: Sequence[str] | None
) -> Model:
    """A JAX simulator, run in batches. One that takes a seed gets the same one in every run."""
    first = as_output(
        simulator.call(gathered(space.values(space.start), space.shapes), conditions, 0), axis_of(conditions)
    )
    kept = kept_times(
        {n: first["time"] for n, y in first.items() if n != "time" and y.size == first["time"].size},
        channels,
        len(space.names),
    )

    @jax.jit
    @jax.vmap
    def batch(values: Any) -> dict[str, Any]:
        output = call_traced(
            simulator, dict(zip(space.names, values, strict=True)) | space.fixed, conditions, shapes=space.shapes
        )
        return {name: jax.numpy.ravel(output[name])[at] for name, at in kept.items()}

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        outputs = batch(space.decode(x))
        return {name: np.asarray(outputs[name], float) for name in kept}

    return Model(evaluate, {name: first["time"][at] for name, at in kept.items()}, axis_of(first))
