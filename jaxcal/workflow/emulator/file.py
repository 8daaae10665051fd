"""Emulators on disk: one safetensors file, whose JSON metadata says where each array belongs."""

import dataclasses
import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy

from jaxcal import surrogates
from jaxcal.data.files import replacing
from jaxcal.errors import JaxcalError, check_format
from jaxcal.workflow.emulator.scaling import InputScaling, OutputScaling

VERSION = 1
KEY = "jaxcal.emulator"
T = TypeVar("T")


def save(emulator: object, path: str | PathLike[str]) -> None:
    """Write an emulator, replacing the file only once the new one is whole."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any) -> Any:
        if hasattr(value, "shape"):
            arrays[name := str(len(arrays))] = np.array(value, order="C")
            return {"array": name}
        if isinstance(value, dict):
            return {"dict": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, tuple):
            return [describe(item) for item in value]
        if hasattr(value, "predict") or dataclasses.is_dataclass(value):
            kind = type(value).__name__
            if getattr(surrogates, kind, None) is not type(value):
                raise JaxcalError(f"Only jaxcal's own models can be saved, and {kind} is not one. Save its params.")
            return {"model": kind, "settings": describe(_fields(value))}
        return value

    content = json.dumps({"version": VERSION, "emulator": describe(_fields(emulator))})
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata={KEY: content}))


def load(path: str | PathLike[str], build: Callable[..., T]) -> T:
    """Read the fields of an emulator, and hand them to ``build``."""
    if not Path(path).is_file():
        raise JaxcalError(f"There is no file {path}. Name the file that Emulator.save or jaxcal emulate wrote.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            content = json.loads(file.metadata()[KEY])
            check_format(path, content["version"], VERSION)
            fields = _rebuild(content["emulator"], file)
        scalings = InputScaling(*fields.pop("input_scaling")), OutputScaling(*fields.pop("output_scaling"))
        return build(**fields, input_scaling=scalings[0], output_scaling=scalings[1])
    except JaxcalError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise JaxcalError(f"{path} is not a jaxcal emulator, or is damaged ({error}). Save it again.") from error


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _rebuild(node: Any, file: Any) -> Any:
    match node:
        case {"array": name}:
            return file.get_tensor(name)
        case {"dict": items}:
            return {key: _rebuild(item, file) for key, item in items.items()}
        case {"model": kind, "settings": settings}:
            if kind not in surrogates.__all__ or not dataclasses.is_dataclass(getattr(surrogates, kind)):
                raise LookupError(f"unknown model {kind!r}")
            return getattr(surrogates, kind)(**_rebuild(settings, file))
        case list():
            return tuple(_rebuild(item, file) for item in node)
    return node
