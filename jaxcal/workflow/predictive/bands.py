"""Where a new measurement should fall: the runs at posterior draws, each with the noise that the calibration learnt."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxcal.data.series import channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise_density import NoiseModel
from jaxcal.workflow.predictive.reach import conditions_beyond, series_of

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

_N_MEASUREMENTS, _TIMES_AT_ONCE = 1000, 2000


class Discrepancy(NamedTuple):
    """How one calibrated record differs from the simulator: by noise, or by model error if the model is "slow"."""

    model: str
    floor: float
    gain: float = 0.0
    exponent: float = 1.0
    freedom: float = np.inf
    own: NoiseModel | None = None
    rho: float = 0.0
    efficiency: float = 1.0  # a sample's information, over that of Gaussian noise of this size and correlation

    def sd_at(self, readings: np.ndarray) -> np.ndarray:
        return np.hypot(self.floor, self.gain * np.abs(readings) ** self.exponent if self.gain else 0.0)

    def scaled(self, factor: float) -> "Discrepancy":
        return self._replace(floor=factor * self.floor, gain=factor * self.gain)

    def measure(self, simulated: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Measurements of the rows of ``simulated``. Each row's error lies at its own quantile, one of ``levels``."""
        if self.own is not None:
            return self.own.sample(rng, np.nan_to_num(simulated)) + 0 * simulated
        errors = stdtrit(self.freedom, levels)[:, None] * self.sd_at(simulated)
        return simulated * np.exp(errors) if self.model == "lognormal" else simulated + errors


def measured_rows(result: "CalibrationResult", output: Mapping, name: str, prefer: Sequence[str] = ()) -> pd.DataFrame:
    """The rows of ``result.channels`` that measured this channel, from the ``prefer`` experiments if possible."""

    def is_it(channel: str) -> bool:
        try:
            return channel_in(output, channel) == name
        except JaxcalError:
            return False

    rows = result.channels[result.channels.get("output", result.channels["channel"]).map(is_it)]
    chosen = rows[rows["experiment"].isin(prefer)]
    return chosen if len(chosen) else rows


def errors_of(
    result: "CalibrationResult",
    rows: pd.DataFrame,
    time: np.ndarray,
    series: np.ndarray,
    inputs: Sequence[Mapping[str, Any]],
    conditions: Mapping[str, Any],
) -> list[Discrepancy]:
    """The error of each record in these rows, as it applies to new runs ``(n_runs, n_times)`` at these inputs."""
    errors, twins = [], series[[i for i, one in enumerate(inputs) if one == inputs[0]]]
    growths = _model_error_growth(result, rows, time, mean_of(series), conditions)
    for row, wider in zip(rows.to_dict("records"), growths, strict=True):
        model, sd, freedom = row["noise"], row["noise_sd"], row["noise_freedom"]
        growth = row.get("noise_floor", sd), row.get("noise_gain", 0.0), row.get("noise_exponent", 1.0)
        own = result.noise_models.get((row["experiment"], row["channel"]))
        if model == "own" and own is None:
            raise JaxcalError(
                f"The bands of {row['channel']} need your own noise model, which a saved result cannot hold. "
                "Give it again, as load_result(path, noise=...)."
            )
        error = Discrepancy(model, *growth, freedom, own, row["noise_rho"])
        if model in ("white", "ar1") and row.get("residual") == "more than noise" and row["rmse"] > sd:
            error = error.scaled(row["rmse"] / sd)._replace(model="slow", efficiency=(sd / row["rmse"]) ** 2)
        elif model == "slow":
            error = error._replace(efficiency=row["effective_samples"] / row["samples"])
        elif model == "student":
            error = error._replace(efficiency=(freedom + 1) / (freedom + 3))
        if error.model == "slow":
            error = error.scaled(wider)
        if len(twins) > 1 and np.isfinite(freedom):  # noise that was learnt from a residual holds the runs' scatter
            scatter = pd.DataFrame(np.log(twins) if model == "lognormal" else twins).var().mean()
            error = error.scaled(np.sqrt(max(1 - scatter / sd**2, 0)))
        errors.append(error)
    return errors


def _model_error_growth(
    result: "CalibrationResult", rows: pd.DataFrame, time: np.ndarray, mean: np.ndarray, conditions: Mapping[str, Any]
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
    grows_already = rows.get("noise_gain", 0.0) > 0  # with each reading
    return np.where(grows_already, growth / swings.clip(min=1), growth)


def mean_of(series: np.ndarray) -> np.ndarray:
    """The mean at each time, over the runs that have a value there."""
    return pd.DataFrame(series).mean().to_numpy()


def quantiles(series: np.ndarray, errors: Sequence[Discrepancy], levels: Sequence[float]) -> np.ndarray:
    """A new measurement's quantiles ``(n_levels, n_times)``. At each time, only the runs with a value count."""
    if not any(error.floor or error.gain for error in errors):
        return _quantiles(series, levels)
    rng, n = np.random.default_rng(0), len(series)
    repeats = -(-_N_MEASUREMENTS // n)
    # Every run meets errors of every size and of every record, so the quantiles are all but exact.
    runs, steps = np.tile(rng.permutation(n), repeats), np.arange(n * repeats)
    sizes, records = (steps + 0.5) / len(steps), (steps // n + steps % n) % len(errors)
    parts = []
    for block in np.array_split(series, -(-series.shape[1] // _TIMES_AT_ONCE), axis=1):
        each = [one.measure(block[runs[records == i]], sizes[records == i], rng) for i, one in enumerate(errors)]
        parts.append(_quantiles(np.concatenate(each), levels))
    return np.hstack(parts)


def _quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The same as ``np.nanquantile`` with Hazen's rule, without its slow loop over the columns."""
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    places = np.clip(np.outer(levels, counts) - 0.5, 0, np.maximum(counts - 1, 0))
    low, high = (np.take_along_axis(ordered, end(places).astype(int), 0) for end in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)
