"""The errors of each measured record as a result keeps them: its tables, and the band around its series."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxcal.model.noise.errors import Errors, size_powers
from jaxcal.problem import Channel
from jaxcal.problem.residuals import ResidualMap

_N_LEVELS = 65  # of a long record's simulated values, between which the width of its band is interpolated


def channel_row(channel: Channel, errors: Errors, simulated: np.ndarray, n_fitted: float) -> dict[str, object]:
    """The typical draw of a record's errors, as the columns of ``result.channels``."""
    n, powers = len(simulated), size_powers(simulated)
    variances = errors.noise + errors.misfit
    # A residual that passes for noise is described by the draws that take it so.
    is_noise = 10 * errors.misfit @ powers <= errors.noise @ powers
    rows = np.flatnonzero(is_noise | errors.is_missed | ~is_noise.any())
    typical = rows[np.argsort(variances[rows] @ powers)[len(rows) // 2]]
    grows = np.mean(errors.noise[:, 1:].any(1)) > 0.5
    floor, *parts = variances[typical] if grows else (variances[typical] @ powers, 0.0, 0.0)
    rho, effective = float(np.median(errors.rho)), max(n * float(np.median(errors.efficiency)), 1.0)
    model = channel.noise.model
    if not variances.any():
        model = "none"
    elif model == "auto":
        model = "slow" if errors.is_missed[0] else "ar1" if rho > 2 / np.sqrt(n) else "white"
    is_proportional = parts[1] * powers[2] >= parts[0] * powers[1]
    return {
        "noise": model,
        "noise_sd": np.sqrt(variances[typical] @ powers),
        "noise_rho": (n - effective) / (n + effective) if model == "slow" else rho,
        "effective_samples": effective,
        "noise_freedom": max(effective - n_fitted, 1.0)
        if errors.is_learnt[0] and model != "student"
        else errors.freedom[0],
        "noise_floor": np.sqrt(floor),
        "noise_gain": np.sqrt(parts @ powers[1:] / (powers[1 + is_proportional] or 1.0)),
        "noise_exponent": 1.0 if is_proportional else 0.5,
    }


def errors_table(errors: Sequence[Errors]) -> pd.DataFrame:
    """One row for each draw of each record. ``record`` is the record's row in ``result.channels``."""
    parts = [{"record": np.full(len(one.own), i), **one.columns()} for i, one in enumerate(errors)]
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def outliers_table(series: pd.DataFrame) -> pd.DataFrame:
    """The samples of ``result.series`` that were set aside."""
    outliers = series.loc[series["outlier"], ["experiment", "channel", "time", "measured"]]
    return outliers.rename(columns={"measured": "value"}).reset_index(drop=True)


def series_band(scale: ResidualMap, errors: Errors, mean: np.ndarray, sd: np.ndarray, is_positive: bool) -> np.ndarray:
    """The 90% band ``(2, n)`` for a new measurement, from the posterior's mean and sd of a record's residual."""
    simulated = scale.inverse(mean).clip(min=0 if is_positive else None)
    levels = np.unique(simulated if len(mean) <= _N_LEVELS else np.quantile(simulated, np.linspace(0, 1, _N_LEVELS)))
    if not is_positive:
        errors = errors._replace(lowest=np.nan * errors.lowest)
    ends = np.array([np.interp(simulated, levels, end) for end in errors.quantiles(levels[None], [0.05, 0.95])])
    band = scale.inverse(mean + np.array([[-1], [1]]) * np.hypot(scale(ends) - mean, ndtri(0.95) * sd))
    return np.maximum(band, ends[0] / 2) if is_positive and ends.min() >= 0 else band
