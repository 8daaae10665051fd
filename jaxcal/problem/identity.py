"""What a result depends on, in a form that is the same in every process, on every computer and in later releases.

It is read from all that the user stated, field by field. A field at its default is left out, so a field that a later
release adds enters the identity only of the studies that use it.
"""

import datetime
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from jaxcal.runs.store.identity import digest

Identity = dict[str, list[Any]]
"""For each part of a study, the digest of its words and single numbers, and then a sketch of each array. It is JSON."""

_ROUNDING = 1e-12  # a log that a spreadsheet has saved again keeps 15 digits


def identity_of(parts: Mapping[str, Any]) -> Identity:
    """The identity of some parts, by the names that a message would give them."""
    found = {}
    for name, part in parts.items():
        pieces = list(pieces_of(part))
        sketches = (number for one in pieces if isinstance(one, np.ndarray) for number in _sketch(one))
        found[name] = [digest(ascii([one for one in pieces if isinstance(one, str)])), *sketches]
    return found


def changes(before: Identity, after: Identity) -> list[str]:
    """The parts that were added, removed or changed by more than rounding."""

    def same(one: list[Any], other: list[Any]) -> bool:
        return one[:1] == other[:1] and np.allclose(one[1:], other[1:], rtol=0, atol=_ROUNDING)

    return [name for name in before | after if not same(before.get(name, []), after.get(name, []))]


def is_stated(value: Any) -> bool:
    return value is not None and not (isinstance(value, Mapping | list | tuple) and not value)


def pieces_of(value: Any) -> Iterator[str | np.ndarray]:
    """A statement as a sequence of words and of arrays of finite numbers. The user's own code gives only its kind."""
    if isinstance(value, str | bool | datetime.date | datetime.time | None):
        yield f"'{value}'" if isinstance(value, str) else str(value)
    elif isinstance(value, Real):
        yield f"{float(value):.15g}"
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield f"{value.shape} {digest(np.isfinite(value).tobytes())}"
        yield value[np.isfinite(value)].astype(float)
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from pieces_of(item)
    elif list(fields := _fields(value)) == [".prior"]:  # Parameter((0, 1)) says no more than (0, 1)
        yield from pieces_of(value.prior)
    elif fields:
        yield f"{len(fields)} fields"
        for name in sorted(fields, key=str):
            yield str(name)
            yield from pieces_of(fields[name])
    else:
        yield type(value).__name__


def _fields(value: Any) -> dict[Any, Any]:
    if hasattr(value, "dist") and hasattr(value, "kwds"):  # a distribution of SciPy
        return {value.dist.name: [value.args, value.kwds]}
    if isinstance(getattr(value, "cov", None), np.ndarray):  # its multivariate normal
        sds = np.sqrt(value.cov.diagonal())
        return {"mean": value.mean.tolist(), "sds": sds, "correlations": value.cov / np.outer(sds, sds)}
    fields = dict(value) if isinstance(value, Mapping) else {}
    if type(value).__module__.startswith("jaxcal."):
        for name, item in getattr(value, "__dict__", {}).items():
            default = getattr(type(value), name, None)
            is_default = isinstance(item, str | Real) and item == default
            fields |= {f".{name}": item} if is_stated(item) and not is_default and not name.startswith("_") else {}
    return fields


def _sketch(values: np.ndarray) -> list[float]:
    """A few numbers that move with every value, but hardly with its last digits. A digest would jump with those."""
    if not values.any():
        return [0.0] * 3
    scale = np.quantile(np.abs(values[values != 0]), 0.25, method="lower")  # an error code must not set it
    weights = np.random.PCG64(0).random_raw((2, len(values))) / 2**63 - 1  # NumPy promises to keep this stream
    return [float(np.log(scale)), *(weights @ np.arcsinh(values / scale) / np.sqrt(len(values))).tolist()]
