"""Measurement noise on top of a random simulator's own scatter."""

import numpy as np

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
    sd = stated.sd or _unexplained_noise(table)
    if not (sd or stated.own):
        return table, 0.0
    logs, runs = stated.model == "lognormal", table[1:].copy()
    drawn = channel.draw(rng, np.exp(runs) if logs else runs, sd)
    table[1:] = np.log(drawn) if logs else drawn
    return table, float(np.std(drawn - runs) if stated.own else sd)


def added_noise(problem: Problem, channel: Channel, sd: float | None) -> ChannelNoise:
    """That noise as a result states it: of size ``sd``, or of the model "none"."""
    stated = problem.record_of(channel).stated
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
