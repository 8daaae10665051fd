"""What the numbers under ``"time"`` stand for: a time, a date, or a swept quantity such as a voltage."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Moment: TypeAlias = float | str | date
"""A place on an axis: a number or, if the axis has them, a date-time or a clock time."""

NO_DATE = date(1900, 1, 1)
"""The day of a clock time that has no date, as in ``strptime``."""

# An output is stored as arrays by name, so its axis is kept in the names of empty arrays.
NOTE = "time: "
_SINCE, _LABELS = f"{NOTE}seconds since ", f"{NOTE}labels "

_TIME_UNIT = r"[mµμunp]?s|m?sec(?:ond)?s?|min(?:ute)?s?|h|hrs?|hours?|d|days?|weeks?|months?|y|yrs?|years?"
_TIME_WORD = re.compile(
    r"time|zeit|date|datum|elapsed|clock|\b(?:temps|tout|m?s|secs?|(?:second|minute|hour|day|year)s?)\b"
)


@dataclass(frozen=True)
class Axis:
    """The axis of a series.

    Attributes:
        name: What the user calls it.
        unit: The unit of its numbers, where that is known.
        date: The date at which they are 0, if it has dates. Its zone is a fixed offset, so that sums are exact.
        seconds: The seconds in one unit, if it has dates.
        certain: False if the day and the month of ``date`` could be swapped.
        zone: The name of the dates' time zone, if it has one such as ``"Europe/Paris"``.
    """

    name: str = "time"
    unit: str = ""
    date: datetime | None = None
    seconds: float = 1.0
    certain: bool = True
    zone: str = ""

    def starting(self, stamp: Any) -> Self:
        """This axis, with 0 at a pandas time stamp."""
        zone = getattr(stamp.tz, "key", None) or getattr(stamp.tz, "zone", "")
        return replace(self, date=datetime.fromisoformat(stamp.isoformat()), zone=zone, unit=self.unit or "s")

    @property
    def is_time(self) -> bool:
        """Whether its dates, its unit or its name say that it is a time. A lone capital T is as often a temperature."""
        if self.date or self.name == "time" or re.fullmatch(_TIME_UNIT, self.unit):
            return True
        return bool(_TIME_WORD.search(self.name.casefold().replace("_", " ")) or re.match(r"t(?:_|\b)", self.name))

    @property
    def is_dated(self) -> bool:
        """Whether its days are known. Those of clock times are not."""
        return self.date is not None and self.certain and self.date.date() != NO_DATE

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def dates(self, times: Any) -> "pd.DatetimeIndex":
        """The dates of some numbers on this axis, in its zone."""
        import pandas as pd

        elapsed = np.round(np.ravel(times) * self.seconds * 1e6).astype("m8[us]")
        stamps = pd.Timestamp(self.date) + pd.TimedeltaIndex(elapsed)
        return stamps.tz_convert(self.zone) if self.zone else stamps

    def instants(self, times: Any) -> np.ndarray:
        """Those dates as ``datetime64``, which has no time zone. Dates with a zone are given in UTC."""
        return self.dates(times).to_numpy("M8[us]")

    def text(self, time: float) -> str:
        """A number on this axis as a person would write it: as a date, or with its unit."""
        if self.is_dated:
            return re.sub(r" 00:00:00$|(?<=\.\d{3})000", "", str(self.dates(time)[0]))
        return f"{time:.10g} {self.unit}".strip()

    def place(self, time: float) -> str:
        """A point on this axis for a sentence, such as "time 3 s" or a date."""
        return self.text(time) if self.is_dated else f"{'time' if self.is_time else self.name} {self.text(time)}"

    @property
    def column(self) -> str:
        """The column that a table has beside ``time``, if any: the dates, or a swept quantity under its own name."""
        return "date" if self.is_dated else "" if self.is_time else self.name

    def values(self, times: Any) -> Any:
        """The values of :attr:`column` at these times."""
        return self.dates(times) if self.is_dated else times

    def notes(self) -> dict[str, np.ndarray]:
        """Empty arrays whose names encode this axis in a run's output. :func:`axis_of` decodes them."""
        labels = {"zone": self.zone} if self.date else {"name": self.name, "unit": self.unit}
        is_plain = not self.zone and (self.date or (self.is_time and self.unit in ("", "s")))
        notes = [self.date and _SINCE + self.date.isoformat(), not is_plain and _LABELS + json.dumps(labels)]
        return {note: np.empty(0) for note in notes if isinstance(note, str)}

    def settings(self) -> dict[str, Any]:
        """Its entries in the JSON that describes an experiment or an emulator."""
        labels = {
            key: value for key in ("name", "unit", "zone", "certain") if (value := vars(self)[key]) != vars(TIME)[key]
        }
        dating = {"time_zero": self.date.isoformat(), "time_unit": self.seconds} if self.date else {}
        return dating | ({"axis": labels} if labels else {})

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        zero = settings.get("time_zero") and datetime.fromisoformat(settings["time_zero"])
        return cls(date=zero, seconds=settings.get("time_unit", 1.0), **settings.get("axis", {}))


