"""Bring a saved result of an earlier format up to date. No other code knows those formats."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcal.model.noise.errors import Errors
from jaxcal.workflow.result.record_errors import errors_table, outliers_table


def migrate(saved: dict[str, Any], version: int, kind: str) -> None:
    """Change the fields that were read from a file, in place."""
    if version < 2:
        saved["findings"] = [{"kind": "note", "text": sentence} for sentence in saved["verdict"]]
    if version < 3:
        _complete_tables(saved)
        if kind == "calibration":
            _add_error_model(saved)


def _complete_tables(saved: dict[str, Any]) -> None:
    parameters, channels = saved["parameters"], saved["channels"]
    _add_missing(parameters, kind=np.where(parameters["fixed"], "fixed", "real"))
    _add_missing(saved["series"], outlier=False)
    is_missed = channels.get("noise", "") == "slow"
    _add_missing(channels, output=channels["channel"], residual=np.where(is_missed, "more than noise", ""))
    saved.setdefault("outliers", outliers_table(saved["series"]))


def _add_error_model(saved: dict[str, Any]) -> None:
    """Formats 1 and 2 kept one t distribution for each record, in the columns of ``channels``."""
    channels = saved["channels"]
    _add_missing(channels, noise_floor=channels["noise_sd"], noise_gain=0.0, noise_exponent=1.0, noise_freedom=np.inf)
    saved["errors"] = errors_table([_errors_of(row) for row in channels.itertuples()])


def _errors_of(row: Any) -> Errors:
    variance = np.eye(3)[0] * row.noise_floor**2 + np.eye(3)[round(2 * row.noise_exponent)] * row.noise_gain**2
    is_missed, efficiency = row.noise == "slow", row.effective_samples / row.samples
    if row.noise in ("white", "ar1") and row.residual == "more than noise" and row.rmse > row.noise_sd:
        excess = (row.rmse / row.noise_sd) ** 2  # of the residual over the stated noise
        variance, is_missed, efficiency = variance * excess, True, 1 / excess
    sizes = {"misfit" if is_missed else "noise": variance, "rho": row.noise_rho, "freedom": row.noise_freedom}
    flags = {"is_missed": is_missed, "is_learnt": np.isfinite(row.noise_freedom), "in_logs": row.noise == "lognormal"}
    return Errors.of(**sizes, **flags, efficiency=efficiency, steady=1.0)


def _add_missing(table: pd.DataFrame, **columns: Any) -> None:
    for name, values in columns.items():
        if name not in table:
            table[name] = values
