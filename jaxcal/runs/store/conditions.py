"""An experiment's conditions as JSON that can be compared: numbers and text as they are, and digests for the rest."""

import datetime
import json
import numbers
import re
from collections.abc import Mapping
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from jaxcal.runs.store.identity import digest, file_digest

OBJECT = "object"
"""The start of the digest of anything but plain data, such as a function, a table or a file."""

_MAX_ITEMS, _MAX_KEYS, _MAX_DEPTH = 40, 400, 8


def describe_conditions(conditions: Mapping[str, Any]) -> dict[str, Any]:
    """The conditions as JSON that is equal exactly if they are."""
    return {str(name): _describe(value) for name, value in conditions.items()}


def _describe(value: Any) -> Any:
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, numbers.Real) and float(value) == float(value):
        return float(value)
    try:
        return digest(json.dumps(_plain_parts(value, "simulator")))
    except (TypeError, ValueError, RuntimeError):  # also an array that will not leave its device
        return OBJECT + digest(repr(_content(value, _MAX_DEPTH, {})))


def _plain_parts(value: Any, name: str) -> dict[str, str]:
    """Plain data, flattened to texts by path. Stores hold digests of these texts, so they must never change."""
    if value is None or isinstance(value, bool | np.bool_ | Enum):
        return {name: str(value)}
    if isinstance(value, numbers.Number | range | datetime.date | datetime.timedelta):
        return {name: str(value).removesuffix(".0")}
    if isinstance(value, bytes) or (isinstance(value, str) and not (PurePath(value).root or file_digest(value))):
        return {name: digest(value)}
    if hasattr(type(value), "__array__") and not hasattr(value, "index"):
        if (array := np.asarray(value)).dtype.hasobject:
            raise TypeError
        return {name: digest(f"{array.shape}{digest(array.tobytes())}[]")}
    if isinstance(value, list | tuple) and len(value) > _MAX_ITEMS and all(type(x) in (float, int) for x in value):
        return {name: "a sequence", f"{name}[]": digest(repr(list(value)))}
    if isinstance(value, list | tuple) and len(value) <= _MAX_ITEMS:
        parts, keys = {name: "a sequence", f"{name}[]": f"{len(value)} items"}, list(range(len(value)))
    elif isinstance(value, Mapping) and len(value) <= _MAX_KEYS and all(isinstance(key, str | int) for key in value):
        parts, keys = {name: "a mapping", name + "{}": digest(repr(sorted(map(repr, value))))}, sorted(value, key=repr)
    else:
        raise TypeError
    for key in keys:
        parts |= _plain_parts(value[key], f"{name}[{key!r}]")
    return parts


def _content(value: Any, depth: int, seen: dict[int, object]) -> Any:
    """An object's content as nested lists, without the addresses that differ from one process to the next."""
    held: Any
    match value:
        case str() | PurePath():
            return file_digest(value) or str(value)
        case type() | ModuleType():
            return value.__name__
        case np.ndarray() if not value.dtype.hasobject:
            return value.shape, digest(value.tobytes())
        case np.ndarray():
            held = value.ravel().tolist()
        case list() | tuple():
            held = value
        case set() | frozenset():
            held = sorted(value, key=repr)
        case Mapping():
            held = [item for key in sorted(value, key=repr) for item in (key, value[key])]
        case _ if id(value) in seen:
            return "as before"
        case FunctionType():
            held = value.__code__, value.__defaults__, *(value.__closure__ or ())
        case CodeType():
            held = value.co_code, value.co_names, value.co_consts
        case CellType() if value != CellType():
            held = [value.cell_contents]
        case MethodType():
            held = value.__func__, value.__self__
        case partial():
            held = value.func, value.args, value.keywords
        case _ if hasattr(value, "axes") and hasattr(value, "to_numpy"):
            held = [part.to_numpy() for part in (value, *value.axes)]
        case _ if hasattr(value, "dtype") and hasattr(value, "__array__") and isinstance(value.dtype, np.dtype):
            held = [np.asarray(value)]
        case _ if state := _state(value):
            held = type(value), state
        case _:
            return re.sub(r" at 0x\w+", "", repr(value))
    seen[id(value)] = value
    return [_content(item, depth - 1, seen) for item in held] if depth else None


def _state(value: object) -> object:
    try:
        return value.__getstate__()
    except Exception:  # an object of a compiled library may refuse in any way
        return None
