"""What a sensitivity analysis evaluates: an emulator, a traced simulator, or finished runs."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.analysis.sobol import ROUNDING_STEPS
from jaxcal.data.series import as_output
from jaxcal.errors import check_choice
from jaxcal.runs.simulators.function import Simulator
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.problem.parameters import Space
from jaxcal.workflow.problem.tracing import call_traced
from jaxcal.workflow.run_sources import RunTable

MAX_TIMES = 2000
MAX_PAIR_TIMES = 8_000_000  # second-order indices over time, all channels together
VALUES_AT_ONCE = 2**22


class Model(NamedTuple):
    """``evaluate`` maps coordinates ``(n, p)`` to ``{channel: (n, T)}`` at ``times``, with NaN for a failed run."""

    evaluate: Callable[[np.ndarray], dict[str, np.ndarray]]
    times: dict[str, np.ndarray]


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


def tidied(table: RunTable) -> RunTable:
    """The runs thinned, and constant where only rounding varies, so that no emulator learns it."""
    kept = kept_times(table.times, None, len(table.inputs))
    outputs = {}
    for name, positions in kept.items():
        values = table.outputs[name][:, positions]
        outputs[name] = np.where((values - values[0]).std(axis=0) > rounding_of(values), values, values[0])
    return replace(table, outputs=outputs, times={name: table.times[name][at] for name, at in kept.items()})


def emulated(emulator: Emulator, space: Space, kept: Mapping[str, np.ndarray]) -> Model:
    """The emulator's predictions at the kept times."""
    step = max(VALUES_AT_ONCE // sum(map(len, emulator.times.values())), 32)

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        parts = (emulator.predict(space.values(x[first : first + step])) for first in range(0, len(x), step))
        # A few draws from the tails of a prior lie beyond the runs. The caller has checked that its bulk does not.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The emulator is extrapolating")
            thinned = [{name: part[name].take(at, axis=1) for name, at in kept.items()} for part in parts]
        return {name: np.concatenate([part[name] for part in thinned]) for name in kept}

    return Model(evaluate, {name: emulator.times[name][at] for name, at in kept.items()})


def looked_up(table: RunTable, space: Space) -> Model:
    """Finished runs, found by their inputs, so that a failed one leaves a hole and shifts nothing."""
    rows = {key: row for row, key in enumerate(zip(*(table.inputs[n].tolist() for n in space.names), strict=True))}

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        found = np.array([rows.get(tuple(point), -1) for point in space.decode(x).tolist()])
        return {name: np.where(found[:, None] < 0, np.nan, values[found]) for name, values in table.outputs.items()}

    return Model(evaluate, table.times)


def traced(simulator: Simulator, space: Space, conditions: Mapping[str, Any], channels: Sequence[str] | None) -> Model:
    """A JAX simulator, run in batches. One that takes a seed gets the same one in every run."""
    first = as_output(simulator.call(space.values(space.start), conditions, 0))
    kept = kept_times(
        {n: first["time"] for n, y in first.items() if n != "time" and y.size == first["time"].size},
        channels,
        len(space.names),
    )

    @jax.jit
    @jax.vmap
    def batch(values: Any) -> dict[str, Any]:
        output = call_traced(simulator, dict(zip(space.names, values, strict=True)) | space.fixed, conditions)
        return {name: jax.numpy.ravel(output[name])[at] for name, at in kept.items()}

    def evaluate(x: np.ndarray) -> dict[str, np.ndarray]:
        outputs = batch(space.decode(x))
        return {name: np.asarray(outputs[name], float) for name in kept}

    return Model(evaluate, {name: first["time"][at] for name, at in kept.items()})
