"""Measurement noise on top of a random simulator's own scatter."""

import numpy as np

from jaxcal.model.noise import correlated
from jaxcal.model.noise_fit import ChannelNoise, StatedNoise, fit_noise
from jaxcal.workflow.problem import Channel, Problem
from jaxcal.workflow.strategy import Context

_FEWEST_FOR_ROUGHNESS = 12


def as_measured(
    study: Context, channel: Channel, rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The log and the runs, on the scale where noise adds, and the sd of the measurement noise that the runs got."""
    problem = study.problem
    residuals = study.history.residuals[channel.case][rows, channel.span] / problem.factors[channel]
    log = problem.residual_map.targets[problem.spans[channel.case]][channel.span]
    table, stated = log + np.vstack([0 * residuals[0], residuals]), channel.noise
    if stated.own is not None:
        measured = np.vstack([log, stated.own.sample(rng, table[1:].copy())])
        return measured, float(np.sqrt(np.mean((measured - table)[1:] ** 2)))
    if sd := stated.sd or _unexplained_noise(table):
        heavy = stated.sd and stated.model == "student"
        shocks = rng.standard_t(stated.df or 4, residuals.shape) if heavy else rng.standard_normal(residuals.shape)
        table[1:] += sd * (correlated(shocks, stated.rho) if stated.sd and stated.rho else shocks)
    return table, sd


def added_noise(problem: Problem, channel: Channel, sd: float | None) -> ChannelNoise:
    """That noise as a result states it: of size ``sd``, or of the model "none"."""
    stated = problem.records[problem.channels.index(channel)].stated
    if not (stated.sd or stated.own):
        stated = StatedNoise("white", (sd or 1.0) * problem.factors[channel])
    noise = fit_noise(np.zeros(len(channel.time)), channel.time, stated._replace(rho=stated.rho or 0.0))
    return noise if sd else noise._replace(model="none", sd=0.0, floor=0.0)


def _unexplained_noise(values: np.ndarray) -> float:
    """The sd of the white noise that makes a typical run as rough as the log, if the log is rougher than every run."""
    if values.shape[1] < _FEWEST_FOR_ROUGHNESS:
        return 0.0
    variances = np.mean(np.diff(values, 2) ** 2, axis=1) / 6
    return float(np.sqrt(variances[0] - np.median(variances[1:]))) if variances[0] > variances[1:].max() else 0.0
