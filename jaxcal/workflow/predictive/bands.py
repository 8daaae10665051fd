"""Where a new measurement should fall: the runs at posterior draws, each with the noise that the calibration learnt."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from jaxcal.data.series import channel_in
from jaxcal.errors import JaxcalError
from jaxcal.model.noise_density import NoiseModel

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

_N_MEASUREMENTS, _TIMES_AT_ONCE = 1000, 2000


class Error(NamedTuple):
    """How one calibrated record differs from the simulator: by noise, or by model error if the model is "slow"."""

    model: str
    floor: float
    gain: float = 0.0
    exponent: float = 1.0
    freedom: float = np.inf
    own: NoiseModel | None = None

    def sd_at(self, readings: np.ndarray) -> np.ndarray:
        return (
            np.hypot(self.floor, self.gain * np.abs(readings) ** self.exponent) if self.gain else np.array(self.floor)
        )

    def measure(self, simulated: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Measurements of the rows of ``simulated``. Each row's error lies at its own quantile, one of ``levels``."""
        if self.own is not None:
            return self.own.sample(rng, np.nan_to_num(simulated)) + 0 * simulated
        errors = stdtrit(self.freedom, levels)[:, None] * self.sd_at(simulated)
        return simulated * np.exp(errors) if self.model == "lognormal" else simulated + errors


def measured_rows(result: "CalibrationResult", experiments: Sequence[str], output: Mapping, name: str) -> pd.DataFrame:
    """The rows of ``result.channels`` that measured this channel of an output, in these experiments if any did."""

    def is_it(channel: str) -> bool:
        try:
            return channel_in(output, channel) == name
        except JaxcalError:
            return False

    rows = result.channels[result.channels.get("output", result.channels["channel"]).map(is_it)]
    chosen = rows[rows["experiment"].isin(experiments)]
    return chosen if len(chosen) else rows


def errors_of(result: "CalibrationResult", rows: pd.DataFrame, twins: np.ndarray) -> list[Error]:
    """The error of each of these records, less the scatter of ``twins``, which are new runs at one draw."""
    errors = []
    for row in rows.to_dict("records"):
        growth = row.get("noise_floor", row["noise_sd"]), row.get("noise_gain", 0.0), row.get("noise_exponent", 1.0)
        own = result.noise_models.get((row["experiment"], row["channel"]))
        error = Error(row["noise"], *growth, row["noise_freedom"], own)
        if len(twins) > 1 and np.isfinite(error.freedom):  # noise that was learnt from a residual holds that scatter
            scatter = pd.DataFrame(np.log(twins) if error.model == "lognormal" else twins).var().mean()
            share = np.sqrt(max(1 - scatter / row["noise_sd"] ** 2, 0))
            error = error._replace(floor=share * error.floor, gain=share * error.gain)
        errors.append(error)
    return errors


def quantiles(series: np.ndarray, errors: Sequence[Error], levels: Sequence[float], seed: int = 0) -> np.ndarray:
    """Of a new measurement, with shape ``(n_levels, n_times)``. At each time, only the runs with a value count."""
    if not any(error.floor or error.gain for error in errors):
        return _quantiles(series, levels)
    rng, n = np.random.default_rng(seed), len(series)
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
    """As ``np.nanquantile`` by Hazen's rule, which would loop over the columns."""
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    places = np.clip(np.outer(levels, counts) - 0.5, 0, np.maximum(counts - 1, 0))
    low, high = (np.take_along_axis(ordered, end(places).astype(int), 0) for end in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)
