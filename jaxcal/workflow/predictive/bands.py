"""Where a new measurement should fall: the runs at posterior draws, each with the noise that the calibration learnt."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.series import channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise.errors import Errors
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.records import CalibratedRecord
from jaxcal.workflow.predictive.extrapolation import conditions_beyond


def records_of(
    result: CalibratedModel, output: Mapping, name: str, prefer: Collection[str] = ()
) -> list[CalibratedRecord]:
    """The calibrated records of an output's channel, from the experiments to ``prefer`` if those measured it."""

    @cache
    def is_it(channel: str) -> bool:
        try:
            return channel_in(output, channel) == name
        except JaxcalError:
            return False

    records = [one for one in result.records if is_it(one.output)]
    return [one for one in records if one.experiment in prefer] or records


def errors_of(
    result: CalibratedModel,
    records: Sequence[CalibratedRecord],
    time: np.ndarray,
    runs: np.ndarray,
    inputs: Sequence[Mapping[str, Any]],
    conditions: Mapping[str, Any],
    with_noise: bool = True,
) -> list[Errors]:
    """The errors of each record, as they apply to new ``runs`` ``(n_runs, n_times)`` at these inputs."""
    found, replicates = [], runs[[i for i, one in enumerate(inputs) if one == inputs[0]]]
    inflation = _model_error_inflation(result, records, time, mean_of(runs), conditions)
    for record, factor in zip(records, inflation, strict=True):
        if record.lacks_noise_model and with_noise:
            raise JaxcalError(
                f"The bands of {record.channel} need your own noise model, which a saved result cannot hold. "
                "Give it again, as load_result(path, noise=...)."
            )
        errors = record.errors.scaled(misfit=factor) if record.errors.is_missed[0] else record.errors
        if len(replicates) > 1 and errors.is_learnt[0]:  # noise that was learnt from a residual holds the runs' scatter
            scatter = pd.DataFrame(np.log(replicates) if errors.in_logs[0] else replicates).var().mean()
            errors = errors.scaled(*[np.sqrt(max(1 - scatter / record.noise_sd**2, 0))] * 2)
        found.append(errors)
    return found


def _model_error_inflation(
    result: CalibratedModel,
    records: Sequence[CalibratedRecord],
    time: np.ndarray,
    mean: np.ndarray,
    conditions: Mapping[str, Any],
) -> np.ndarray:
    """Model error is taken to grow with the signal. This is the factor for each record's, which is at least 1.

    It is the prediction's amplitude over the record's. Under conditions beyond those calibrated, it is at least the
    prediction's mean rate of change over that of the fastest record.
    """
    if (known := ~np.isnan(mean)).sum() < 2 or min((len(one.time) for one in records), default=0) < 2:
        return np.ones(len(records))
    least_error = min(one.rmse for one in records)

    def sizes(time: np.ndarray, values: np.ndarray) -> np.ndarray:
        amplitude, variation = np.hypot([np.std(values), np.abs(np.diff(values)).sum()], least_error)
        return np.array([amplitude, variation / np.ptp(time)])

    amplitudes, rates = (sizes(time[known], mean[known]) / [sizes(one.time, one.best) for one in records]).T
    factors = np.maximum(amplitudes, rates.min() if conditions_beyond(result, conditions) else 1).clip(min=1)
    return np.where([one.noise_grows for one in records], factors / amplitudes.clip(min=1), factors)


def mean_of(series: np.ndarray) -> np.ndarray:
    """The mean at each time, over the runs that have a value there."""
    return pd.DataFrame(series).mean().to_numpy()
