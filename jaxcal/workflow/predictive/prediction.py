"""Bands, raw outputs and quantities under any conditions."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import beta, binom

from jaxcal.data.expressions import Expression
from jaxcal.data.series import Origin, Series, times_of
from jaxcal.errors import JaxcalError, check_level, suggest
from jaxcal.runs.records import Run
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.predictive.bands import errors_of, mean_of, measured_rows, quantiles
from jaxcal.workflow.predictive.reach import conditions_beyond, extrapolation, outputs_beyond
from jaxcal.workflow.predictive.runs import Runner, Trial, good_runs

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

Quantity = Callable[[Series], Any] | str
Scenario = tuple[Mapping[str, Any] | None, str | int | None]
"""The conditions, and the experiment whose own parameters and noise apply. Either may be None."""


class Ensemble:
    """Finished runs at posterior draws, under one set of conditions.

    Attributes:
        kept: The position of each good run among all.
        points: The draw behind each good run.
        outputs: Those runs, with dated times moved to the time axis of the data.
        time: The times of the longest run.
    """

    def __init__(
        self,
        result: "CalibrationResult",
        experiments: Sequence[dict[str, Any]],
        points: Sequence[Mapping[str, Any]],
        runs: Sequence[Run],
    ) -> None:
        good, zero = good_runs(runs), experiments[0].get("time_zero")
        origin = Origin(datetime.fromisoformat(zero), experiments[0]["time_unit"]) if zero else None
        self.result, self.experiments, self.conditions = result, experiments, runs[0].job.request.conditions
        self.kept = list(good)
        self.points, self.inputs = [points[i] for i in good], [runs[i].job.request.inputs for i in good]
        self.outputs = [
            {name: values for name, values in output.items() if values.size} | {"time": times_of(output, origin)}
            for output in good.values()
        ]
        self.time = max((output["time"] for output in self.outputs), key=np.ptp)

    @classmethod
    def run(cls, runner: Runner, scenarios: Sequence[Scenario], n_runs: int, twins: bool = False) -> list["Ensemble"]:
        """Make the runs of each scenario, all at the same draws. ``twins`` repeats a draw of a random simulator."""
        result, trials = runner.result, []
        points = draws.points_at_draws(result, n_runs, runner.seed, twins and runner.is_random)
        chosen = [draws.chosen_experiments(result, experiment) for _, experiment in scenarios]
        for (conditions, experiment), experiments in zip(scenarios, chosen, strict=True):
            if conditions is None:
                needed = experiment is not None or getattr(runner.simulator, "takes_conditions", True)
                conditions = draws.conditions_of(result, experiments) if needed or runner.is_calibrated else {}
            elif not isinstance(conditions, Mapping):
                raise JaxcalError(f"The conditions are {conditions!r:.60}. Give a dict by name.")
            trials.append(Trial(conditions, draws.inputs_of(result, experiments, points)))
        return [cls(result, each, points, runs) for each, runs in zip(chosen, runner.run(trials), strict=True)]

    def channels(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each channel's name, times and runs ``(n_runs, n_times)``. A run is NaN where it has no value."""
        for name in (name for name in self.outputs[0] if name != "time"):
            if self.outputs[0][name].shape == self.outputs[0]["time"].shape:
                yield name, self.time, np.array([_on_grid(output, name, self.time) for output in self.outputs])
            else:
                yield name, self.time[-1:], np.array([output.get(name, [np.nan])[-1:] for output in self.outputs])

    def beyond(self) -> list[str]:
        """Why the runs extrapolate, if they do."""
        reasons = conditions_beyond(self.result, self.conditions)
        for name, _, series in self.channels():
            rows = measured_rows(self.result, self.outputs[0], name)
            reasons += outputs_beyond(self.result, rows, quantiles(series, [], [0.5])[0])
        return reasons

    def bands(self, level: float, as_logged: bool = False) -> dict[str, pd.DataFrame]:
        """Each channel's band. With ``as_logged`` and one experiment, its logger's shift, gain and offset apply."""
        bands, names = {}, [one["name"] for one in self.experiments]
        for name, time, series in self.channels():
            rows = measured_rows(self.result, self.outputs[0], name, prefer=names)
            errors = errors_of(self.result, rows, time, series, self.inputs, self.conditions)
            loggers = self.experiments[0].get("logger", {}) if as_logged and len(names) == 1 else {}
            if len(rows) and (logger := loggers.get(rows["channel"].iloc[0])):
                for run, point in zip(series, self.points, strict=True):
                    unknowns = {kind: point[column] for kind, column in logger.items()}
                    shifted = np.interp(time - unknowns.get("shift", 0), time, run)
                    run[:] = unknowns.get("gain", 1) * shifted + unknowns.get("offset", 0)
            low, high = quantiles(series, errors, [(1 - level) / 2, (1 + level) / 2])
            bands[name] = pd.DataFrame({"time": time, "mean": mean_of(series), "low": low, "high": high})
        return bands

    def quantities(self, quantities: Mapping[str, Quantity]) -> pd.DataFrame:
        """The quantities, with one row per run."""
        functions = checked_quantities(quantities)
        rows: list[dict[str, Any]] = []
        for inputs, output in zip(self.inputs, self.outputs, strict=True):
            row: dict[str, Any] = {}
            for name, function in functions.items():
                seen = {**self.conditions, **inputs, **output, **row} if isinstance(function, Expression) else output
                try:
                    value = np.asarray(function(seen))
                except KeyError as error:
                    advice = suggest(str(error).strip("'"), output)
                    raise JaxcalError(f"The quantity {name!r} reads {error}, which is no output. {advice}") from error
                if value.size != 1 or value.dtype.kind not in "biuf":
                    raise JaxcalError(f"The quantity {name!r} is {value!r:.60}. Reduce it to one number, as max does.")
                row[name] = value.item()
            rows.append(row)
        return pd.DataFrame(rows)


