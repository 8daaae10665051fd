"""ASAM MDF measurement files."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.readers.names import distinct
from jaxcal.data.readers.table import Hints, RawTable, check_limits, numbered
from jaxcal.errors import JaxcalError, import_extra

_RAW_FRAMES = ("CAN_", "LIN_", "FLX_", "ETH_")
# Names of raw values that mean "no value". Beside its opposite, such a name is an ordinary state.
_CODES = {
    "sna|n/a|undefined|no.?signal": "signal ok",
    r"not.?avail\w*|unavailable": "(?<!not.)available",
    "invalid": "valid",
    "error": r"ok|(no|without)( \w+)?.?errors?|error.free",
}
_TIME_SYNC = 1  # a group can also be sampled by angle, distance or count


def is_mdf(path: Path) -> bool:
    """Whether a file starts as MDF does. Some tools name it ``.dat``."""
    with path.open("rb") as stream:
        return stream.read(8) in (b"MDF     ", b"UnFinMF ")


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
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
            RawTable(
                distinct([channel.name for channel in group.channels]),
                [mdf.get_channel_unit(group=number, index=index) for index in range(len(group.channels))],
                partial(_load, path, mdf, number),
                group=title,
                time=_time_master(group, mdf.masters_db.get(number)),
            )
            for title, (number, group) in zip(titles, signals.items(), strict=True)
        ]


def _time_master(group: Any, master: int | None) -> int | None:
    timed = master is not None and getattr(group.channels[master], "sync_type", 0) <= _TIME_SYNC
    return master if timed else None


def _holds_frames(group: Any) -> bool:
    return any(channel.name.startswith(_RAW_FRAMES) and channel.name.endswith("Frame") for channel in group.channels)


def _load(path: Path, mdf: Any, group: int, positions: list[int]) -> pd.DataFrame:
    check_limits(path, rows=mdf.groups[group].channel_group.cycles_nr, columns=len(positions))
    signals = mdf.select([(None, group, position) for position in positions], raw=True)
    columns = {}
    for position, signal in zip(positions, signals, strict=True):
        values = signal.timestamps if position == mdf.masters_db.get(group) else _physical(signal)
        if values is None:
            columns[position] = np.full(len(signal), "(text or array)", object)
        else:  # a conversion formula can divide by zero
            invalid = False if signal.invalidation_bits is None else np.asarray(signal.invalidation_bits)
            columns[position] = np.where(invalid | np.isinf(values), np.nan, values)
    return numbered(columns)


def _physical(signal: Any) -> np.ndarray | None:
    """A signal's values, or None if they are not numbers.

    A file can give names to raw values. In a quantity, which has a scale or a unit, they are codes and become NaN.
    Elsewhere they are states and stay numbers, unless the name says that there is no value. Beside
    "No error", the name "Error" does not say that.
    """
    raw, rule = signal.samples, signal.conversion
    values = rule.convert(raw, ignore_value2text_conversions=True) if rule else raw
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        return None
    meanings = list(getattr(rule, "referenced_blocks", {}).values())
    if not any(isinstance(meaning, bytes) and meaning for meaning in meanings):
        return values
    scaled = any((getattr(meaning, "a", 1), getattr(meaning, "b", 0)) != (1, 0) for meaning in meanings)
    levels = np.unique(raw)
    names = [name if isinstance(name, bytes) else b"" for name in rule.convert(levels, as_object=True)]
    quantity = scaled or not np.array_equal(values, raw) or (signal.unit.strip(" -") and not all(names))
    states = b";".join(meaning for meaning in meanings if isinstance(meaning, bytes))
    words = [word for word, opposite in _CODES.items() if not _says(states, opposite)]
    codes = [bool(name) if quantity else any(_says(name, word) for word in words) for name in names]
    return np.where(np.isin(raw, levels[codes]), np.nan, values)


def _says(text: bytes, words: str) -> bool:
    return bool(re.search(rf"\b({words})\b", text.decode(errors="replace").replace("_", " "), re.IGNORECASE))
