"""Bands, raw outputs and quantities under any conditions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.axis import TIME, Axis, axis_of, on_axis
from jaxcal.data.series import Series, as_times
from jaxcal.errors import JaxcalError
from jaxcal.model.noise.errors import Errors, quantiles
from jaxcal.runs.records import Run
from jaxcal.workflow.axes import with_axes
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.cautions import failures_among
from jaxcal.workflow.fitted.inputs import chosen_experiments, conditions_of, inputs_of, unit_of
from jaxcal.workflow.fitted.records import CalibratedRecord
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.predictive.bands import errors_of, mean_of, records_of
from jaxcal.workflow.predictive.extrapolation import conditions_beyond, extrapolates, outputs_beyond
from jaxcal.workflow.predictive.quantities import (
    Quantity,
    as_table,
    checked_quantities,
    evaluate,
    on_data_axis,
    outputs_read,
)
from jaxcal.workflow.predictive.runs import Runner, RunSet, good_runs
from jaxcal.workflow.sentences import listed


class Scenario(NamedTuple):
    """What to predict."""

    conditions: Mapping[str, Any] | None = None
    experiment: str | int | None = None  # whose own parameters, noise and unit apply
    specimen: str | None = None  # a tested unit. With neither, it is a new one


class Ensemble:
    """Finished runs at posterior draws, under one set of conditions.

    Attributes:
        kept: The position of each good run among all.
        points: The draw behind each good run.
        outputs: Those runs, with dated times moved to the time axis of the data.
        time: The times of the longest run.
        axis: What those times stand for. ``given`` is that of the conditions, which counts if the runs have no dates.
    """

    def __init__(
        self,
        result: CalibratedModel,
        experiments: Sequence[dict[str, Any]],
        points: Sequence[Mapping[str, Any]],
        runs: Sequence[Run],
        given: Axis | None = None,
    ) -> None:
        good, calibrated = good_runs(runs), Axis.from_settings(experiments[0])
        own = axis_of(next(iter(good.values())))
        self.axis = (calibrated if calibrated.date else own) if own.date else given or _axis_for(None, experiments)
        self.result, self.experiments, self.conditions = result, experiments, runs[0].job.request.conditions
        self.runs, self.kept = runs, list(good)
        self.points, self.inputs = [points[i] for i in good], [runs[i].job.request.inputs for i in good]
        self.outputs = [on_data_axis(output, self.axis) for output in good.values()]
        self.time = max((output["time"] for output in self.outputs), key=np.ptp)

    @classmethod
    def run(
        cls,
        runner: Runner,
        scenarios: Sequence[Scenario],
        n_runs: int,
        replicate: bool = False,
        quantities: Mapping[str, Quantity] | None = None,
    ) -> list["Ensemble"]:
        """Make the runs of each scenario, all at the same draws. ``replicate`` repeats one of a random simulator."""
        result, run_sets, drawn = runner.result, [], []
        points_of = cache(partial(draws.points_at_draws, result, n_runs, runner.seed, replicate and runner.is_random))
        for conditions, experiment, named in scenarios:
            specimen = None if named is None else str(named)
            experiments = chosen_experiments(result, experiment, specimen)
            if specimen is None and experiment is not None:
                specimen = unit_of(result).get(experiments[0]["name"])
            drawn.append((experiments, points := points_of(specimen), axis := _axis_for(conditions, experiments)))
            if conditions is None:
                needed = experiment is not None or getattr(runner.simulator, "takes_conditions", True)
                conditions = conditions_of(result, experiments) if needed or runner.is_calibrated else {}
            elif not isinstance(conditions, Mapping):
                raise JaxcalError(f"The conditions are {conditions!r:.60}. Give a dict by name.")
            inspect = None if quantities is None else quantity_check(result, experiments, quantities, axis)
            run_sets.append(RunSet(on_axis(conditions, axis), inputs_of(result, experiments, points), inspect))
        found = zip(drawn, runner.run(run_sets), strict=True)
        return [cls(result, each, points, runs, axis) for (each, points, axis), runs in found]

    def channels(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each channel's name, times and runs ``(n_runs, n_times)``. A run is NaN where it has no value."""
        for name in (name for name in self.outputs[0] if name != "time"):
            if self.outputs[0][name].shape == self.outputs[0]["time"].shape:
                yield name, self.time, np.array([_on_grid(output, name, self.time) for output in self.outputs])
            else:
                yield name, self.time[-1:], np.array([output.get(name, [np.nan])[-1:] for output in self.outputs])

    def records(self, name: str, own: bool = False) -> list[CalibratedRecord]:
        """A channel's calibrated records. With ``own``, only those of this ensemble's experiments, if it has any."""
        return records_of(self.result, self.outputs[0], name, {one["name"] for one in self.experiments if own})

    def extrapolation(self) -> list[str]:
        """Why the runs extrapolate, if they do."""
        reasons = conditions_beyond(self.result, self.conditions)
        for name, _, series in self.channels():
            reasons += outputs_beyond(self.records(name), quantiles(series, [0.5])[0])
        return reasons

    def bands(self, level: float, as_logged: bool = False) -> dict[str, pd.DataFrame]:
        """Each channel's band. With ``as_logged`` and one experiment, its logger's shift, gain and offset apply."""
        bands, loggers = {}, self.experiments[0].get("logger", {}) if as_logged and len(self.experiments) == 1 else {}
        for name, time, series in self.channels():
            records = self.records(name, own=True)
            errors = errors_of(self.result, records, time, series, self.inputs, self.conditions)
            if records and (logger := loggers.get(records[0].channel)):
                for run, point in zip(series, self.points, strict=True):
                    unknowns = {kind: point[column] for kind, column in logger.items()}
                    shifted = np.interp(time - unknowns.get("shift", 0), time, run)
                    run[:] = unknowns.get("gain", 1) * shifted + unknowns.get("offset", 0)
            low, high = Errors.joined(errors).quantiles(series, [(1 - level) / 2, (1 + level) / 2])
            band = pd.DataFrame({"time": time, "mean": mean_of(series), "low": low, "high": high})
            bands[name] = with_axes(band, self.axis)
        return bands

    def quantities(self, quantities: Mapping[str, Quantity], with_error: bool = True) -> pd.DataFrame:
        """The quantities, with one row per good run. ``with_error`` first adds the model error that was found."""
        result, functions = self.result, checked_quantities(quantities)
        channels, requests = set(result.channels["channel"]), [self.runs[i].job.request for i in self.kept]
        is_missed = bool(with_error and functions and result.errors["is_missed"].any())
        outputs = self._with_model_error() if is_missed else self.outputs
        rows = [
            evaluate(functions, output, channels, request) for output, request in zip(outputs, requests, strict=True)
        ]
        table = as_table(rows, len(self.runs) - len(rows))
        if is_missed:
            read = outputs_read(functions, outputs[0], channels, requests[0])
            table.attrs["unmeasured"] = [name for name in read if not self.records(name)]
        return table

    def _with_model_error(self) -> list[Series]:
        outputs, rng = [on_axis(one, self.axis) for one in self.outputs], np.random.default_rng(0)
        for name, time, series in self.channels():
            records = self.records(name, own=True)
            errors = Errors.joined(errors_of(self.result, records, time, series, (), self.conditions, with_noise=False))
            if errors.is_missed.any():
                added = np.nan_to_num(errors.sample(rng, time, series, noise=False) - series)
                for output, row in zip(outputs, added, strict=True):
                    is_series = output[name].shape == output["time"].shape
                    output[name] = output[name] + (np.interp(output["time"], time, row) if is_series else row[-1])
        return outputs

    def cautions(self, subject: str = "the prediction", quantities: pd.DataFrame | None = None) -> list[Finding]:
        """The cautions of these runs and of their quantities, which come on top of the calibration's."""
        found = failures_among(self.runs, subject)
        if reasons := self.extrapolation():
            found.append(extrapolates(reasons, subject))
        for name, count in () if quantities is None else quantities.isna().sum().items():
            text = f"The quantity {name!r} has no value in {count} of the {len(self.kept)} good runs of {subject}."
            found += [Finding("blank_values", text)] if count else []
        if quantities is not None and (unchecked := quantities.attrs.get("unmeasured")):
            text = (
                f"The model misses the data by more than noise. No test measured {listed(unchecked)}, so the "
                "quantities hold no model error for that, and their intervals may be too narrow."
            )
            found.append(Finding("unmeasured", text))
        return found


