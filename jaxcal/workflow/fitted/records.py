"""The measured records of a calibration, one by one, as predictions need them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.model.noise.errors import Errors


class CalibratedRecord(NamedTuple):
    """One measured channel of one experiment, with what the calibration learnt of its errors."""

    experiment: str
    channel: str
    output: str  # the simulator's name for the channel
    time: np.ndarray
    measured: np.ndarray
    best: np.ndarray
    covered: np.ndarray  # the least and the greatest value of its band, before the logger's gain and offset
    errors: Errors
    rmse: float
    noise_sd: float
    noise_grows: bool  # with the reading
    lacks_noise_model: bool  # the user's own, which a saved result cannot hold


def read_records(
    channels: pd.DataFrame,
    series: pd.DataFrame,
    errors: pd.DataFrame,
    noise_models: Mapping[tuple[str, str], Any],
    experiments: Iterable[Mapping[str, Any]],
    best: Mapping[str, Any],
) -> Iterator[CalibratedRecord]:
    """One for each row of ``channels``. The arguments are a calibration's fields, and its experiments' settings."""
    samples = series.groupby(["experiment", "channel"], sort=False).indices
    columns = series[["time", "measured", "best", "low", "high"]].to_numpy(float).T
    draws = {name: column.to_numpy() for name, column in errors.items()}
    loggers = {one["name"]: one.get("logger", {}) for one in experiments}
    for position, row in enumerate(channels.itertuples()):
        time, measured, *curves = columns[:, samples[row.experiment, row.channel]]
        own_model = noise_models.get((row.experiment, row.channel))
        own_draws = slice(*np.searchsorted(draws["record"], [position, position + 1]))
        logger = {kind: best[name] for kind, name in loggers[row.experiment].get(row.channel, {}).items()}
        band = (np.array(curves) - logger.get("offset", 0.0)) / logger.get("gain", 1.0)
        yield CalibratedRecord(
            row.experiment,
            row.channel,
            row.output,
            time,
            measured,
            best=curves[0],
            covered=np.array([np.nanmin(band), np.nanmax(band)]),
            errors=Errors.from_columns({name: column[own_draws] for name, column in draws.items()}, own_model),
            rmse=row.rmse,
            noise_sd=row.noise_sd,
            noise_grows=row.noise_gain > 0,
            lacks_noise_model=row.noise == "own" and own_model is None,
        )
