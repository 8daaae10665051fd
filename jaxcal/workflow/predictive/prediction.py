"""Bands for new measurements, from new runs at posterior draws."""

import warnings
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcal.data.series import Origin, times_of
from jaxcal.errors import JaxcalError, check_level, checked_count, suggest
from jaxcal.runs.records import Request
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.predictive.bands import errors_of, measured_rows, quantiles
from jaxcal.workflow.predictive.draws import representatives
from jaxcal.workflow.study.design import run_requests

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

_MOST_FAILED = 1 / 3


def predict(
    result: "CalibrationResult",
    simulator: Any,
    level: float,
    conditions: Mapping[str, Any] | None,
    experiment: str | int | None,
    n_runs: int,
    seed: int,
    workers: Workers,
    timeout: float | None,
) -> dict[str, pd.DataFrame]:
    """See :meth:`CalibrationResult.predict`."""
    check_level(level)
    if simulator is None and result.simulator is None:
        raise JaxcalError("This result holds no simulator. Pass one: result.predict(simulator).")
    adapter = as_simulator(result.simulator if simulator is None else simulator)
    experiments = _chosen(result.settings["experiments"], experiment)
    if conditions is None:
        needed = simulator is None or experiment is not None or getattr(adapter, "takes_conditions", True)
        conditions = _conditions(result, experiments) if needed else {}

    draws = _inputs(result, experiments, representatives(result.draws, checked_count("n_runs", n_runs, 2), seed))
    if adapter.takes_seed and np.isfinite(result.channels["noise_freedom"]).any():
        draws[-1] = draws[0]  # to measure the scatter
    requests = [Request(inputs, conditions, {"phase": "predict", "draw": i}) for i, inputs in enumerate(draws)]
    with RunStore(None, adapter, list(draws[0]), [conditions], seed) as store:
        runs = run_requests(adapter, store, requests, workers=workers, timeout=timeout, progress=False)
    zero = experiments[0].get("time_zero")  # dated output is put on the time axis of the data
    origin = Origin(datetime.fromisoformat(zero), experiments[0]["time_unit"]) if zero else None
    outputs = [{**run.output, "time": times_of(run.output, origin)} for run in runs if run.output is not None]
    if failures := [run.failure for run in runs if run.failure]:
        count = f"{len(failures)} of the prediction's {len(runs)} runs failed"
        if len(failures) > _MOST_FAILED * len(runs):
            raise JaxcalError(
                f"{count}, which would bias the band. Mend the simulator. The first: {failures[0].message}"
            )
        warnings.warn(f"{count}, and the band leaves them out. The first: {failures[0].message}", stacklevel=3)

    time = max((output["time"] for output in outputs), key=np.ptp)
    bands, twins = {}, [run.job.request.inputs == draws[0] for run in runs if run.output is not None]
    for name in (name for name, values in outputs[0].items() if name != "time" and values.size):
        series = np.array([_on_grid(output, name, time) for output in outputs])
        errors = errors_of(
            result, measured_rows(result, [one["name"] for one in experiments], outputs[0], name), series[twins]
        )
        low, high = quantiles(series, errors, [(1 - level) / 2, (1 + level) / 2], seed)
        bands[name] = pd.DataFrame({"time": time, "mean": pd.DataFrame(series).mean(), "low": low, "high": high})
    return bands


def _chosen(experiments: list[dict[str, Any]], choice: str | int | None) -> list[dict[str, Any]]:
    names = [one["name"] for one in experiments]
    if choice is None:
        return experiments
    if choice in names or choice in range(len(names)):
        return [experiments[names.index(choice) if isinstance(choice, str) else choice]]
    raise JaxcalError(f"There is no experiment {choice!r}. {suggest(str(choice), names)}")


def _conditions(result: "CalibrationResult", experiments: list[dict[str, Any]]) -> Mapping[str, Any]:
    first = experiments[0]
    if any(one["conditions"] != first["conditions"] for one in experiments):
        raise JaxcalError("The experiments had different conditions. Choose one with experiment=, or give conditions=.")
    if first["conditions"] and first["name"] not in result.conditions:
        raise JaxcalError("A saved result does not hold the experiments' conditions. Give them as conditions=.")
    return result.conditions.get(first["name"], {})


def _inputs(
    result: "CalibrationResult", experiments: list[dict[str, Any]], draws: pd.DataFrame
) -> list[dict[str, Any]]:
    """Where no experiment was chosen, the draws take their own parameters from each experiment in turn."""
    owned = [column for one in result.settings["experiments"] for column in one["own"].values()]
    loggers = (kinds for one in result.settings["experiments"] for kinds in one.get("logger", {}).values())
    owned += [column for kinds in loggers for column in kinds.values()]
    rows = []
    for i, row in enumerate(draws.to_dict("records")):
        own = experiments[i % len(experiments)]["own"]
        rows.append({k: v for k, v in row.items() if k not in owned} | {k: row[column] for k, column in own.items()})
    return rows


def _on_grid(output: Mapping[str, np.ndarray], name: str, time: np.ndarray) -> np.ndarray:
    """NaN where the run has no value: it is never padded."""
    if output.get(name, np.empty(0)).shape != output["time"].shape:
        return np.full(len(time), np.nan)
    if np.array_equal(output["time"], time):
        return output[name]
    return np.interp(time, output["time"], output[name], np.nan, np.nan)
