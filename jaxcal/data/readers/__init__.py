"""Logs and tables from files."""

from collections.abc import Iterable, Mapping
from os import PathLike

import pandas as pd

from jaxcal.data.export import restore_text
from jaxcal.data.series import Series, as_series


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Every column of a table."""
    return pd.read_csv(path, float_precision="round_trip").rename(columns=restore_text).map(restore_text)


def read_series(
    path: str | PathLike[str], time: str = "time", channels: Iterable[str] | Mapping[str, str] | None = None
) -> Series:
    """The times and the named channels of a log."""
    table = read_table(path)
    channels = [name for name in table if name != time] if channels is None else channels
    names = channels if isinstance(channels, Mapping) else {name: name for name in channels}
    return as_series({"time": table[time], **{name: table[column] for name, column in names.items()}}, source=str(path))
