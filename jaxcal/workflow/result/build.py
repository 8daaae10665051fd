"""Assemble results from runs, a best point and posterior draws."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit
from scipy.stats import qmc

from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.strategies.records import noise_at
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.result import CalibrationResult, FitResult, findings
from jaxcal.workflow.result.identifiability import read_posterior
from jaxcal.workflow.study.evaluations import Evaluations

N_DRAWS = 4000


class Best(NamedTuple):
    values: dict[str, float]
    simulated: list[np.ndarray]  # each case's output at the measured times

    @classmethod
    def of(cls, evaluations: Evaluations, point: int) -> "Best":
        return cls(evaluations.values(point), evaluations.simulated(point))


class Posterior(NamedTuple):
    """A posterior in the problem's own units: coordinates, and scaled residuals."""

    draws: np.ndarray  # (n, p), equally weighted
    noises: Sequence[ChannelNoise]  # for each channel
    residual_mean: Sequence[np.ndarray]  # for each case, over the draws
    residual_sd: Sequence[np.ndarray]
    emulator_errors: Sequence[float]  # for each channel, a held-out RMSE


def half_width(level: float, spread: np.ndarray, noise_sd: float, freedom: float) -> np.ndarray:
    """Of the band for a new measurement, given the sd of the simulator's output over the posterior."""
    return np.hypot(ndtri((1 + level) / 2) * spread, stdtrit(freedom, (1 + level) / 2) * noise_sd)


def fit_result(
    evaluations: Evaluations, best: Best, *, converged: bool, settings: dict[str, Any], remarks: Sequence[str] = ()
) -> FitResult:
    """A point estimate. ``remarks`` open the verdict."""
    problem = evaluations.problem
    tables = _tables(evaluations, best, settings)
    notes, on_bounds = findings.best_on_bounds(problem.space, best.values)
    tables["parameters"]["note"] = _notes(problem, notes)
    noises = noise_at(problem.records, problem.residuals(best.simulated))
    sentences = [*remarks, findings.fit_progress(converged), *on_bounds]
    return FitResult(
        **tables,
        converged=converged,
        verdict=findings.surround(sentences, evaluations, best.simulated, noises, settings),
    )


def calibration_result(
    evaluations: Evaluations,
    best: Best,
    posterior: Posterior,
    *,
    converged: bool,
    settings: dict[str, Any],
    remarks: Sequence[str],
    **extras: Any,
) -> CalibrationResult:
    """A posterior. ``remarks`` open the verdict, and ``extras`` are further fields of the result."""
    problem, space = evaluations.problem, evaluations.problem.space
    tables = _tables(evaluations, best, settings)
    draws = space.table(posterior.draws)
    prior = space.from_quantiles(qmc.LatinHypercube(len(space.names), scramble=False, rng=0).random(N_DRAWS))
    reading = read_posterior(space, posterior.draws, prior)

    low, median, high = draws.quantile([0.05, 0.5, 0.95]).to_numpy()
    parameters = tables["parameters"].assign(mean=draws.mean(), sd=draws.std(), low=low, median=median, high=high)
    parameters.loc[reading.split, ["mean", "median"]] = np.nan
    parameters.loc[list(space.fixed), "sd"] = 0.0
    tables["parameters"] = parameters.assign(note=_notes(problem, reading.notes))

    rows, bands = [], []
    for channel, noise, error in zip(problem.channels, posterior.noises, posterior.emulator_errors, strict=True):
        factor, logs = problem.factors[channel], channel.noise.model == "lognormal"
        mean, sd = (moment[channel.case][channel.span] for moment in (posterior.residual_mean, posterior.residual_sd))
        half = half_width(0.9, sd, noise.sd, noise.freedom)
        band = channel.transformed(channel.values) + np.array([mean - half, mean + half]) / factor
        bands.append(np.exp(band) if logs else band)
        model = "lognormal" if logs else noise.model
        rows.append((model, noise.sd / factor, noise.rho, noise.effective_samples, noise.freedom, error / factor))
    columns = ["noise", "noise_sd", "noise_rho", "effective_samples", "noise_freedom", "emulator_error"]
    tables["channels"] = tables["channels"].join(pd.DataFrame(rows, columns=columns))
    tables["series"][["low", "high"]] = np.hstack(bands).T

    sentences = findings.surround(
        [*remarks, *reading.sentences], evaluations, best.simulated, posterior.noises, settings
    )
    tables["conditions"] = {name: case.conditions for name, case in problem.case_of.items()}
    return CalibrationResult(
        **tables, converged=converged, verdict=sentences, draws=draws, prior_draws=space.table(prior), **extras
    )


def _tables(evaluations: Evaluations, best: Best, settings: dict[str, Any]) -> dict[str, Any]:
    problem = evaluations.problem
    runs, run_log = evaluations.tables()
    channels = []
    for channel in problem.channels:
        simulated = best.simulated[channel.case][channel.span]
        rmse = np.sqrt(np.mean((simulated - channel.values) ** 2))
        channels.append(
            {"experiment": channel.experiment, "channel": channel.name, "samples": len(simulated), "rmse": rmse}
        )
    return {
        "best": best.values,
        "loss": problem.loss(best.simulated),
        "runs": runs,
        "run_log": run_log,
        "parameters": problem.space.describe().assign(best=pd.Series(best.values)),
        "series": problem.series(best.simulated),
        "channels": pd.DataFrame(channels),
        "settings": settings,
    }


def _notes(problem: Problem, notes: dict[str, str]) -> list[str]:
    return ["fixed" if name in problem.space.fixed else notes.get(name, "") for name in problem.space.all_names]
