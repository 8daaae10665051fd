"""An emulator as the sampler's model: trained on a study's runs, or given ready."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError, suggest
from jaxcal.surrogates.catalogue import MODELS
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.emulator.train import emulate
from jaxcal.workflow.methods.forward import Forward, Keyed, at_places, layout_key, places_in, prior_box
from jaxcal.workflow.problem import Case, Problem, same_conditions
from jaxcal.workflow.study.evaluations import Evaluations

_VOTERS = 3


class Emulation(NamedTuple):
    """A case's emulator, and its name for each of the case's channels."""

    emulator: Emulator
    channels: list[str]


def ready(emulator: Any) -> Emulator | None:
    """The trained emulator that ``emulator=`` gives, or None if it names a model to train."""
    if isinstance(emulator, os.PathLike) or (isinstance(emulator, str) and os.path.isfile(emulator)):  # noqa: PTH113
        from jaxcal import load_emulator

        return load_emulator(emulator)
    if isinstance(emulator, str) and emulator not in MODELS:
        raise JaxcalError(f"emulator={emulator!r} is neither a saved emulator nor a model. {suggest(emulator, MODELS)}")
    if not (emulator is None or isinstance(emulator, str | Emulator) or hasattr(emulator, "fit")):
        raise JaxcalError("emulator= takes a model's name, a Surrogate, or what jaxcal.emulate returns, or its file.")
    return emulator if isinstance(emulator, Emulator) else None


def adopt(problem: Problem, emulator: Emulator) -> list[Emulation]:
    """One trained emulator for every case."""
    for case in problem.cases:
        given = problem.inputs(case, problem.space.start)
        for name in (name for name in given if name not in emulator.bounds and name not in problem.space.fixed):
            raise JaxcalError(f"The emulator has no input {name!r}. {suggest(name, emulator.names)}")
        for name, (low, high) in emulator.bounds.items():
            if low < high and name not in given and name not in case.conditions:
                raise JaxcalError(
                    f"The emulator needs {name!r}. Give it a prior or a fixed value among the parameters."
                )
        for name in (channel.name for channel in case.channels if channel.name not in emulator.times):
            raise JaxcalError(f"The emulator has no channel {name!r}. {suggest(name, emulator.channels)}")
        unknown = [
            {k: v for k, v in c.conditions.items() if k not in emulator.bounds} for c in (case, problem.cases[0])
        ]
        if not same_conditions(*unknown):
            raise JaxcalError(
                "The experiments differ in conditions that are not inputs of the emulator. Give runs= a store that "
                "has runs of each experiment."
            )
    return [Emulation(emulator, [channel.name for channel in case.channels]) for case in problem.cases]


def train(evaluations: Evaluations, model: Any, seed: int) -> list[Emulation]:
    """An emulator of each case, at its measured times."""
    problem, emulations = evaluations.problem, []
    for case in problem.cases:
        names = list(problem.columns(case))
        own = [run for run in evaluations.runs if run.job.request.inputs.keys() == set(names)]
        own = [run for run in own if same_conditions(run.job.request.conditions, case.conditions)]
        good = [run for run in own if run.job.id not in evaluations.failures]
        if not good:
            cause = (
                f"The first failed: {evaluations.failures[own[0].job.id].message}"
                if own
                else "None has its conditions."
            )
            raise JaxcalError(f"There is no usable run of experiment {case.name!r} with {', '.join(names)}. {cause}")
        simulated = np.array([evaluations.judge(run) for run in good])
        labels = [f"{channel.name} ({i})" for i, channel in enumerate(case.channels)]
        outputs: dict[str, Any] = {"time": {label: c.time for label, c in zip(labels, case.channels, strict=True)}}
        outputs |= {label: simulated[:, c.span] for label, c in zip(labels, case.channels, strict=True)}
        inputs = {name: np.array([run.job.request.inputs[name] for run in good]) for name in names}
        emulations.append(Emulation(emulate(inputs, outputs, "auto" if model is None else model, seed), labels))
    return emulations


def emulated(evaluations: Evaluations, emulations: Sequence[Emulation]) -> Forward:
    """The emulators as one model. It fails outside their runs' range, and where most runs nearby failed."""
    problem = evaluations.problem
    pairs = list(zip(problem.cases, emulations, strict=True))
    places = [_places(case, emulation) for case, emulation in pairs]
    constants = [_constants(case, emulation.emulator) for case, emulation in pairs]
    names = [(emulation.emulator.names, emulation.channels) for emulation in emulations]

    def simulate(functions: Any, box: Any, voters: Any, key: Array, x: Array) -> Array:
        parts = []
        for case, function, known, (order, labels), spots in zip(
            problem.cases, functions, constants, names, places, strict=True
        ):
            inputs = known | problem.inputs(case, x)
            output = function(jnp.array([inputs[name] for name in order]))
            parts += [at_places(output[label], spot) for label, spot in zip(labels, spots, strict=True)]
        usable = jnp.all((x >= box[0]) & (x <= box[1]))
        if voters is not None:
            _, nearest = jax.lax.top_k(-jnp.sum((voters[0] - x) ** 2, 1), _VOTERS)
            usable &= voters[1][nearest].mean() < 0.5
        return jnp.where(usable, jnp.concatenate(parts), jnp.nan)

    failed = np.isinf(evaluations.losses)
    voters = (evaluations.history().points, 1.0 * failed) if failed.any() and len(failed) >= _VOTERS else None
    box = _covered_box(problem, emulations)
    key = (layout_key(problem), repr((constants, names)), b"".join(spot.tobytes() for row in places for spot in row))
    functions = [emulation.emulator.function for emulation in emulations]
    wide = np.maximum(box[0], prior_box(problem)[0]), np.minimum(box[1], prior_box(problem)[1])
    return Forward(problem, Partial(Keyed(key, simulate), functions, box, voters), wide, _errors(emulations, places))


