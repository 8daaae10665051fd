"""The strategy of one design and one emulator, which is trained on the runs or given ready."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.analysis import check_emulator
from jaxcal.data.series import dated, times_of
from jaxcal.errors import JaxcalError, checked_count, suggest
from jaxcal.numerics.precision import float64
from jaxcal.runs.records import Run
from jaxcal.strategies.failures import failing_region
from jaxcal.surrogates.base import Surrogate
from jaxcal.surrogates.catalogue import MODELS
from jaxcal.workflow.arguments import PathName
from jaxcal.workflow.emulator import Emulator, load_emulator
from jaxcal.workflow.emulator.train import MIN_RUNS, emulate
from jaxcal.workflow.methods.chosen import CHECK, ChosenMethod
from jaxcal.workflow.methods.dispatch import Inference
from jaxcal.workflow.methods.forward import Forward, Keyed, at_places, layout_key, places_in, prior_box
from jaxcal.workflow.problem import Case, Channel, Problem, same_conditions
from jaxcal.workflow.result.findings import Finding, finding
from jaxcal.workflow.strategy import Context
from jaxcal.workflow.study.evaluations import Evaluations


class CaseEmulator:
    """A case's emulator of raw outputs. ``labels`` are its names for the case's channels."""

    def __init__(self, problem: Problem, case: Case, emulator: Emulator, labels: Sequence[str]) -> None:
        self.case, self.emulator, self.start = case, emulator, problem.logger_start
        self.constants = {name: float(case.conditions.get(name, low)) for name, (low, _) in emulator.bounds.items()}
        self.places, self.grids = [], []
        for c, label in zip(case.channels, labels, strict=True):
            grid = times_of(dated({"time": emulator.times[label]}, emulator.origin), c.origin)
            times = grid[-1:] if c.scalar else c.time
            if shift := c.logger.get("shift"):
                times = (times - self.start[shift]).clip(*grid[[0, -1]])
            self.grids.append(grid)
            self.places.append((label, places_in(grid, times, c.name)))

    def at_measured_times(self, outputs: Mapping[str, Any]) -> list[Any]:
        """Of several runs, at the starting shift and gain. The offset is left out, since errors have none."""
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


class OneDesign(ChosenMethod):
    """Spends the budget on one design, less a run at the estimate. Given an emulator or runs, it has no design."""

    phase = "design"

    def __init__(
        self, method: str | Mapping[str, Any] | None, emulator: PathName | Surrogate | Emulator | None, runs_given: bool
    ) -> None:
        super().__init__(method)
        self.model, self.trained = "auto" if emulator is None else emulator, _ready(emulator)
        self.needs_runs = self.trained is None and not runs_given

    def design_size(self, study: Context, n_made: int, n_left: int) -> int:
        least, cost = max(MIN_RUNS, study.history.most_used + 2) + 1, len(study.problem.cases)
        checked_count("The budget", (len(study.history.points) + n_left) * cost, least * cost)
        return n_made + n_left - 1

    def solve(self, study: Context) -> Inference:
        if self.trained is None:
            self.emulators = train(study.evaluations, self.model, study.seed, from_prior=self.needs_runs)
        else:
            self.emulators = adopt(study.problem, self.trained)
        with float64():
            return self.solve_on(emulated(study.evaluations, self.emulators), study.seed)

    def describe(self, study: Context, check: int | None) -> tuple[list[Finding], dict[str, Any]]:
        problem, forward, emulator = study.problem, self.forward, self.emulators[0].emulator
        findings = [finding("one_emulator", name=emulator.name, n_runs=emulator.n_runs)]
        prior = problem.space.design(1024, 0)
        if (covered := np.mean(np.all((prior >= forward.box[0]) & (prior <= forward.box[1]), axis=1))) < 0.7:
            findings.append(finding("prior_cut", share=covered))
        settings = {"emulator": emulator.name, "confirmed": check is not None}
        if check is None:
            return [finding("unconfirmed"), *findings], settings
        with float64():
            held_out = _stacked(self.emulators, lambda emulator: emulator.predict(emulator.held_out_inputs))
            real = np.concatenate(study.evaluations.simulated(check))
            vectors = [problem.residual_map(v) for v in (real, self.modelled, held_out - forward.errors, held_out)]
            compared = _compare(np.zeros(len(real)), *vectors)
        figures = {name: float(getattr(compared, name)) for name in compared._fields[:4]}
        findings.append(finding("emulator_check", loss=study.evaluations.losses[check], **figures))
        return findings, settings | figures


@jax.jit
def _compare(*vectors: Any) -> Any:
    return check_emulator(lambda one, other: jnp.linalg.norm(one - other), *vectors)


def _ready(emulator: Any) -> Emulator | None:
    """The trained emulator that ``emulator=`` gives, or None if it names a model to train."""
    if isinstance(emulator, os.PathLike) or (isinstance(emulator, str) and os.path.isfile(emulator)):  # noqa: PTH113
        return load_emulator(emulator)
    if isinstance(emulator, str) and emulator not in MODELS:
        raise JaxcalError(f"emulator={emulator!r} is neither a saved emulator nor a model. {suggest(emulator, MODELS)}")
    if not (emulator is None or isinstance(emulator, str | Emulator) or hasattr(emulator, "fit")):
        raise JaxcalError("emulator= takes a model's name, a Surrogate, or what jaxcal.emulate returns, or its file.")
    return emulator if isinstance(emulator, Emulator) else None


def adopt(problem: Problem, emulator: Emulator) -> list[CaseEmulator]:
    """One trained emulator for every case."""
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
        # An earlier check is kept out, so that a repeated call ends at the same point.
        own = [run for run in own if run.job.phase != CHECK]
        own = [run for run in own if same_conditions(run.job.request.conditions, case.conditions)]
        good = [run for run in own if run.job.id not in failures]
        if not good:
            cause = f"The first failed: {failures[own[0].job.id].message}" if own else "None has its conditions."
            raise JaxcalError(f"There is no usable run of experiment {case.name!r} with {', '.join(names)}. {cause}")
        labels = [f"{channel.name} ({i})" for i, channel in enumerate(case.channels)]
        outputs: dict[str, Any] = {"time": {}}
        for label, channel in zip(labels, case.channels, strict=True):
            outputs["time"][label], outputs[label] = _raw(channel, good)
        inputs = {name: np.array([run.job.request.inputs[name] for run in good]) for name in names}
        log = [name for name, column in problem.columns(case).items() if column in problem.space.log_names]
        emulator = emulate(inputs, outputs, model, seed, log=log if from_prior else None)
        emulators.append(CaseEmulator(problem, case, emulator, labels))
    return emulators


def _raw(channel: Channel, runs: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
    """Times, and the runs' values there: the measured times, or all of the longest run's that a shift can reach."""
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
    errors = _stacked(emulators, lambda emulator: emulator.held_out_errors)
    return Forward(problem, Partial(Keyed(key, simulate), functions, box, failing), wide, errors)


def _stacked(emulators: Sequence[CaseEmulator], held_out: Callable[[Emulator], Mapping[str, Any]]) -> np.ndarray:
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
                    f"The runs have {name!r} from {first:.6g} to {last:.6g}, which leaves no room within its prior or "
                    "value. Fix it at a value in that range, change its prior, or add runs."
                )
    return low, high
