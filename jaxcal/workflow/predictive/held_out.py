"""Predict held-out records, and score each prediction on every sample."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from itertools import cycle
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxcal.data.experiment import Experiment
from jaxcal.data.series import Series, channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise.errors import Errors
from jaxcal.model.noise.records import FEWEST
from jaxcal.problem import Case, Problem, named_experiments
from jaxcal.problem.logger import fit_logger
from jaxcal.problem.observation import Channel
from jaxcal.problem.scores import agreement
from jaxcal.runs.records import Run
from jaxcal.workflow.findings import Finding, of_kind
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.cautions import failures_among
from jaxcal.workflow.fitted.inputs import best_of_unit, chosen_experiments, inputs_of, shared_names, unit_of
from jaxcal.workflow.fitted.records import CalibratedRecord
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.predictive.band_verdict import LEVELS, BandVerdict, judge_by_band
from jaxcal.workflow.predictive.bands import errors_of, records_of
from jaxcal.workflow.predictive.extrapolation import conditions_beyond, outputs_beyond
from jaxcal.workflow.predictive.runs import Runner, RunSet, good_runs
from jaxcal.workflow.sentences import listed
from jaxcal.workflow.study.provenance import without_folders

_FALSE_ALARMS = 0.04  # the chance that a whole validation fails a right model
_MOST_MIXED = 16  # calibrated records whose errors make up one band


class JudgedRecord(NamedTuple):
    """One channel of one held-out test."""

    scores: dict[str, Any]  # its row of the table
    series: pd.DataFrame
    band: BandVerdict
    best_failure: str  # why the best values give no output, if they give none
    beyond: list[str]  # why its prediction extrapolates
    cautions: list[Finding]  # of its runs
    remarks: list[str]


class _Prediction(NamedTuple):
    """The runs of one case. The arrays are as its loggers would record them, and NaN for a run that failed."""

    case: Case
    inputs: list[Mapping[str, Any]]  # of the good runs at posterior draws
    outputs: list[Series]
    at_draws: np.ndarray
    before: np.ndarray
    best: np.ndarray
    best_failure: str
    cautions: list[Finding]


def predict_records(runner: Runner, held_out: Any, n_runs: int, n_folds: int = 1) -> list[JudgedRecord]:
    """Run each held-out test at the starting values, at posterior draws and at the best values.

    Where parameters vary, a test is of a new unit, unless its ``specimen`` was calibrated.
    """
    result, known = runner.result, set(unit_of(runner.result).values())
    by_unit: dict[str | None, list[Experiment]] = {}
    for one in with_their_names(named_experiments(held_out)).values():
        by_unit.setdefault(one.specimen if one.specimen in known else None, []).append(one)
    shared = dict.fromkeys(shared_names(result), (0, 1))  # never used: their values come from the draws
    problems = {unit: Problem(shared, tests) for unit, tests in by_unit.items()}
    runner.cover([series for problem in problems.values() for series in problem.measured])
    records, false_alarm = [], _FALSE_ALARMS / (sum(len(problem.channels) for problem in problems.values()) * n_folds)
    cases = [(unit, problem, case) for unit, problem in problems.items() for case in problem.cases]
    run_sets = [run_set for unit, problem in problems.items() for run_set in _run_sets(runner, problem, n_runs, unit)]
    for (unit, problem, case), runs in zip(cases, runner.run(run_sets), strict=True):
        n_units = len(known) if known and unit is None else np.inf
        prediction = _prediction(problem, case, runs)
        records += [_judged(result, prediction, channel, false_alarm, n_units) for channel in case.channels]
    return records


def with_their_names(tests: Mapping[str, Experiment]) -> dict[str, Experiment]:
    """Copies that carry these names. An unnamed test is known by its position, which changes in a selection."""
    copies = {name: copy(one) for name, one in tests.items()}
    for name, one in copies.items():
        vars(one)["name"] = name
    return copies


def _run_sets(runner: Runner, problem: Problem, n_runs: int, unit: str | None) -> list[RunSet]:
    """For each case, the runs at the starting values, at ``n_runs`` draws, and at the best values."""
    result, space, calibrated = runner.result, problem.space, chosen_experiments(runner.result, None, unit)
    points = [result.settings["start"], *draws.points_at_draws(result, n_runs, runner.seed, runner.is_random, unit)]
    # An own parameter that all calibrated tests have is borrowed from each in turn, unless the new test has its prior.
    usual = [name for name in calibrated[0]["own"] if all(name in one["own"] for one in calibrated)]
    donors = [{"own": {name: one["own"][name] for name in usual}} for one in calibrated]
    *inputs, best = inputs_of(result, donors, [*points, found := best_of_unit(result, unit)])
    best |= {name: median_low(found[one["own"][name]] for one in calibrated) for name in usual}
    priors = [space.values(x) for x in (space.start, *space.design(n_runs, runner.seed))]
    pairs = list(zip([*inputs, best], cycle(priors)))  # the start and the best values both get their priors' start

    def inputs_for(case: Case) -> list[dict[str, Any]]:
        return [x | {name: own[label] for name, label in case.own.items()} for x, own in pairs]

    return [RunSet(case.conditions, inputs_for(case), shapes=problem.input_shapes) for case in problem.cases]


def _prediction(problem: Problem, case: Case, runs: list[Run]) -> _Prediction:
    nominal, *drawn, best = runs
    outputs = good_runs(drawn)
    ends = {output["time"][-1] for output in outputs.values()}
    if len(ends) == 1 and (short := case.shortfall(next(iter(outputs.values())))):
        raise JaxcalError(short.message)  # an event would end the runs at different times, so this is a fault
    at_draws = np.array([_as_logged(problem, case, output) for output in outputs.values()])
    single = np.full((2, case.size), np.nan)
    for row, run in zip(single, (nominal, best), strict=True):
        with np.errstate(all="ignore"), suppress(JaxcalError):
            row[:] = row if run.output is None else _as_logged(problem, case, dict(run.output))
    failure = "" if np.isfinite(single[1]).all() else "its output is cut short or not finite"
    failure = without_folders(best.failure.message).rstrip(".") if best.failure else failure
    inputs = [drawn[i].job.request.inputs for i in outputs]
    cautions = failures_among(drawn, repr(case.name))
    return _Prediction(case, inputs, [*outputs.values()], at_draws, single[0], single[1], failure, cautions)


def _as_logged(problem: Problem, case: Case, output: Series) -> np.ndarray:
    """A run as the best-fitting logger would record it. Past its end, the run holds its last value."""
    unknowns, parts = fit_logger(problem, case, output, by_noise=True) if case.logger else {}, []
    for channel in case.channels:
        times, values = channel.read(output)
        last = channel.scaled(values[-1], unknowns)
        parts.append(np.where(channel.missing(times) > 0, last, channel.expected(times, values, unknowns)))
    return np.concatenate(parts)


def _judged(
    result: CalibratedModel, predicted: _Prediction, channel: Channel, false_alarm: float, n_units: float
) -> JudgedRecord:
    """Score one channel, and judge it by its band."""
    case, time, measured = predicted.case, channel.time, channel.values
    calibrated = records_of(result, predicted.outputs[0], channel_in(predicted.outputs[0], channel.name))
    runs, before, best = (one[..., channel.span] for one in (predicted.at_draws, predicted.before, predicted.best))
    if not np.isfinite(runs).all():
        raise JaxcalError(f"{channel.name!r} is not finite in some runs of {case.name!r}. Mend the simulator.")
    errors = errors_of(result, _typical(calibrated), time, runs, predicted.inputs, case.conditions)
    sensor = _with_stated_noise(channel, Errors.joined(errors))
    band = judge_by_band(time, measured, runs, sensor, false_alarm, _clipped(result, measured), channel.axis, n_units)
    mean, (low, high), misses = runs.mean(0), band.quantiles[[0, -1]], measured - band.quantiles
    crps = 2 * np.mean(misses * (LEVELS[:, None] - (misses < 0)), axis=0)  # as the mean pinball loss
    beyond = conditions_beyond(result, case.conditions) + outputs_beyond(calibrated, np.median(runs, axis=0))

    scores: dict[str, Any] = agreement(time, measured, mean)
    scores |= {"in_band": np.mean((low <= measured) & (measured <= high)), "crps": crps.mean()}
    scores |= {f"{name}_best": score for name, score in agreement(time, measured, best).items()}
    scores |= {"rmse_before": np.sqrt(np.mean((before - measured) ** 2)), "samples": len(measured)}
    scores |= {"outliers": int(band.outliers.sum()), "extrapolates": bool(beyond)}
    names = {"experiment": channel.experiment, "channel": channel.name}
    series = {"time": np.nan if channel.scalar else time, "measured": measured, "mean": mean, "low": low, "high": high}
    series |= {"crps": crps, "outlier": band.outliers, "before": before, "best": best}
    remarks = [*_remarks(result, channel, calibrated, predicted.outputs, band.outliers)]
    table = pd.DataFrame(names | series)
    return JudgedRecord(names | scores, table, band, predicted.best_failure, beyond, predicted.cautions, remarks)


def _typical(records: list[CalibratedRecord]) -> list[CalibratedRecord]:
    """Records at even quantiles of their error, so that the cost of a band does not grow with the calibration."""
    if len(records) <= _MOST_MIXED:
        return records
    ranks = (np.arange(_MOST_MIXED) + 0.5) * len(records) // _MOST_MIXED
    return [records[i] for i in np.sort(np.argsort([one.rmse for one in records])[ranks.astype(int)])]


def _clipped(result: CalibratedModel, measured: np.ndarray) -> np.ndarray:
    """1 or -1 for each reading at an upper or lower limit at which a calibrated log was clipped, and otherwise 0."""
    sides = np.zeros(len(measured))
    for details in (one.details for one in of_kind(result.findings, "clipped_readings")):
        side = 1 if details["reason"] == "upper" else -1
        if details["value"] == side * np.max(side * measured):
            sides[measured == details["value"]] = side
    return sides


def _with_stated_noise(channel: Channel, errors: Errors) -> Errors:
    """Noise that is stated for the held-out test replaces the learnt noise. Model error stays."""
    if channel.noise.has_size:
        stated = Errors.stated(channel.noise.stated, channel.values)
        if not errors.is_missed.any():
            return stated
        if (errors.in_logs == stated.in_logs[0]).all():
            sensor = stated.take([0] * len(errors.own))
            return errors._replace(noise=sensor.noise, rho=sensor.rho, own=sensor.own)
    if not errors.own and len(channel.values) >= FEWEST:  # a channel that was never calibrated shows its own jitter
        return Errors.of(noise=[np.median(np.diff(channel.values, 2) ** 2) / (6 * ndtri(0.75) ** 2), 0, 0])
    return errors


def _remarks(
    result: CalibratedModel,
    channel: Channel,
    calibrated: list[CalibratedRecord],
    outputs: list[Series],
    outliers: np.ndarray,
) -> Iterator[str]:
    label = f"{channel.name} in {channel.experiment!r}"
    if len(channel.values) > 1 and any(np.array_equal(one.measured, channel.values) for one in result.records):
        yield f"The calibration has seen {label}, so it says nothing about new tests."
    if not calibrated:
        yield f"No calibrated test measured {channel.name}, so its band allows for no model error."
    if channel.logger:
        yield f"The logger's unknowns of {channel.experiment!r} were fitted to that log."
    if outliers.any():
        places = map(channel.axis.place, channel.time[outliers])
        samples = listed(map("{:.6g} at {}".format, channel.values[outliers], places))
        yield (
            f"Lone samples of {label} may be outliers: {samples}. They count in every score. If the logger is at "
            "fault, declare their values as missing, or their times under ignore."
        )
    ends = [times[-1] for times, _ in map(channel.read, outputs) if channel.missing(times)[-1]]
    if 2 * len(ends) > len(outputs):
        yield (
            f"Most runs of {channel.experiment!r} end before its log does, near "
            f"{channel.axis.place(float(np.median(ends)))}. From there on their last value counts."
        )