def held_out_outputs(emulations: Sequence[Emulation], forward: Forward) -> np.ndarray:
    """The emulated outputs of the runs whose errors are ``forward.errors``."""
    n, parts = len(forward.errors), []
    for case, emulation in zip(forward.problem.cases, emulations, strict=True):
        outputs = emulation.emulator.predict({k: v[:n] for k, v in emulation.emulator.held_out_inputs.items()})
        parts += [
            at_places(outputs[c], spot) for c, spot in zip(emulation.channels, _places(case, emulation), strict=True)
        ]
    return np.hstack(parts)


def _constants(case: Case, emulator: Emulator) -> dict[str, float]:
    return {name: float(case.conditions.get(name, low)) for name, (low, _) in emulator.bounds.items()}


def _places(case: Case, emulation: Emulation) -> list[np.ndarray]:
    """Each channel's measured times, as fractional indices into the emulator's."""
    pairs = zip(case.channels, emulation.channels, strict=True)
    return [places_in(emulation.emulator.times[label], channel.time, channel.name) for channel, label in pairs]


def _errors(emulations: Sequence[Emulation], places: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    parts = [
        at_places(emulator.held_out_errors[label], spot)
        for (emulator, labels), spots in zip(emulations, places, strict=True)
        for label, spot in zip(labels, spots, strict=True)
    ]
    n = min(256, *map(len, parts))
    return np.hstack([part[:n] for part in parts])


def _covered_box(problem: Problem, emulations: Sequence[Emulation]) -> tuple[np.ndarray, np.ndarray]:
    """The runs' range in coordinates, widened by the gap that a design of their number leaves at its edges."""
    space = problem.space
    low, high = space.lower.copy(), space.upper.copy()
    for case, (emulator, _) in zip(problem.cases, emulations, strict=True):
        for name, (first, last) in emulator.bounds.items():
            column, margin = case.own.get(name, name), max(0.02, 4 / emulator.n_runs)
            if column in space.names:
                i = space.names.index(column)
                ends = space.encode({**space.values(space.start[None].repeat(2, 0)), column: np.array([first, last])})
                reach = margin * np.ptp(ends[:, i])
                low[i], high[i] = max(low[i], ends[0, i] - reach), min(high[i], ends[1, i] + reach)
                inside = low[i] < high[i]
            else:
                value = space.fixed.get(column, _constants(case, emulator)[name])
                inside = abs(np.clip(value, first, last) - value) <= margin * (last - first) + 1e-9 * abs(value)
            if not inside:
                raise JaxcalError(
                    f"The runs have {name!r} from {first:.6g} to {last:.6g}, which leaves no room within its prior or "
                    "value. Fix it at a value in that range, change its prior, or add runs."
                )
    return low, high
