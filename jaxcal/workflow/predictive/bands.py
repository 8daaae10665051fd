"""Where a new measurement should fall: the runs at posterior draws, each with the noise that the calibration learnt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.series import channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise.errors import Errors
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.predictive.reach import conditions_beyond, series_of


def measured_rows(result: CalibratedModel, output: Mapping, name: str, prefer: Sequence[str] = ()) -> pd.DataFrame:
    """The rows of ``result.channels`` that measured this channel, from the ``prefer`` experiments if possible."""

    def is_it(channel: str) -> bool:
        try:
            return channel_in(output, channel) == name
        except JaxcalError:
            return False

    rows = result.channels[result.channels["output"].map(is_it)]
    chosen = rows[rows["experiment"].isin(prefer)]
    return chosen if len(chosen) else rows


def errors_of(
    result: CalibratedModel,
    rows: pd.DataFrame,
    time: np.ndarray,
    series: np.ndarray,
    inputs: Sequence[Mapping[str, Any]],
    conditions: Mapping[str, Any],
    with_noise: bool = True,
) -> list[Errors]:
    """The errors of each record in these rows, as they apply to new runs ``(n_runs, n_times)`` at these inputs."""
    found, twins = [], series[[i for i, one in enumerate(inputs) if one == inputs[0]]]
    growths = _model_error_growth(result, rows, time, mean_of(series), conditions)
    table = {name: column.to_numpy() for name, column in result.errors.items()}
    for row, wider in zip(rows.itertuples(), growths, strict=True):
        own = result.noise_models.get((row.experiment, row.channel))
        if row.noise == "own" and own is None and with_noise:
            raise JaxcalError(
                f"The bands of {row.channel} need your own noise model, which a saved result cannot hold. "
                "Give it again, as load_result(path, noise=...)."
            )
        draws = slice(*np.searchsorted(table["record"], [row.Index, row.Index + 1]))
        errors = Errors.from_columns({name: column[draws] for name, column in table.items()}, own)
        if errors.is_missed[0]:
            errors = errors.scaled(misfit=wider)
        if len(twins) > 1 and errors.is_learnt[0]:  # noise that was learnt from a residual holds the runs' scatter
            scatter = pd.DataFrame(np.log(twins) if errors.in_logs[0] else twins).var().mean()
            errors = errors.scaled(*[np.sqrt(max(1 - scatter / row.noise_sd**2, 0))] * 2)
        found.append(errors)
    return found


def _model_error_growth(
    result: CalibratedModel, rows: pd.DataFrame, time: np.ndarray, mean: np.ndarray, conditions: Mapping[str, Any]
) -> np.ndarray:
    """By how much a prediction swings wider than each record or, under new conditions, moves faster than all."""
    records = [series_of(result, row.experiment, row.channel) for row in rows.itertuples()]
    if (known := ~np.isnan(mean)).sum() < 2 or min(map(len, records), default=0) < 2:
        return np.ones(len(rows))

    def sizes(time: Any, values: Any) -> np.ndarray:
        sd, travel = np.hypot([np.std(values), np.abs(np.diff(values)).sum()], rows["rmse"].min())
        return np.array([sd, travel / np.ptp(time)])

    swings, paces = (sizes(time[known], mean[known]) / [sizes(one["time"], one["best"]) for one in records]).T
    growth = np.maximum(swings, paces.min() if conditions_beyond(result, conditions) else 1).clip(min=1)
    grows_already = rows["noise_gain"] > 0  # with each reading
    return np.where(grows_already, growth / swings.clip(min=1), growth)


def mean_of(series: np.ndarray) -> np.ndarray:
    """The mean at each time, over the runs that have a value there."""
    return pd.DataFrame(series).mean().to_numpy()
