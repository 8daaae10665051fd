"""National Instruments TDMS files."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.names import usual_time
from jaxcal.data.readers.table import Hints, RawTable, check_limits
from jaxcal.errors import import_extra

_UNSET = np.datetime64("1905")  # LabVIEW counts from 1904, and gives a relative start as a time in that year


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """A table for the channels of each group that share a length and a waveform's timing, in scaled values."""
    with import_extra("nptdms", "tdms").TdmsFile.open(path) as file:
        together: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for group in file.groups():
            for channel in filter(len, group.channels()):
                timing = [channel.properties.get(f"wf_{key}") for key in ("increment", "start_offset", "start_time")]
                together[group.name, len(channel), *timing].append(channel)
        check_limits(path, columns=sum(map(len, together.values())))
        yield [_table(path, channels, *key) for key, channels in together.items()]


def _table(
    path: Path, channels: list[Any], group: str, n_rows: int, step: float | None, offset: float | None, start: Any
) -> RawTable:
    def load(positions: list[int], times: bool) -> pd.DataFrame:
        check_limits(path, rows=n_rows, columns=len(positions))
        columns = {at: channels[at][:] for at in positions if at < len(channels)}
        if times:
            columns[len(channels)] = (offset or 0) + np.arange(n_rows) * (step or 1)
        return pd.DataFrame(columns, pd.RangeIndex(1, n_rows + 1))[positions]

    units = [str(channel.properties.get("unit_string", "")) for channel in channels]
    table = RawTable([channel.name for channel in channels], units, partial(load, times=False), group)
    if not step or usual_time(table, str(path)) is not None:
        return table
    dated = pd.Timestamp(start, tz="UTC") if start is not None and start > _UNSET else None
    return RawTable([*table.names, "time"], [*units, "s"], partial(load, times=True), group, len(channels), start=dated)