TIME = Axis()


class OnAxis(dict[str, Any]):
    """Arrays by name that remember their axis. Its own name finds ``"time"`` too, and ``"date"`` gives its dates."""

    def __init__(self, values: Any, axis: Axis = TIME) -> None:
        super().__init__(values)
        # A result depends on the dates of its data, and not on the labels. Its identity reads the public attributes.
        self._axis, self.origin = axis, axis.date and Axis(date=axis.date, seconds=axis.seconds, certain=axis.certain)

    def __missing__(self, name: str) -> Any:
        if "time" in self and name == "date" and self._axis.is_dated:
            return self._axis.dates(self["time"])
        if "time" in self and name == self._axis.name:
            return self["time"]
        raise KeyError(name)


def on_axis(values: Mapping[str, Any], axis: Axis) -> dict[str, Any]:
    """A series or an experiment's conditions, tagged with their axis."""
    if axis == TIME:
        return dict(values)
    if "jax" in sys.modules:
        _register_with_jax()
    return OnAxis(values, axis)


def axis_of(data: object) -> Axis:
    """The axis of measured data, of conditions, or of a run's output."""
    if isinstance(data, OnAxis):
        return data._axis
    axis = TIME
    for note in map(str, data) if isinstance(data, Mapping) else ():
        if note.startswith(_SINCE):
            axis = replace(axis, date=datetime.fromisoformat(note.removeprefix(_SINCE)), unit="s")
        elif note.startswith(_LABELS):
            axis = replace(axis, **json.loads(note.removeprefix(_LABELS)))
    return axis


def axes_in(settings: Mapping[str, Any]) -> dict[str, Axis]:
    """Each experiment's axis, from a result's settings."""
    return {one["name"]: Axis.from_settings(one) for one in settings.get("experiments", ())}


def split_unit(name: str) -> tuple[str, str]:
    """``"speed"`` and ``"km/h"``, from ``speed [km/h]``, ``speed (km/h)`` or ``speed/km/h``."""
    match = re.fullmatch(r"(.+?)(?:\[([^\[]*)\]|\(([^(]*)\)|/(.*))", name[:200].strip())
    return (match[1].strip(), match[match.lastindex or 1].strip()) if match else (name, "")


def axis_named(header: str, unit: str = "") -> Axis:
    """The axis that a column's header names. A header that is only a column's number is taken for a time."""
    name, stated = split_unit(header)
    if re.fullmatch(r"\w{1,2}\([a-z]\w{2,}\)", header):  # a circuit's node, such as v(out), and no unit
        name, stated = header, ""
    if re.fullmatch(r"|column\d+|.*\(:,\d+\)", header):
        name, stated = "time", ""
    name = re.sub(r"^(?:\w+\.)+(?=[^\W\d])", "", name)  # a field of a MATLAB struct
    return Axis(name.casefold() if name.casefold() in ("time", "date") else name, unit or stated)


@cache
def _register_with_jax() -> None:
    """JAX takes a subclass of dict for a single value, unless it is told otherwise."""

    def flatten(series: OnAxis) -> tuple[list[Any], Any]:
        return [series[name] for name in sorted(series)], (tuple(sorted(series)), series._axis)

    def rebuild(layout: Any, values: Any) -> OnAxis:
        return OnAxis(zip(layout[0], values, strict=True), layout[1])

    sys.modules["jax"].tree_util.register_pytree_node(OnAxis, flatten, rebuild)
