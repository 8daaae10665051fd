"""Conversion between units, as loggers spell them."""

import re
from functools import cache
from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError

_SPELLINGS = {"kmh": "km/h", "KPH": "km/h", "MPH": "mph", "RPM": "rpm", "U/min": "rpm", "r/min": "rpm"}
_SPELLINGS |= {"kmph": "km/h", "1": "dimensionless", "-": "dimensionless"}  # pint's kmph is a thousand mph
_NAMES = ["ohm = Ohm = Ohms", "turn = rev", "bar = Bar", "volt = Volt = Volts", "second = Sec = Second = Seconds"]
_NAMES += ["degree_Rankine = degRk"]
# Names joined by products and quotients, with small powers. pint would also evaluate 9**9**9.
_PLAIN_UNIT = re.compile(r"(?:1(?=\s*/))?(?:[^\d^*]|\*(?!\*)|(?:\^|\*\*)\(?-?\d(?:\.\d)?\)?(?!\s*[\d^]|\s*\*\*))*")


def convert(values: np.ndarray, source: str, target: str, *, name: str) -> np.ndarray:
    """The values of the channel ``name``, taken from the unit ``source`` to ``target``."""
    if source == target:
        return values
    from pint import PintError

    old, new = _unit(source, name), _unit(target, name)
    # To pint an angle is a pure number, which makes 1 Hz equal to 1 rad/s and not to one turn a second.
    if "radian" in str(_registry().get_root_units(old)[1] / _registry().get_root_units(new)[1]):
        raise JaxcalError(
            f"Cannot convert {name!r} from {source!r} to {target!r}: only one of them holds an angle. "
            "Write turns as 'rpm' or 'turn/s'."
        )
    try:
        return _registry().convert(values, old, new)
    except PintError as error:
        hint = " Write 'g0' for the acceleration of gravity: 'g' is a gram." if "g" in (source, target) else ""
        raise JaxcalError(f"Cannot convert {name!r} from {source!r} to {target!r}. {error}.{hint}") from None


def differ(one: str, other: str) -> bool:
    """Whether these are known units of one quantity, and of different sizes."""
    try:
        return not np.allclose(convert(np.arange(2.0), one, other, name=""), np.arange(2.0), rtol=1e-3)
    except JaxcalError:
        return False


def _unit(text: str, name: str) -> Any:
    spelt = re.sub(r"(?<=[^\W\d_])(?<!\bg)(-?\d)\b", r"**\1", _SPELLINGS.get(text.strip(), text))  # m/s2, m s-1
    spelt = re.sub(r"\b([kMmcµ]?N)m(s?)\b", lambda unit: f"({unit[1]}*m{'*s' * len(unit[2])})", spelt)  # kNm, Nms
    refusal = f"The unit {text!r} of {name!r} is not known. Write it like 'km/h', 'm/s^2', 'degC' or 'N*m'."
    if len(spelt) > 100 or not _PLAIN_UNIT.fullmatch(re.sub(r"g_?0", "g", spelt)):
        raise JaxcalError(refusal)
    try:
        return _registry().parse_units(spelt)
    except Exception as error:  # pint's parser also raises token, syntax, type and assertion errors
        raise JaxcalError(refusal) from error


@cache
def _registry() -> Any:
    from pint import UnitRegistry

    registry: Any = UnitRegistry()
    for names in _NAMES:
        registry.define(f"@alias {names}")
    return registry
