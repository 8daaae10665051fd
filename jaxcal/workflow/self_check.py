"""Simulation-based calibration: does ``calibrate`` give honest intervals on this simulator?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kstest

from jaxcal.data.axis import axis_of, on_axis
from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError, checked_count
from jaxcal.problem import Problem
from jaxcal.problem.joint import Constraints
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.workers.pools import Workers
from jaxcal.strategies.stochastic.detection import replicate_deviations
from jaxcal.workflow.arguments import Measured, NoiseLike, Parameters, SimulatorLike
from jaxcal.workflow.calibrate import calibrate
from jaxcal.workflow.methods.catalogue import is_optimiser
from jaxcal.workflow.methods.choice import Alias, Direct, Method, OneDesign, method_of
from jaxcal.workflow.methods.stochastic.detector import scatter_of
from jaxcal.workflow.study.design import run_requests
from jaxcal.workflow.study.evaluations import Evaluations
from jaxcal.workflow.study.progress import progress_bar

_N_REPLICATES = 6  # runs at one point; in a single pair, random counts could be equal by chance


@dataclass(frozen=True, repr=False)
class SelfCheck:
    """The outcome of simulation-based calibration.

    Attributes:
        truths: One row per synthetic data set, and one column per free parameter.
        ranks: The share of that data set's posterior draws below its truth, and a random part of those equal to it.
            Honest posteriors make them uniform.
        n_runs: The simulator runs that the check made.
        findings: For each data set, the kinds of finding in its verdict.
    """

    truths: pd.DataFrame
    ranks: pd.DataFrame
    n_runs: int
    findings: Sequence[frozenset[str]] = ()

    def coverage(self, level: float = 0.9) -> pd.Series:
        """For each parameter, the share of data sets whose central interval holds the truth."""
        return ((self.ranks - 0.5).abs() <= level / 2).mean()

    def summary(self) -> pd.DataFrame:
        """The coverage of 50% and 90% intervals, and a Kolmogorov-Smirnov p-value for uniform ranks."""
        uniform = self.ranks.apply(lambda ranks: kstest(ranks, "uniform").pvalue)
        return pd.DataFrame({"50%": self.coverage(0.5), "90%": self.coverage(0.9), "p-value": uniform})

    def __repr__(self) -> str:
        return f"{len(self.ranks)} data sets, {self.n_runs} runs\n{self.summary().round(3)}"


def simulation_based_calibration(
    simulator: SimulatorLike,
    parameters: Parameters,
    measured: Measured,
    *,
    noise: NoiseLike | None = None,
    assumed_noise: NoiseLike | None = None,
    n_datasets: int = 100,
    budget: int | None = 200,
    constraints: Constraints | None = None,
    method: Method | Alias = None,
    seed: int = 0,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
) -> SelfCheck:
    """Calibrate against synthetic data whose truth is drawn from the prior, and rank each truth among the draws.

    It costs up to ``n_datasets * budget`` runs, so give a slow simulator's emulator in its place.

    Args:
        simulator: As in :func:`calibrate`; so are ``parameters``, ``budget``, ``constraints``, ``method``,
            ``workers`` and ``timeout``.
        measured: Your study's data. Its measured values are not used.
        noise: The noise to add, as in :func:`calibrate`, with an ``sd`` or a model of your own for every channel
            that the simulator does not make random itself.
        assumed_noise: What each calibration is told about the noise. Nothing by default.
        n_datasets: How many truths to draw. One whose run fails is left out.
        seed: Chooses the truths and the noise.
        progress: Show a progress bar.

    References:
        Talts et al. (2018), Validating Bayesian inference algorithms with simulation-based calibration.
    """
    problem, rng = Problem(parameters, measured, constraints=constraints, noise=noise), np.random.default_rng(seed)
    space, evaluations, adapter = problem.space, Evaluations(problem), as_simulator(simulator, problem.measured)
    if problem.units:
        raise JaxcalError(f"{next(iter(problem.units.spreads))!r} varies, which this check cannot take. Remove varies.")
    method = method_of(method, has_budget=budget is not None)
    if isinstance(method, OneDesign | Direct) and is_optimiser(method.algorithm):
        raise JaxcalError(f"{method.algorithm!r} is an optimiser, and gives no intervals to check. Choose a sampler.")
    running: dict[str, Any] = {"workers": workers, "timeout": timeout, "progress": False}
    points = space.domain.snap(space.prior.draws(rng, checked_count("n_datasets", n_datasets, 2)))
    n_checks = _check_noise(problem, adapter, running)
    with problem.open_store(None, adapter, seed) as store:
        evaluations.update(run_requests(adapter, store, evaluations.requests(points, "truth", 0), **running))

    truths, ranks, findings, n_runs = [], [], [], len(evaluations.runs) + n_checks
    with progress_bar(progress, n_datasets, "data sets") as show:
        for point in np.flatnonzero(np.isfinite(evaluations.losses)).tolist():
            experiments = _synthetic(evaluations, point, rng)
            options = {"budget": budget, "seed": int(rng.integers(2**31)), "noise": assumed_noise, **running}
            result = calibrate(simulator, parameters, experiments, constraints=constraints, method=method, **options)
            truths.append(pd.Series(evaluations.values(point), dtype=object)[space.names])
            ranks.append(_ranks(result.draws[space.names], truths[-1], space.options, rng))
            findings.append(frozenset(one.kind for one in result.findings))
            n_runs += result.n_runs
            show(point + 1, "")
    return SelfCheck(pd.DataFrame(truths).infer_objects(), pd.DataFrame(ranks), n_runs, findings)


def _ranks(draws: pd.DataFrame, truth: pd.Series, choices: Collection[str], rng: np.random.Generator) -> pd.Series:
    """Options are ordered as text. Ties are broken at random, so that a discrete parameter's ranks can be uniform."""
    ranks = {}
    for name, value in truth.items():
        kind = str if name in choices else float
        column, value = draws[name].to_numpy(object).astype(kind), kind(value)
        ranks[name] = np.mean(column < value) + rng.random() * np.mean(column == value)
    return pd.Series(ranks)


