"""``jaxcal.calibrate``."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, overload

from jaxcal.data.arrays import whole_names
from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError
from jaxcal.problem import Problem
from jaxcal.problem.joint import Constraints, constraints_without
from jaxcal.problem.noise import noise_by_channel
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.arguments import Measured, NoiseLike, Parameters, PathName, RunSource, SimulatorLike
from jaxcal.workflow.driver import Study
from jaxcal.workflow.methods.settings import names_the_default
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.strategy import Strategy

if TYPE_CHECKING:
    from jaxcal.surrogates.base import Surrogate
    from jaxcal.workflow.emulator import Emulator

Sampler = Literal["adaptive", "smc", "mala", "hmc", "bsl", "abc", "abc-smc", "rd-smc"]


@overload
def calibrate(
    simulator: SimulatorLike | None,
    parameters: Parameters,
    measured: Measured,
    *,
    budget: int | None = 200,
    seed: int = 0,
    store: PathName | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
    start: Mapping[str, Any] | None = None,
    constraints: Constraints | None = None,
    weights: Mapping[str, float] | None = None,
    noise: NoiseLike | None = None,
    method: Sampler | None = None,
    runs: RunSource | None = None,
    emulator: "PathName | Surrogate | Emulator | None" = None,
    strategy: Strategy | None = None,
) -> CalibrationResult: ...
@overload
def calibrate(
    simulator: SimulatorLike | None,
    parameters: Parameters,
    measured: Measured,
    *,
    method: str | Mapping[str, Any],
    **options: Any,
) -> FitResult: ...
def calibrate(  # type: ignore[misc]
    simulator: SimulatorLike | None,
    parameters: Parameters,
    measured: Measured,
    *,
    budget: int | None = 200,
    seed: int = 0,
    store: PathName | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
    start: Mapping[str, Any] | None = None,
    constraints: Constraints | None = None,
    weights: Mapping[str, float] | None = None,
    noise: NoiseLike | None = None,
    method: str | Mapping[str, Any] | None = None,
    runs: RunSource | None = None,
    emulator: "PathName | Surrogate | Emulator | None" = None,
    strategy: Strategy | None = None,
) -> CalibrationResult | FitResult:
    """Find the parameters' posterior from few simulator runs.

    By default it fits by least squares, then alternates between sampling a local emulator's posterior and running the
    simulator there, until the posterior settles or the budget ends. A random simulator gets an
    :class:`EmulatedLikelihood` instead.

    Args:
        simulator: A function from ``{name: value}`` to ``{"time": t, channel: values}``, a :class:`Simulator`, an
            :class:`Executable` or an :class:`FMU`. None makes no new runs, and needs ``runs`` or ``emulator``.
        parameters: For each name, ``(low, high)``, a SciPy or NumPyro distribution, a :class:`PriorModel`, a fixed
            number or a :class:`Parameter`. A tuple of names takes a joint prior.
        measured: A mapping, a DataFrame, the path of a log, or a list of :class:`Experiment`.
        budget: The most runs in the study, stored ones included. None samples a cheap simulator directly.
        seed: With one worker, the same seed repeats the study exactly.
        store: A folder that keeps every run. A study on the same folder resumes, or reuses its runs.
        workers: How many runs to make at once, or any ``concurrent.futures.Executor``.
        timeout: Seconds after which a run is killed and counts as failed.
        progress: Show a progress bar.
        start: Nominal values, which are run first.
        constraints: What every run and every draw must meet: texts such as ``"k1 > k2"``, or functions from
            ``{name: value}`` to true or false.
        weights: Each channel's weight in the loss, 1 by default. A channel's likelihood is raised to its weight over
            the largest weight, and a weight of 0 leaves it out.
        noise: A :class:`Noise`, a dict of its arguments, a model's name, a known standard deviation or a
            :class:`NoiseModel`. Give one for all channels, or a dict by channel. By default the noise is learnt.
        method: A sampler or an optimiser, by name or as a dict of ``name`` and options. The default is
            ``"adaptive"``, which a plain ``"smc"`` also means. Any other works on one design and one emulator, or on
            the simulator itself if ``budget`` is None. An optimiser gives a :class:`FitResult`.
        runs: Existing runs to go on from: a store, a table or its path. They are not charged to the budget.
        emulator: One emulator to work on, in place of the adaptive method: a model's name, or a trained one.
        strategy: A :class:`Strategy` of your own, which chooses the runs and draws the conclusions.
    """
    adaptive = method if names_the_default(method) else None
    is_plain = emulator is None and method in (None, adaptive, "smc", "SMC", {"name": "smc"})
    if adaptive and (emulator is not None or simulator is None or budget is None):
        raise JaxcalError("The adaptive method needs a simulator and a budget, and takes no emulator. Remove method=.")
    if strategy is not None and (method is not None or emulator is not None):
        raise JaxcalError("A strategy of your own takes no method or emulator. Remove those, or the strategy.")
    trained = None
    if strategy is None and not (is_plain and simulator is not None and budget is not None):
        from jaxcal.workflow.methods.direct import DirectSampling
        from jaxcal.workflow.methods.one_design import OneDesign

        strategy = on_emulator = OneDesign(method, emulator, runs_given=runs is not None)
        trained = on_emulator.trained
        if on_emulator.needs_runs and simulator is None:
            raise JaxcalError("There is no simulator, so give runs= (a table or a store) or emulator= (a trained one).")
        if on_emulator.needs_runs and budget is None:
            if emulator is not None:
                raise JaxcalError("An emulator needs runs to learn from. Give a budget or runs=, or remove emulator=.")
            strategy = DirectSampling(method, is_plain)

    options: dict[str, Any] = {"start": start, "constraints": constraints, "weights": weights, "noise": noise}
    options |= {"method": adaptive, "strategy": strategy, "seed": seed}
    store = None if simulator is None else store
    with Study(parameters, measured, simulator=simulator, budget=budget, store=store, **options) as study:
        if runs is not None:
            study.add_runs(runs)
            if study.budget:
                study.budget += sum(run.job.imported for run in study.store.runs)
        if simulator is not None:
            study.run(workers=workers, timeout=timeout, progress=progress)
        result = study.result()
    if not isinstance(result, CalibrationResult):
        return result
    if simulator is None:
        return replace(result, simulator=trained)
    if len(result.experiments) == 1:
        return result
    again = partial(recalibrate, study.simulator, study.problem, result.store or study.store.runs, parameters, options)
    return replace(result, recalibrate=again)


def recalibrate(
    simulator: SimulatorLike | None,
    problem: Problem,
    runs: RunSource,
    parameters: Parameters,
    options: Mapping[str, Any],
    experiments: Sequence[Experiment],
    **running: Any,
) -> CalibrationResult:
    """By the default method, on some of a problem's experiments. Options that name only the others are dropped."""
    channels = {name for one in experiments for name in one.channels}
    noise = noise_by_channel(options["noise"], [name for one in problem.experiments.values() for name in one.channels])
    kept = {
        "noise": _only(noise, channels),
        "weights": _only(options["weights"], channels),
        "start": _only(options.get("start"), [*problem.shared, *whole_names(problem.shared, problem.input_shapes)]),
    }
    left_out = [case for name, case in problem.case_of.items() if all(one.name != name for one in experiments)]
    own = [name for case in left_out for name in case.own.values()]
    constraints = constraints_without(options["constraints"], [*own, *whole_names(own, problem.space.shapes)])
    options = {**options, **kept, "constraints": constraints, "strategy": None}
    return calibrate(simulator, parameters, experiments, runs=runs, **options, **running)


def _only(given: Mapping[str, Any] | None, names: Collection[str]) -> dict[str, Any] | None:
    return {name: value for name, value in (given or {}).items() if name in names} or None
