"""How well a prediction agrees with a record, by the scores that engineering standards ask for."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError, check_choice, suggest

Limits = Mapping[Any, Mapping[str, float]]
"""Limits by channel or by ``(experiment, channel)``, and then by score."""

UPPER_LIMITED = ("rmse", "bias", "max_error", "crps", "nmbe", "cv_rmse")
LOWER_LIMITED = ("in_band", "nse", "kge", "iso_18571")
SIGNED = ("bias", "nmbe")  # their size is limited
OF_THE_BAND = ("in_band", "crps")  # a single run has neither
_RATED_SAMPLES = (12, 2000)

HEADINGS = {"rmse": "RMSE", "bias": "bias", "max_error": "largest error", "nmbe": "NMBE (%)", "cv_rmse": "CV(RMSE) (%)"}
HEADINGS |= {"nse": "NSE", "kge": "KGE", "iso_18571": "ISO/TS 18571"}
EXPLAINED = (
    "Every sample counts. Errors are in each channel's units, and bias is predicted minus measured. NMBE counts "
    "measured minus predicted, as ASHRAE does. The last three scores are best at 1, and the others at 0."
)

SCORES: dict[str, Callable[[np.ndarray, Any, Any], Any]] = {
    "rmse": lambda _, y, z: ((z - y) ** 2).mean() ** 0.5,
    "bias": lambda _, y, z: (z - y).mean(),
    "max_error": lambda _, y, z: abs(z - y).max(),
    "nmbe": lambda _, y, z: 100 * (y - z).mean() / y.mean(),
    "cv_rmse": lambda _, y, z: 100 * ((z - y) ** 2).mean() ** 0.5 / abs(y.mean()),
    "nse": lambda _, y, z: 1 - ((z - y) ** 2).mean() / y.var(),
    "kge": lambda _, y, z: (
        1 - sum((part - 1) ** 2 for part in (_correlation(y, z), z.std() / y.std(), z.mean() / y.mean())) ** 0.5
    ),
    "iso_18571": lambda time, y, z: iso_18571(time, y, z),
}
"""Functions of the times, the measured and the predicted values. All but the last take traced predictions too."""


def check_limits(accept: Limits, tests: Mapping[str, Experiment]) -> None:
    """Refuse a limit that would check nothing."""
    records = [(name, channel) for name, one in tests.items() for channel in one.channels]
    channels = [channel for _, channel in records]
    scored = [(name, channel) for name, channel in records if (tests[name].weights or {}).get(channel, 1)]
    if not isinstance(accept, Mapping) or not all(isinstance(limits, Mapping) for limits in accept.values()):
        raise JaxcalError(f"Give the limits by channel and score, such as {{{channels[0]!r}: {{'rmse': 0.5}}}}.")
    for key, limits in accept.items():
        if key not in channels and key not in records:
            name = key if isinstance(key, str) else key[-1]
            raise JaxcalError(f"There is a limit on {key!r}, which is not measured. {suggest(name, channels)}")
        if key not in [form for pair in scored for form in (pair, pair[1])]:
            raise JaxcalError(f"There is a limit on {key!r}, which a weight of 0 leaves out. Remove one of the two.")
        for score, limit in limits.items():
            check_choice("score", score, UPPER_LIMITED + LOWER_LIMITED)
            if not isinstance(limit, Real):
                raise JaxcalError(f"The limit on {score} is {limit!r}. Give a number.")


def agreement(time: np.ndarray, measured: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """The scores by name. One that is undefined, such as a percentage of a mean of 0, is NaN."""
    with np.errstate(all="ignore"):
        scores = {name: score(time, measured, predicted) for name, score in SCORES.items()}
    return {name: float(score) if np.isfinite(score) else np.nan for name, score in scores.items()}


def scores_of(series: pd.DataFrame) -> pd.DataFrame:
    """The scores of the column ``best``, with one row for each experiment and channel."""
    rows = [
        {"experiment": experiment, "channel": channel}
        | agreement(*part[["time", "measured", "best"]].to_numpy(float).T)
        for (experiment, channel), part in series.groupby(["experiment", "channel"], sort=False, dropna=False)
    ]
    return pd.DataFrame(rows)


def iso_18571(time: np.ndarray, measured: np.ndarray, predicted: np.ndarray) -> float:
    """The overall rating of ISO/TS 18571, from 0 to 1, on an even grid of up to 2,000 samples."""
    if len(time) < _RATED_SAMPLES[0] or not np.ptp(measured) or not np.isfinite(predicted).all():
        return np.nan
    grid = np.linspace(time[0], time[-1], n := min(len(time), _RATED_SAMPLES[1]))
    test, model = np.interp(grid, time, measured), np.interp(grid, time, predicted)
    corridor = np.mean(((0.5 - np.abs(model - test) / np.abs(test).max()) / 0.45).clip(0, 1) ** 2)

    def shifted(lag: int) -> tuple[np.ndarray, np.ndarray]:
        return (test[: n - lag], model[lag:]) if lag >= 0 else (test[-lag:], model[:lag])

    lags = sorted(range(n // 5, -(n // 5) - 1, -1), key=abs)
    lag = max(lags, key=lambda lag: np.nan_to_num(_correlation(*shifted(lag)), nan=-1))
    test, model = shifted(lag)
    magnitude, slope = (
        np.abs(theirs - ours).sum() / np.abs(ours).sum()
        for ours, theirs in (_warped(test, model), (_slope(test), _slope(model)))
    )
    return 0.4 * corridor + 0.2 * np.clip([1 - abs(lag) / (0.2 * n), 1 - magnitude / 0.5, 1 - slope / 2], 0, 1).sum()


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    one, other = one - one.mean(), other - other.mean()
    return one @ other / ((one @ one) * (other @ other)) ** 0.5


def _slope(values: np.ndarray) -> np.ndarray:
    """Central differences, averaged over nine samples, and over fewer at the ends."""
    sums, places = np.r_[0, np.cumsum(np.gradient(values))], np.arange(len(values))
    reach = np.minimum(np.minimum(places, places[::-1]), 4)
    return (sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1)


def _warped(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both series along their best warping path, within a tenth of their length. It needs no compiling."""
    n, reach = len(one), -(-len(one) // 10) - 1
    totals = np.full((n + 1, n + 1), np.inf)
    totals[0, 0] = 0
    for i in range(n):
        start, end = max(i - reach, 0), min(i + reach + 1, n)
        costs = (one[i] - other[start:end]) ** 2
        entries = costs + np.minimum(totals[i, start:end], totals[i, start + 1 : end + 1])
        totals[i + 1, start + 1 : end + 1] = costs.cumsum() + np.minimum.accumulate(entries - costs.cumsum())
    path = [(n, n)]
    while path[-1] != (1, 1):
        i, j = path[-1]
        path.append(min((i - 1, j - 1), (i - 1, j), (i, j - 1), key=totals.__getitem__))
    rows, columns = np.transpose(path) - 1
    return one[rows], other[columns]
