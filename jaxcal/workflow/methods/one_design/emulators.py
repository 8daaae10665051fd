"""One emulator for each case of a problem, trained or given, and all of them as a sampler's model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.data.axis import on_axis
from jaxcal.data.series import times_of
from jaxcal.errors import JaxcalError, suggest
from jaxcal.problem import Case, Channel, Problem, same_conditions
from jaxcal.runs.records import Run
from jaxcal.strategies.failures import failing_region
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.emulator.train import emulate
from jaxcal.workflow.methods.algorithms.forward import Forward, Keyed, layout_key, prior_box
from jaxcal.workflow.methods.algorithms.strategy import CHECK
from jaxcal.workflow.methods.interpolation import at_places, places_in
from jaxcal.workflow.study.evaluations import Evaluations


class CaseEmulator:
    """A case's emulator of raw outputs. ``labels`` are its names for the case's channels."""

    def __init__(self, problem: Problem, case: Case, emulator: Emulator, labels: Sequence[str]) -> None:
        self.case, self.emulator, self.start = case, emulator, problem.logger_start
        self.constants = {name: float(case.conditions.get(name, low)) for name, (low, _) in emulator.bounds.items()}
        self.places, self.grids = [], []
        for c, label in zip(case.channels, labels, strict=True):
            grid = times_of(on_axis({"time": emulator.times[label]}, emulator.axis), c.axis)
            times = grid[-1:] if c.scalar else c.time
            if shift := c.logger.get("shift"):
                times = (times - self.start[shift]).clip(*grid[[0, -1]])
            self.grids.append(grid)
            self.places.append((label, places_in(grid, times, c.name)))

    def at_measured_times(self, outputs: Mapping[str, Any]) -> list[Any]:
        """Several outputs or errors at the measured times, under the logger's starting shift and gain but no offset."""
        gains = (self.start.get(channel.logger.get("gain", ""), 1.0) for channel in self.case.channels)
        return [gain * at_places(outputs[label], at) for gain, (label, at) in zip(gains, self.places, strict=True)]

    def observed(self, output: Mapping[str, Any], unknowns: Mapping[str, Any]) -> list[Any]:
        """One run, as loggers with these unknowns would record it."""
        return [
            c.expected(grid, output[label], unknowns)
            if "shift" in c.logger
            else c.scaled(at_places(output[label], at), unknowns)
            for c, grid, (label, at) in zip(self.case.channels, self.grids, self.places, strict=True)
        ]


def adopt(problem: Problem, emulator: Emulator) -> list[CaseEmulator]:
    """Let one trained emulator serve every case, after checking that it has their inputs and channels."""
    for case in problem.cases:
        given = problem.inputs(case, problem.space.start)
        for name in given:
            if name not in emulator.bounds and name not in problem.space.fixed:
                raise JaxcalError(f"The emulator has no input {name!r}. {suggest(name, emulator.names)}")
        for name, (low, high) in emulator.bounds.items():
            if low < high and name not in given and name not in case.conditions:
                raise JaxcalError(
                    f"The emulator needs {name!r}. Give it a prior or a fixed value among the parameters."
                )
        for name in (channel.name for channel in case.channels):
            if name not in emulator.times:
                raise JaxcalError(f"The emulator has no channel {name!r}. {suggest(name, emulator.channels)}")
        unknown = [
            {k: v for k, v in c.conditions.items() if k not in emulator.bounds} for c in (case, problem.cases[0])
        ]
        if not same_conditions(*unknown):
            raise JaxcalError(
                "The experiments differ in conditions that are not inputs of the emulator. Give runs= a store that "
                "has runs of each experiment."
            )
    return [CaseEmulator(problem, case, emulator, [c.name for c in case.channels]) for case in problem.cases]