def _axis_for(conditions: Any, experiments: Sequence[dict[str, Any]]) -> Axis:
    """The axis of a scenario: that of its own log or dates, or else of the experiments, with dates if they agree."""
    first, *others = map(Axis.from_settings, experiments)
    if (own := axis_of(conditions)) != TIME:
        return own
    with suppress(JaxcalError):
        if isinstance(conditions, Mapping) and (own := as_times(conditions.get("time"), "")[1]).date:
            return own
    return first if all(one.date == first.date for one in others) else Axis(first.name, first.unit)


def quantity_check(
    result: CalibratedModel,
    experiments: Sequence[dict[str, Any]],
    quantities: Mapping[str, Quantity],
    axis: Axis | None = None,
) -> Callable[[Run], object]:
    """A function that tries the quantities on the first run, so that a fault in them costs no further runs."""
    checked_quantities(quantities)
    return lambda run: Ensemble(result, experiments, [{}], [run], axis).quantities(quantities, with_error=False)


def _on_grid(output: Mapping[str, np.ndarray], name: str, time: np.ndarray) -> np.ndarray:
    if output.get(name, np.empty(0)).shape != output["time"].shape:
        return np.full(len(time), np.nan)
    if np.array_equal(output["time"], time):
        return output[name]
    return np.interp(time, output["time"], output[name], np.nan, np.nan)
