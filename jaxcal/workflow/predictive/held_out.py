"""Predict held-out records, and compare each with its band."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtri, ndtri, stdtrit

from jaxcal.data.series import Series, channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise_checks import FEWEST, outliers_in
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.predictive.bands import Discrepancy, errors_of, measured_rows, quantiles
from jaxcal.workflow.predictive.reach import conditions_beyond, outputs_beyond, series_of
from jaxcal.workflow.predictive.runs import Runner, Trial, good_runs
from jaxcal.workflow.predictive.scores import agreement
from jaxcal.workflow.problem import Case, Problem
from jaxcal.workflow.problem.logger import fit_logger
from jaxcal.workflow.problem.observation import Channel

ENOUGH_IN_BAND = 0.8
_LEVELS = np.linspace(0.05, 0.95, 19)
_FALSE_ALARMS = 0.04  # the chance that a whole validation fails a right model


class JudgedRecord(NamedTuple):
    """One channel of one held-out test."""

    scores: dict[str, Any]  # its row of the table
    series: pd.DataFrame
    fault: str  # why the band rejects it, if it does
    beyond: list[str]  # why its prediction extrapolates
    remarks: list[str]
    has_model_error: bool


def predict_records(runner: Runner, held_out: Any, n_runs: int, n_folds: int = 1) -> list[JudgedRecord]:
    """Run each held-out test at posterior draws, and once at the starting values."""
    result, calibrated = runner.result, runner.result.settings["experiments"]
    problem = Problem(dict.fromkeys(draws.shared_names(result), (0, 1)), held_out)
    runner.cover(problem.measured)
    points = [result.settings["start"], *draws.points_at_draws(result, n_runs, runner.seed, runner.is_random)]
    # An own parameter that all calibrated tests have is borrowed from each in turn, unless the new test has its prior.
    usual = set.intersection(*(set(one["own"]) for one in calibrated))
    lenders = [{"own": {name: column for name, column in one["own"].items() if name in usual}} for one in calibrated]
    inputs = draws.inputs_of(result, lenders, points)
    priors = [problem.space.values(x) for x in (problem.space.start, *problem.space.design(n_runs, runner.seed))]
    trials = [
        Trial(case.conditions, [x | {k: own[v] for k, v in case.own.items()} for x, own in zip(inputs, cycle(priors))])
        for case in problem.cases
    ]
    records = []
    for case, (nominal, *runs) in zip(problem.cases, runner.run(trials), strict=True):
        outputs, before = good_runs(runs), np.full(case.size, np.nan)
        ends = {output["time"][-1] for output in outputs.values()}
        if len(ends) == 1 and (short := case.shortfall(next(iter(outputs.values())))):
            raise JaxcalError(short.message)  # no event ends every run at one time
        logged = np.array([_as_logged(problem, case, output) for output in outputs.values()])
        with np.errstate(all="ignore"), suppress(JaxcalError):
            before = before if nominal.output is None else _as_logged(problem, case, dict(nominal.output))
        used = [runs[i].job.request.inputs for i in outputs]
        for channel in case.channels:
            alarms = _FALSE_ALARMS / (len(problem.channels) * n_folds)
            one = _judged(runner, case, channel, logged[:, channel.span], used, [*outputs.values()], alarms)
            one.series["before"] = before[channel.span]
            kept = one.series[~one.series["outlier"]]
            one.scores["rmse_before"] = np.sqrt(np.mean((kept["before"] - kept["measured"]) ** 2))
            records.append(one)
    return records


def _as_logged(problem: Problem, case: Case, output: Series) -> np.ndarray:
    """A run as the best-fitting logger would record it. Past its end, the run holds its last value."""
    unknowns, parts = fit_logger(problem, case, output, by_noise=True) if case.logger else {}, []
    for channel in case.channels:
        times, values = channel.read(output)
        last = channel.scaled(values[-1], unknowns)
        parts.append(np.where(channel.missing(times) > 0, last, channel.expected(times, values, unknowns)))
    return np.concatenate(parts)


def _judged(
    runner: Runner,
    case: Case,
    channel: Channel,
    runs: np.ndarray,
    inputs: list[Mapping[str, Any]],
    outputs: list[Series],
    alarms: float,
) -> JudgedRecord:
    result, measured = runner.result, channel.values
    if not np.isfinite(runs).all():
        raise JaxcalError(f"{channel.name!r} is not finite in some runs of {case.name!r}. Mend the simulator.")
    rows = measured_rows(result, outputs[0], channel_in(outputs[0], channel.name))
    errors = _with_own_sensor(channel, errors_of(result, rows, channel.time, runs, inputs, case.conditions))
    mean, levels = runs.mean(0), quantiles(runs, errors, _LEVELS.tolist())
    low, high = levels[[0, -1]]
    centre, sd = (low + high) / 2, (high - low) / (2 * ndtri(0.95))
    if not any(error.floor for error in errors):  # the quantiles of a few runs alone are too rough to judge by
        centre, sd = mean, runs.std(0, ddof=1)
    sd = np.maximum(sd, 1e-12 * np.abs(measured).max() + 1e-300)
    standard = (measured - centre) / sd
    kept = ~outliers_in(-standard, mean / sd)
    misses = measured - levels
    crps = 2 * np.mean(misses * (_LEVELS[:, None] - (misses < 0)), axis=0)  # as the mean pinball loss
    share = np.mean(((low <= measured) & (measured <= high))[kept])
    scores = agreement(channel.time[kept], measured[kept], mean[kept]) | {"in_band": share, "crps": crps[kept].mean()}

    fault, has_model_error = "", any(error.model == "slow" for error in errors)
    if has_model_error:  # no chance excuses a model that is known to be wrong
        offsets = runs[:, kept].mean(1) - measured[kept].mean()
        scatter = np.hypot(offsets.std(), np.std((mean - measured)[kept]))
        if share < ENOUGH_IN_BAND:
            fault = f"only {share:.0%} of its samples lie in the 90% band"
        elif kept.sum() >= FEWEST and abs(offsets.mean()) > 2 * scatter:
            fault = f"the prediction is too {'high' if offsets.mean() > 0 else 'low'} throughout"
    elif (excess := _excess(standard[kept], ((runs - mean) / sd)[:, kept], errors, alarms)) > 0:
        fault = f"its errors are {excess:.3g} times as large as foreseen, and {share:.0%} of it lies in the 90% band"

    beyond = conditions_beyond(result, case.conditions) + outputs_beyond(result, rows, np.median(runs, axis=0))
    names = {"experiment": channel.experiment, "channel": channel.name}
    series = {"time": np.nan if channel.scalar else channel.time, "measured": measured, "mean": mean, "low": low}
    series |= {"high": high, "crps": crps, "outlier": ~kept}
    scores |= {"samples": len(measured), "outliers": int((~kept).sum()), "extrapolates": bool(beyond)}
    remarks = [*_remarks(runner, channel, rows, outputs, int((~kept).sum()))]
    return JudgedRecord(names | scores, pd.DataFrame(names | series), fault, beyond, remarks, has_model_error)


def _with_own_sensor(channel: Channel, errors: list[Discrepancy]) -> list[Discrepancy]:
    """Noise that is stated for the held-out test replaces the learnt noise. Model error stays."""
    noise = channel.noise
    if noise.has_size:
        freedom = noise.freedom if noise.model == "student" else np.inf
        stated = Discrepancy(noise.model, noise.sd or 1.0, freedom=freedom, own=noise.own, rho=noise.rho or 0.0)
        return [e._replace(floor=np.hypot(e.floor, noise.sd or 0)) for e in errors if e.model == "slow"] or [stated]
    if not errors and len(channel.values) >= FEWEST:  # a channel that was never calibrated shows its own jitter
        return [Discrepancy("white", np.median(np.abs(np.diff(channel.values, 2))) / (ndtri(0.75) * np.sqrt(6)))]
    return errors


def _excess(standard: np.ndarray, runs: np.ndarray, errors: list[Discrepancy], alarms: float) -> float:
    """The size of the errors in sds of the band, or 0 if chance explains it or it is too small to matter.

    Their mean square follows an F distribution, with as many degrees of freedom as the correlations of the noise and
    of the ``runs`` leave (Satterthwaite, 1946).
    """
    is_gaussian = bool(errors) and all(error.model in ("white", "ar1", "lognormal") for error in errors)
    square = np.mean(np.minimum(standard**2, np.inf if is_gaussian else 12))
    rho, freedom = max((abs(e.rho) for e in errors), default=0), min((e.freedom for e in errors), default=np.inf)
    noise, n = (1 - np.mean(runs**2, axis=0)).clip(0), len(standard)
    pairs = np.sum((runs @ runs.T / len(runs)) ** 2) + noise @ noise * (1 + rho**2) / (1 - rho**2)
    pairs += 2 * noise @ (1 - noise) * (1 + rho) / (1 - rho)
    freedom = min(freedom if is_gaussian else np.inf, 1e6)
    widening = (stdtrit(freedom, 0.95) / ndtri(0.95)) ** 2  # the band has allowed for an unknown scale already
    by_chance = fdtri(np.clip(n**2 / pairs, 1, n), freedom, 1 - alarms) / widening
    matters = (ndtri(0.95) / ndtri((1 + ENOUGH_IN_BAND) / 2)) ** 2
    return float(np.sqrt(square)) if square > max(by_chance, matters) else 0.0


def _remarks(runner: Runner, channel: Channel, rows: pd.DataFrame, outputs: list[Series], n_out: int) -> Iterator[str]:
    label = f"{channel.name} in {channel.experiment!r}"
    for seen in (series_of(runner.result, row.experiment, row.channel)["measured"] for row in rows.itertuples()):
        if len(seen) > 1 and np.array_equal(seen, channel.values):
            yield f"The calibration has seen {label}, so it says nothing about new tests."
    if not len(rows):
        yield f"No calibrated test measured {channel.name}, so its band allows for no model error."
    if channel.logger:
        yield f"The logger's unknowns of {channel.experiment!r} were fitted to that log."
    if n_out:
        yield f"Samples of {label} were set aside as outliers, {n_out} in all."
    ends = [times[-1] for times, _ in map(channel.read, outputs) if channel.missing(times)[-1]]
    if 2 * len(ends) > len(outputs):
        yield (
            f"Most runs of {channel.experiment!r} end before its log does, near time {np.median(ends):.6g}. "
            "From there on their last value counts."
        )
