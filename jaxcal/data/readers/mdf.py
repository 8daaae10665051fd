"""ASAM MDF measurement files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.names import distinct
from jaxcal.data.readers.table import Hints, Table, check_limits
from jaxcal.errors import JaxcalError, import_extra

_RAW_FRAMES = ("CAN_", "LIN_", "FLX_", "ETH_")


def tables(path: Path, hints: Hints) -> Iterator[list[Table]]:
    """A table for each channel group that holds samples, in physical values."""
    with import_extra("asammdf", "mdf").MDF(path) as mdf:
        filled = {number: group for number, group in enumerate(mdf.groups) if group.channel_group.cycles_nr}
        signals = {number: group for number, group in filled.items() if not _holds_frames(group)}
        if filled and not signals:
            raise JaxcalError(
                f"{path} holds only raw bus frames (CAN or LIN), and no decoded signals. Decode it with the vehicle's "
                "DBC file first, for example by asammdf's MDF.extract_bus_logging, and read the file that makes."
            )
        check_limits(path, columns=sum(len(group.channels) for group in signals.values()))
        titles = distinct(
            [getattr(group.channel_group, "acq_name", "") or f"group{number}" for number, group in signals.items()]
        )
        yield [
            Table(
                distinct([channel.name for channel in group.channels]),
                [mdf.get_channel_unit(group=number, index=index) for index in range(len(group.channels))],
                partial(_load, path, mdf, number),
                group=title,
                time=mdf.masters_db.get(number),
            )
            for title, (number, group) in zip(titles, signals.items(), strict=True)
        ]


def _holds_frames(group: Any) -> bool:
    return any(channel.name.startswith(_RAW_FRAMES) and channel.name.endswith("Frame") for channel in group.channels)


def _load(path: Path, mdf: Any, group: int, positions: list[int]) -> pd.DataFrame:
    check_limits(path, rows=mdf.groups[group].channel_group.cycles_nr, columns=len(positions))
    signals = mdf.select([(None, group, position) for position in positions], ignore_value2text_conversions=True)
    columns = {}
    for position, signal in zip(positions, signals, strict=True):
        values = signal.timestamps if position == mdf.masters_db.get(group) else signal.samples
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            values = np.full(len(values), "(text or array)", object)
        else:  # a conversion formula can divide by zero
            invalid = False if signal.invalidation_bits is None else np.asarray(signal.invalidation_bits)
            values = np.where(invalid | np.isinf(values), np.nan, values)
        columns[position] = values
    frame = pd.DataFrame(columns)
    return frame.set_axis(frame.index + 1)
