"""Emulators on disk: one safetensors file, whose JSON metadata says where each array belongs."""

import dataclasses
import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from jax import Array

from jaxcal import surrogates
from jaxcal.data.axis import Axis
from jaxcal.data.files import PathName, replacing
from jaxcal.errors import JaxcalError, check_format
from jaxcal.workflow.emulator.scaling import InputScaling, OutputScaling

VERSION = 3
KEY = "jaxcal.emulator"
T = TypeVar("T")


def save(emulator: Any, path: PathName) -> None:
    """Write an emulator, replacing the file only once the new one is whole."""
    arrays: dict[str, np.ndarray] = {}
    modules: set[int] = set()

    def describe(value: Any) -> Any:
        if id(value) in modules:  # the user's own, which is code
            return {"module": type(value).__name__}
        if isinstance(value, np.ndarray | np.generic | Array):
            arrays[name := str(len(arrays))] = np.array(value, order="C")
            return {"array": name}
        if isinstance(value, dict):
            return {"dict": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, Axis):
            return {"axis": value.settings()}
        if isinstance(value, tuple):
            return [describe(item) for item in value]
        if hasattr(value, "predict") or dataclasses.is_dataclass(value):
            kind = type(value).__name__
            if getattr(surrogates, kind, None) is not type(value):
                raise JaxcalError(f"Only jaxcal's models and networks can be saved, not {kind}. Save its params.")
            if hasattr(value, "module"):
                modules.add(id(value.module))
            return {"model": kind, "settings": describe(_fields(value))}
        return value

    content = {"version": VERSION, "emulator": describe(_fields(emulator))}
    if len(modules) > 1:
        raise JaxcalError("An emulator with several modules cannot be saved. Join them in one, or save its params.")
    if modules:
        content["probe"] = describe(_probe(emulator))
    with replacing(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata={KEY: json.dumps(content)}))


def load(path: PathName, build: Callable[..., T], module: object = None) -> T:
    """Read the fields of an emulator, and hand them to ``build``."""
    if not Path(path).is_file():
        raise JaxcalError(f"There is no file {path}. Name the file that Emulator.save or jaxcal emulate wrote.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            content = json.loads(file.metadata()[KEY])
            check_format(path, content["version"], VERSION)
            _migrate(content["emulator"].get("dict", {}), content["version"])
            fields = _rebuild(content["emulator"], file, module)
            probe = _rebuild(content.get("probe"), file, module)
        scalings = InputScaling(*fields.pop("input_scaling")), OutputScaling(*fields.pop("output_scaling"))
        emulator = build(**fields, input_scaling=scalings[0], output_scaling=scalings[1])
    except JaxcalError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise JaxcalError(f"{path} is not a jaxcal emulator, or is damaged ({error}). Save it again.") from error
    if probe is not None:
        _check_module(emulator, probe)
    return emulator


def _migrate(fields: dict[str, Any], version: int) -> None:
    """Bring the description in a file up to date, in place. Format 1 has no axis, and format 2 only its dates."""
    if version < 3 and (origin := fields.pop("origin", None)):
        date, seconds, certain = origin["origin"]
        fields["axis"] = {"axis": Axis(date=datetime.fromisoformat(date), seconds=seconds, certain=certain).settings()}


def _probe(emulator: Any) -> np.ndarray:
    """A few predictions, in units of each channel's spread, which tell whether a module is the one that was saved."""
    predicted = emulator.predict({name: values[:4] for name, values in emulator.held_out_inputs.items()})
    return np.hstack([values / (emulator.spread[name] or 1.0) for name, values in predicted.items()])


def _check_module(emulator: Any, probe: np.ndarray) -> None:
    problem = "This is not the module that the emulator was trained with, as {}. Pass that one, with its settings."
    try:
        found = _probe(emulator)
    except Exception as error:
        raise JaxcalError(problem.format(f"the saved weights do not fit it ({error})")) from error
    if not np.allclose(found, probe, rtol=0, atol=1e-4):
        raise JaxcalError(problem.format("it predicts other values from the saved weights"))


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def _rebuild(node: Any, file: Any, module: object) -> Any:
    match node:
        case {"array": name}:
            return file.get_tensor(name)
        case {"axis": settings}:
            return Axis.from_settings(settings)
        case {"dict": items}:
            return {key: _rebuild(item, file, module) for key, item in items.items()}
        case {"module": kind} if module is None:
            raise JaxcalError(
                f"This emulator uses your module {kind}, and a saved file holds no code. Load it with "
                f"jaxcal.load_emulator(path, module={kind}(...))."
            )
        case {"module": _}:
            return module
        case {"model": kind, "settings": settings}:
            if not dataclasses.is_dataclass(getattr(surrogates, kind, None)):
                raise LookupError(f"unknown model {kind!r}")
            return getattr(surrogates, kind)(**_rebuild(settings, file, module))
        case list():
            return tuple(_rebuild(item, file, module) for item in node)
    return node