def run_scenario(runner: Runner, scenario: Scenario, n_runs: int, twins: bool = False) -> Ensemble:
    """Make the runs of one scenario, and warn if they extrapolate."""
    (ensemble,) = Ensemble.run(runner, [scenario], n_runs, twins)
    if reasons := ensemble.beyond():
        warnings.warn(extrapolation(reasons), stacklevel=3)
    return ensemble


def quantity_cautions(result: "CalibrationResult") -> list[str]:
    """What to tell whoever reads quantities, which hold none of the model error that the calibration found."""
    # A result of format 1 has only its noise models to tell by.
    readings = result.channels.get("residual", result.channels["noise"])
    if readings.isin(["more than noise", "slow"]).any() or any(one.kind == "model_error" for one in result.findings):
        return [
            "The model misses the data by more than noise. The quantities do not include that error, so their "
            "intervals may be too narrow."
        ]
    return []


def checked_quantities(quantities: Mapping[str, Quantity]) -> dict[str, Callable[[Any], Any]]:
    """The quantities as functions. Call it before any run, so that a fault in them costs none."""
    if not isinstance(quantities, Mapping) or not all(callable(q) or isinstance(q, str) for q in quantities.values()):
        raise JaxcalError('Give the quantities by name, as functions or formulas, such as {"peak": "max(flow)"}.')
    return {name: Expression(one) if isinstance(one, str) else one for name, one in quantities.items()}


def summarise_quantities(table: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
    """Each quantity's interval, and how much of it is due to the few runs.

    Args:
        table: What :meth:`CalibrationResult.quantities` returns.
        level: The probability between ``low`` and ``high``.

    Returns:
        One row per quantity, with ``runs`` (in which it has a value), ``mean``, ``low``, ``median`` and ``high``, and
        the standard errors ``mean_error``, ``low_error`` and ``high_error``. If a quantity is true or false, its
        ``mean`` is a chance, and ``low`` to ``high`` is the interval that the runs leave for that chance (Jeffreys').
    """
    check_level(level)
    ends, rows = np.array([1 - level, 1 + level]) / 2, {}
    for name, column in table.items():
        values = np.sort(column.dropna().to_numpy(float))
        n, row = len(values), {"mean": column.mean(), "mean_error": column.sem()}
        if column.dtype == bool:
            chance = beta(values.sum() + 0.5, n - values.sum() + 0.5)
            low, high = chance.ppf(ends)
            row |= {"mean_error": chance.std(), "low": low * values.any(), "high": 1.0 if values.all() else high}
        elif n:
            for end, share in zip(("low", "high"), ends, strict=True):
                # The chance that each run is this quantile of a bootstrap sample (Maritz and Jarrett, 1978).
                weights = np.diff(binom.sf(np.ceil(share * n) - 1, n, np.arange(n + 1) / n))
                row[end] = np.quantile(values, share, method="hazen")
                row[f"{end}_error"] = np.sqrt(weights @ (values - weights @ values) ** 2)
            row["median"] = np.median(values)
        rows[name] = {"runs": n, **row}
    columns = ["runs", "mean", "low", "median", "high", "mean_error", "low_error", "high_error"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="quantity"), columns)


def _on_grid(output: Mapping[str, np.ndarray], name: str, time: np.ndarray) -> np.ndarray:
    if output.get(name, np.empty(0)).shape != output["time"].shape:
        return np.full(len(time), np.nan)
    if np.array_equal(output["time"], time):
        return output[name]
    return np.interp(time, output["time"], output[name], np.nan, np.nan)
