"""``jaxcal.calibrate``."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from jaxcal.data.arrays import whole_names
from jaxcal.data.experiment import Experiment
from jaxcal.problem import Problem
from jaxcal.problem.joint import Constraints, constraints_without
from jaxcal.problem.noise import noise_by_channel
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.arguments import Measured, NoiseLike, Parameters, PathName, RunSource, SimulatorLike
from jaxcal.workflow.driver import run_study
from jaxcal.workflow.methods.choice import Adaptive, Alias, Method, method_of
from jaxcal.workflow.result import CalibrationResult
from jaxcal.workflow.strategy import Strategy

if TYPE_CHECKING:  # it loads JAX
    from jaxcal.workflow.emulator import EmulatorLike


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
    method: Method | Alias = None,
    runs: RunSource | None = None,
    emulator: "EmulatorLike | None" = None,
    strategy: Strategy | None = None,
) -> CalibrationResult:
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
        budget: The most runs that the study makes, over all calls on its store. None samples a fast simulator directly.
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
        method: :class:`Adaptive`, :class:`OneDesign`, :class:`Direct`, :class:`EmulatedLikelihood` or a
            :class:`Strategy` of your own. The name of a sampler, or a dict of ``name`` and options, is short for
            ``OneDesign`` with it, or for ``Direct`` if ``budget`` is None. A plain ``"smc"`` is the default method.
            One that makes no draws, such as an optimiser, gives only a :class:`FitResult`, as :func:`fit` does.
        runs: Existing runs to go on from: a store, a table or its path. They do not count towards the budget.
        emulator: Short for ``method=OneDesign(emulator, ...)``, with the sampler that ``method`` names.
        strategy: Another name for ``method``.
    """
    stated: dict[str, Any] = {"start": start, "constraints": constraints, "weights": weights, "noise": noise}
    options = {"budget": budget, "seed": seed, "store": store, "runs": runs, **stated}
    options |= {"method": method, "emulator": emulator, "strategy": strategy}
    running = {"workers": workers, "timeout": timeout, "progress": progress}
    study, result = run_study(simulator, parameters, measured, running, **options)
    if simulator is None or not isinstance(result, CalibrationResult) or len(result.experiments) == 1:
        return cast(CalibrationResult, result)
    kept = stated | {"method": study.method, "seed": seed}
    again = partial(recalibrate, study.simulator, study.problem, result.store or study.store.runs, parameters, kept)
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
    """Calibrate on some of a problem's experiments, by the default method. Options for the others are dropped."""
    channels = {name for one in experiments for name in one.channels}
    noise = noise_by_channel(options["noise"], [name for one in problem.experiments.values() for name in one.channels])
    kept: dict[str, Any] = {
        "noise": _only(noise, channels),
        "weights": _only(options["weights"], channels),
        "start": _only(options.get("start"), [*problem.shared, *whole_names(problem.shared, problem.input_shapes)]),
    }
    left_out = [case for name, case in problem.case_of.items() if all(one.name != name for one in experiments)]
    own = [name for case in left_out for name in case.own.values()]
    constraints = constraints_without(options["constraints"], [*own, *whole_names(own, problem.space.shapes)])
    method = method_of(options["method"])
    kept |= {"constraints": constraints, "method": method if isinstance(method, Adaptive) else None}
    return calibrate(simulator, parameters, experiments, runs=runs, **{**options, **kept}, **running)


def _only(given: Mapping[str, Any] | None, names: Collection[str]) -> dict[str, Any] | None:
    return {name: value for name, value in (given or {}).items() if name in names} or None
