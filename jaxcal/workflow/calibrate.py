"""``jaxcal.calibrate``."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, cast

from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.driver import Study
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.result import CalibrationResult
from jaxcal.workflow.strategy import Strategy


def calibrate(
    simulator: Any,
    parameters: Mapping[str, Any],
    measured: Any,
    *,
    budget: int | None = 200,
    seed: int = 0,
    store: str | PathLike[str] | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
    start: Mapping[str, float] | None = None,
    weights: Mapping[str, float] | None = None,
    noise: Any = None,
    method: Any = None,
    runs: Any = None,
    emulator: Any = None,
    strategy: Strategy | None = None,
) -> CalibrationResult:
    """Find the parameters' posterior from few simulator runs.

    By default it fits by least squares, then alternates between sampling a local emulator's posterior and running the
    simulator there, until the posterior settles or the budget ends.

    Args:
        simulator: A function from ``{name: value}`` to ``{"time": t, channel: values}``, a :class:`Simulator`, an
            :class:`Executable` or an :class:`FMU`. None makes no new runs, and needs ``runs`` or ``emulator``.
        parameters: For each name, ``(low, high)``, a SciPy or NumPyro distribution, a fixed number or a
            :class:`Parameter`.
        measured: A mapping, a DataFrame, the path of a log, or a list of :class:`Experiment`.
        budget: The most runs in the study, stored ones included. None samples a cheap simulator directly.
        seed: With one worker, the same seed repeats the study exactly.
        store: A folder that keeps every run. A study on the same folder resumes, or reuses its runs.
        workers: How many runs to make at once, or any ``concurrent.futures.Executor``.
        timeout: Seconds after which a run is killed and counts as failed.
        progress: Show a progress bar.
        start: Nominal values, which are run first.
        weights: Each channel's weight in the loss, 1 by default. A channel's likelihood is raised to its weight over
            the largest weight, and a weight of 0 leaves it out.
        noise: A :class:`Noise`, a dict of its arguments, a model's name or a known standard deviation: one for all
            channels, or a dict by channel. By default the noise is learnt.
        method: Another sampler or an optimiser, by name or as a dict of ``name`` and options. An optimiser
            gives a :class:`FitResult`.
        runs: Existing runs to build one emulator from: a store, a table or its path.
        emulator: The model to build from the runs, by name, or a trained emulator.
        strategy: A :class:`Strategy` of your own, which chooses the runs and draws the conclusions.
    """
    stated: dict[str, Any] = {"start": start, "weights": weights, "noise": noise}
    running: dict[str, Any] = {"workers": workers, "timeout": timeout, "progress": progress}
    if simulator is None or budget is None or any(choice is not None for choice in (method, runs, emulator)):
        from jaxcal.workflow.methods import calibrate_by

        chosen = {"method": method, "runs": runs, "emulator": emulator}
        problem = Problem(parameters, measured, **stated)
        result = calibrate_by(problem, simulator, budget=budget, seed=seed, store=store, **chosen, **running)
        return cast(CalibrationResult, result)
    stated["strategy"] = strategy
    with Study(parameters, measured, simulator=simulator, budget=budget, seed=seed, store=store, **stated) as study:
        study.run(**running)
        return cast(CalibrationResult, study.result())
