"""National Instruments TDMS files."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.readers.names import TIME_NAMES, closest, usual_time
from jaxcal.data.readers.table import Hints, RawTable, check_limits, numbered
from jaxcal.data.units import convert
from jaxcal.errors import import_extra

# LabVIEW counts from 1904, and gives a relative start as a time in that year.
_EPOCH, _FIRST_DATE = np.datetime64("1904"), np.datetime64("1905")


class _Waveform(NamedTuple):
    step: float
    offset: float
    unit: str
    start: Any


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """A table for the channels of each group that share their times, in scaled values."""
    with import_extra("nptdms", "tdms").TdmsFile.open(path) as file:
        alike: dict[tuple[str, int], list[Any]] = defaultdict(list)
        for group in file.groups():
            for channel in filter(len, group.channels()):
                alike[group.name, len(channel)].append(channel)
        check_limits(path, columns=sum(map(len, alike.values())))
        found = []
        for (group, _), channels in alike.items():
            whole = _table(path, group, channels, None)
            names = [hints.time] if hints.time and hints.time.lower() not in TIME_NAMES else []
            if any(closest(name, [whole]) for name in names) or usual_time(whole, str(path)) is not None:
                found.append(whole)  # LabVIEW gives a step of 1 even to channels that have none
                continue
            timings: dict[_Waveform | None, list[Any]] = defaultdict(list)
            for channel in channels:
                timings[_waveform(channel.properties)].append(channel)
            found += [_table(path, group, members, waveform) for waveform, members in timings.items()]
        yield found


def _waveform(properties: dict[str, Any]) -> _Waveform | None:
    step, offset, unit, start = (
        properties.get(f"wf_{key}") for key in ("increment", "start_offset", "xunit_string", "start_time")
    )
    return _Waveform(step, offset or 0, unit or "s", _EPOCH if start is None else start) if step else None


def _table(path: Path, group: str, channels: list[Any], waveform: _Waveform | None) -> RawTable:
    n_rows, end = len(channels[0]), len(channels)

    def load(positions: list[int]) -> pd.DataFrame:
        check_limits(path, rows=n_rows, columns=len(positions))
        columns = {at: channels[at][:] for at in positions if at < end}
        if waveform:
            columns[end] = waveform.offset + np.arange(n_rows) * waveform.step
            if _EPOCH < waveform.start < _FIRST_DATE:
                seconds = (waveform.start - _EPOCH) / np.timedelta64(1, "s")
                columns[end] += convert(seconds, "s", waveform.unit, name="time")
        return numbered(columns)[positions]

    names, units = [one.name for one in channels], [str(one.properties.get("unit_string", "")) for one in channels]
    if waveform is None:
        return RawTable(names, units, load, group)
    start = pd.Timestamp(waveform.start, tz="UTC") if waveform.start >= _FIRST_DATE else None
    return RawTable([*names, "time"], [*units, waveform.unit], load, group, end, start=start)