def train(evaluations: Evaluations, model: Any, seed: int, from_prior: bool) -> list[CaseEmulator]:
    """An emulator of each case, at its measured times."""
    problem, failures, emulators = evaluations.problem, evaluations.failures, []
    for case in problem.cases:
        names = list(problem.columns(case))
        own = [run for run in evaluations.runs if run.job.request.inputs.keys() == set(names)]
        own = [run for run in own if run.job.phase != CHECK]  # so that a repeated call ends at the same point
        own = [run for run in own if same_conditions(run.job.request.conditions, case.conditions)]
        good = [run for run in own if run.job.id not in failures]
        if not good:
            cause = f"The first failed: {failures[own[0].job.id].message}" if own else "None has its conditions."
            raise JaxcalError(f"There is no usable run of experiment {case.name!r} with {', '.join(names)}. {cause}")
        labels = [f"{channel.name} ({i})" for i, channel in enumerate(case.channels)]
        outputs: dict[str, Any] = {"time": {}}
        for label, channel in zip(labels, case.channels, strict=True):
            outputs["time"][label], outputs[label] = _training_series(channel, good)
        inputs = {name: np.array([run.job.request.inputs[name] for run in good]) for name in names}
        log = [name for name, column in problem.columns(case).items() if column in problem.space.log_names]
        emulator = emulate(inputs, outputs, model, seed, log=log if from_prior else None)
        emulators.append(CaseEmulator(problem, case, emulator, labels))
    return emulators


def _training_series(channel: Channel, runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the runs' values there. They are the measured times, or the longest run's within reach of a shift."""
    read = [channel.read(dict(run.output or {})) for run in runs]
    if "shift" in channel.logger:
        longest, reach = max((times for times, _ in read), key=np.ptp), channel.time[[0, -1]] - channel.shifts[::-1]
        grid = np.unique(longest.clip(*reach))
        channel = replace(channel, time=grid, values=np.interp(grid, channel.time, channel.values))
    return channel.time, np.array([channel.expected(times, values, {}) for times, values in read])


def emulated(evaluations: Evaluations, emulators: Sequence[CaseEmulator]) -> Forward:
    """The emulators as one model. It fails outside their runs' range, and in a region where the runs failed."""
    problem = evaluations.problem

    def simulate(functions: Any, box: Any, failing: Any, key: Array, x: Array) -> Array:
        parts = []
        for one, function in zip(emulators, functions, strict=True):
            inputs = one.constants | problem.inputs(one.case, x)
            output = function(jnp.array([inputs[name] for name in one.constants]))
            parts += one.observed(output, problem.space.values(x))
        usable = jnp.all((x >= box[0]) & (x <= box[1]))
        if failing is not None:
            usable &= ~failing.holds(x[None])[0]
        return jnp.where(usable, jnp.concatenate(parts), jnp.nan)

    failed = np.isinf(evaluations.losses)
    failing = failing_region(evaluations.history().points, failed, np.full(len(failed), 0.5))
    box = _covered_box(problem, emulators)
    grids = [([(c, at.tobytes()) for c, at in one.places], [grid.tobytes() for grid in one.grids]) for one in emulators]
    key = layout_key(problem), repr(([one.constants for one in emulators], grids))
    functions = [one.emulator.function for one in emulators]
    wide = np.maximum(box[0], prior_box(problem)[0]), np.minimum(box[1], prior_box(problem)[1])
    errors = stacked(emulators, lambda emulator: emulator.held_out_errors)
    return Forward(problem, Partial(Keyed(key, simulate), functions, box, failing), wide, errors)


def stacked(emulators: Sequence[CaseEmulator], held_out: Callable[[Emulator], Mapping[str, Any]]) -> np.ndarray:
    """Values for up to 256 held-out runs, with all cases end to end."""
    parts = [part for one in emulators for part in one.at_measured_times(held_out(one.emulator))]
    return np.hstack([part[: min(256, *map(len, parts))] for part in parts])


def _covered_box(problem: Problem, emulators: Sequence[CaseEmulator]) -> tuple[np.ndarray, np.ndarray]:
    """The runs' range in coordinates, widened by each emulator's reach."""
    space = problem.space
    low, high = space.lower.copy(), space.upper.copy()
    for one in emulators:
        for name, (first, last) in one.emulator.bounds.items():
            column, margin = one.case.own.get(name, name), one.emulator.reach
            if column in space.names:
                i = space.names.index(column)
                ends = space.encode({**space.values(space.start[None].repeat(2, 0)), column: np.array([first, last])})
                reach = margin * np.ptp(ends[:, i])
                low[i], high[i] = max(low[i], ends[0, i] - reach), min(high[i], ends[1, i] + reach)
                inside = low[i] < high[i]
            else:
                value = space.fixed.get(column, one.constants[name])
                inside = abs(np.clip(value, first, last) - value) <= margin * (last - first) + 1e-9 * abs(value)
            if not inside:
                raise JaxcalError(
                    f"In the runs, {name!r} goes from {first:.6g} to {last:.6g}, which leaves no room for its prior or "
                    "its fixed value. Fix it within that range, change its prior, or add runs."
                )
    return low, high