def _check_noise(problem: Problem, simulator: Adapter, running: dict[str, Any]) -> int:
    """Refuse a channel that has no stated noise and no scatter of its own. Returns the runs that it took to tell."""
    if all(channel.noise.has_size for channel in problem.channels):
        return 0
    replicates = Evaluations(problem)
    with problem.open_store(None, simulator, 0) as store:
        requests = replicates.requests(np.tile(problem.space.start, (_N_REPLICATES, 1)), "replicate", 0)
        replicates.update(run_requests(simulator, store, requests, **running))
    scatter = scatter_of(problem, replicate_deviations(replicates.history()))
    for c, share in zip(problem.channels, scatter.shares, strict=True):
        if not (c.noise.has_size or share):
            raise JaxcalError(
                f"The simulator gave {c.name!r} no scatter of its own, so synthetic data need the noise's size. "
                f"Give it, as noise={{{c.name!r}: {{'sd': 0.1}}}}."
            )
    return len(replicates.runs)


def _synthetic(evaluations: Evaluations, point: int, rng: np.random.Generator) -> list[Experiment]:
    """The experiments with noisy logs made from one point's runs. Each log ends where its run does."""
    problem, simulated, experiments = evaluations.problem, evaluations.simulated(point), []
    for name, real in problem.experiments.items():
        series = {key: values.copy() for key, values in real.measured.items()}
        for c in problem.channels_of(name):
            ended = c.missing(c.read(dict(evaluations.members[point][c.case].output or {}))[0]) > 0
            series[c.name][~np.isnan(series[c.name])] = np.where(ended, np.nan, c.draw(rng, simulated[c.case][c.span]))
        stated = {key: getattr(real, key) for key in ("parameters", "weights", "shift", "gain", "offset")}
        experiments.append(Experiment(on_axis(series, axis_of(real.measured)), real.conditions, name=name, **stated))
    return experiments
