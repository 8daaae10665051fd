"""A random simulator's runs as a logger would record them: with measurement noise on top of their own scatter."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.model.noise.errors import Errors
from jaxcal.problem import Channel, Problem
from jaxcal.strategies.stochastic.traces import Trace, stabilised
from jaxcal.workflow.findings import Finding, finding

_FEWEST_FOR_ROUGHNESS = 12


class SimulatedLogs(NamedTuple):
    """For each channel, a table of the real log and then the runs."""

    tables: list[np.ndarray]  # on the scale where noise adds
    traces: list[Trace]  # the same, stabilised
    noise_sds: dict[Channel, float]  # of the noise that the runs got


def simulated_logs(
    problem: Problem,
    channels: Sequence[Channel],
    points: np.ndarray,
    residuals: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> SimulatedLogs:
    """The logs of the runs at ``points``, from each case's ``residuals``."""
    tables, sds = zip(*(_with_noise(problem, c, residuals[c.case][:, c.span], rng) for c in channels), strict=True)
    raw = (Trace(problem.label(c), c.time, table) for c, table in zip(channels, tables, strict=True))
    traces = [stabilised(trace, points, rng) for trace in raw]
    return SimulatedLogs(list(tables), traces, dict(zip(channels, sds, strict=True)))


def check_summary(summary: object) -> None:
    if not callable(summary):
        raise JaxcalError(f"The summary is {summary!r:.60}. Give a function from a series to some numbers.")


def experiment_series(channels: Sequence[Channel], values: Sequence[Any]) -> dict[str, Any]:
    """What a user's ``summary`` gets of one experiment. It has ``"time"`` if the channels share their times."""
    aligned = all(np.array_equal(channel.time, channels[0].time) for channel in channels)
    series = {channel.name: one.copy() for channel, one in zip(channels, values, strict=True)}
    return {"time": channels[0].time.copy(), **series} if aligned else series


def unlike_runs(discrepancies: Sequence[tuple[str, str]]) -> Finding:
    """The finding for pairs of a channel and an aspect in which the log is unlike the runs."""
    channels, aspects = (list(dict.fromkeys(column)) for column in zip(*discrepancies, strict=True))
    return finding("model_error", reason="unlike_runs", channels=channels, aspects=aspects)


def noise_findings(problem: Problem, noise_sds: Mapping[Channel, float]) -> Iterator[Finding]:
    """One for each channel whose runs got noise that was not stated."""
    for channel, sd in noise_sds.items():
        if sd and not channel.noise.has_size:
            yield finding("added_noise", channels=[problem.label(channel)], sd=sd)


def added_errors(problem: Problem, noise_sds: Mapping[Channel, float]) -> list[Errors]:
    """The noise that each channel's runs got: as stated, or else of these sizes."""
    return [Errors.stated(c.noise.stated, c.values, noise_sds.get(c)) for c in problem.channels]


def _with_noise(
    problem: Problem, channel: Channel, residuals: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    log = problem.residual_map.targets[problem.spans[channel.case]][channel.span]
    table, stated = log + np.vstack([0 * residuals[0], residuals]) / problem.factors[channel], channel.noise
    sd = stated.sd or _unexplained_noise(table)
    if not (sd or stated.own):
        return table, 0.0
    logs, runs = stated.model == "lognormal", table[1:].copy()
    drawn = channel.draw(rng, np.exp(runs) if logs else runs, sd)
    table[1:] = np.log(drawn) if logs else drawn
    return table, float(np.std(drawn - runs) if stated.own else sd)


def _unexplained_noise(values: np.ndarray) -> float:
    """The sd of the white noise that makes a typical run as rough as the log, if the log is rougher than every run."""
    if values.shape[1] < _FEWEST_FOR_ROUGHNESS:
        return 0.0
    variances = np.mean(np.diff(values, 2) ** 2, axis=1) / 6
    return float(np.sqrt(variances[0] - np.median(variances[1:]))) if variances[0] > variances[1:].max() else 0.0
