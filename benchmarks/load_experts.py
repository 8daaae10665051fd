"""The forecasts of French electricity load that come with the opera packages."""

from pathlib import Path

import numpy as np
import pandas as pd


def weekly(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Forecasts ``(112, 3)`` and the load, in MW."""
    return pd.read_csv(folder / "experts.csv").to_numpy(), pd.read_csv(folder / "targets.csv").to_numpy()[:, 0]


def daily(folder: Path, *, by_week: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Forecasts ``(398, 65)`` and the load, in MW. ``by_week`` keeps whole weeks only, as ``(weeks, 7, 65)``."""
    table = pd.read_csv(folder / "regional.csv", index_col="Date", parse_dates=True)
    if by_week:
        table = table.groupby(table.index.to_period("W")).filter(lambda week: len(week) == 7)
    shape = (-1, 7) if by_week else (-1,)
    experts = table.drop(columns=["Load", "Forecast_RTE_dayahead"])  # the grid operator's forecast is no expert
    return experts.to_numpy().reshape(*shape, experts.shape[1]), table["Load"].to_numpy().reshape(shape)
