"""The identity of a Python simulator: its code, and the values, helpers and files that the code reaches."""

import builtins
import ctypes
import datetime
import functools
import importlib.util
import numbers
import os
import sys
import tempfile
from argparse import Namespace
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from jaxcal.runs.store.bytecode import read_code
from jaxcal.runs.store.identity import digest, file_digest, files_digest, is_library

_MAX_NAMED_ITEMS = 40
_MAX_DEPTH = 40
_MAX_LIBRARY_DEPTH = 3
_CLASS_BOOKKEEPING = {"_abc_impl", "_field_defaults"}


def fingerprint(value: object, name: str = "simulator") -> dict[str, str]:
    """The parts of a function, or of any other value, that its results can depend on."""
    walk = _Walk(home=str(getattr(value, "__module__", None) or type(value).__module__).partition(".")[0])
    walk.visit(value, name)
    switches = tuple(part for part, key in walk.keys.items() if key in walk.switches - walk.used)
    inside = tuple(part + mark for part in switches for mark in (".", "[", "{", " "))
    return {part: text for part, text in walk.parts.items() if part not in switches and not part.startswith(inside)}


class _Walk:
    def __init__(self, home: str) -> None:
        # An installed simulator's own package counts as the user's code.
        self.home = None if home in sys.stdlib_module_names or home.startswith(("jax", "numba", "numpy")) else home
        self.parts: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        self.used: set[str] = set()
        self.switches: set[str] = set()
        self.seen: dict[int, tuple[object, str]] = {}
        self.depth = 0
        self.library_depth = 0

    def visit(self, value: Any, name: str, key: str = "") -> None:
        self.keys[name] = key
        self.parts[name] = "an object"  # unless more can be said
        if value is None or isinstance(value, bool | np.bool_ | Enum):
            self.parts[name] = str(value)
        elif isinstance(value, numbers.Number | range | slice | datetime.date | datetime.timedelta):
            self.parts[name] = str(value).removesuffix(".0")
        elif isinstance(value, str | PurePath):
            self.text(value, name)
        elif isinstance(value, bytes | bytearray):
            self.parts[name] = digest(bytes(value))
        elif id(value) in self.seen and not isinstance(value, tuple | frozenset):
            self.parts[name] = f"the same as {self.seen[id(value)][1]}"
        elif self.depth < _MAX_DEPTH:
            self.seen[id(value)] = value, name
            self.depth += 1
            self.compound(value, name)
            self.depth -= 1

    def compound(self, value: Any, name: str) -> None:
        if isinstance(value, FunctionType):
            self.function(value, name)
        elif isinstance(value, MethodType):
            self.parts[name] = "a method"
            self.members({"function": value.__func__, "self": value.__self__}, name)
        elif isinstance(value, functools.partial):
            self.parts[name] = "a partial function"
            self.members({"function": value.func, "args": value.args, "keywords": value.keywords}, name)
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            self.members({slot: getattr(value, slot, None) for slot in ("__func__", "fget", "func")}, name)
        elif isinstance(value, ModuleType):
            self.parts[name] = "a module" if self.is_users(value) else value.__name__
        elif isinstance(value, type):
            self.type(value, name)
        elif isinstance(value, ctypes.CDLL):
            self.visit(value._name, name)
        elif isinstance(value, Mapping) and value is not os.environ:
            self.mapping(value, name)
        elif isinstance(value, list | tuple | deque):
            self.sequence(list(value), name)
        elif isinstance(value, set | frozenset):
            self.parts[name + "[]"] = digest(repr(sorted(self.folded([item]) for item in value)))
        elif hasattr(type(value), "__array__"):
            self.array(value, name)
        else:
            self.instance(value, name)

    def text(self, value: str | PurePath, name: str) -> None:
        # A path stands for what it holds, so that the folder can move.
        self.parts[name] = "a path"
        if content := file_digest(value):
            self.parts[f"{name} (a file)"] = content
        if isinstance(value, str) and not _is_full_path(value):
            self.parts[name] = digest(value)
        elif _is_data_folder(Path(value)):
            self.parts[f"{name} (a folder)"] = digest(Path(value).name)

    def array(self, value: Any, name: str) -> None:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):  # random keys, and tensors on a device
            self.parts[name] = digest(repr(value))
            return
        content = self.folded(array.ravel().tolist()) if array.dtype.hasobject else digest(array.tobytes())
        self.parts[name] = digest(f"{array.shape}{content}{list(getattr(value, 'columns', ()))}")

    def sequence(self, items: list[Any], name: str) -> None:
        self.parts[name] = "a sequence"
        self.parts[name + "[]"] = f"{len(items)} items" if len(items) <= _MAX_NAMED_ITEMS else self.folded(items)
        for index, item in enumerate(items if len(items) <= _MAX_NAMED_ITEMS else ()):
            self.visit(item, f"{name}[{index}]")

    def mapping(self, value: Mapping[Any, Any], name: str) -> None:
        self.parts[name] = "a mapping"
        if len(value) > 10 * _MAX_NAMED_ITEMS or not all(isinstance(key, str | int) for key in value):
            self.parts[name + "{}"] = self.folded([*value.keys(), *value.values()])
            return
        self.parts[name + "{}"] = digest(repr(sorted(map(repr, value))))
        for key in sorted(value, key=repr):
            self.visit(value[key], f"{name}[{key!r}]", str(key))

    def folded(self, items: list[Any]) -> str:
        """One digest for many items."""
        if all(type(item) in (float, int) for item in items):
            return digest(repr(items))
        parts, keys, self.parts, self.keys = self.parts, self.keys, {}, {}
        for index, item in enumerate(items):
            self.visit(item, str(index))
        text = repr(self.parts)
        self.parts, self.keys = parts, keys
        return digest(text)

    def members(self, members: Mapping[str, Any], name: str) -> None:
        for key in sorted(members):
            self.visit(members[key], f"{name}.{key}", key)

    def function(self, function: FunctionType, name: str) -> None:
        self.parts[name] = "a function"
        reached = {}
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                reached[variable] = cell.cell_contents
        if is_library(function.__code__.co_filename) and not self.is_home(function.__module__):
            self.parts[f"{name} (code)"] = function.__qualname__
            wrapped = reached | {"wrapped": getattr(function, "__wrapped__", None)}
            self.members({key: value for key, value in wrapped.items() if isinstance(value, FunctionType)}, name)
            return
        reading = read_code(function.__code__)
        used, switches = reading.reads(vars(builtins) | function.__globals__ | reached)
        self.used |= used
        self.switches |= switches
        self.parts[f"{name} (code)"] = digest(reading.text)
        reached |= {key: function.__globals__[key] for key in reading.global_names if key in function.__globals__}
        arguments = function.__code__.co_varnames[: function.__code__.co_argcount]
        defaults = dict(zip(reversed(arguments), reversed(function.__defaults__ or ()), strict=False))
        reached |= defaults | (function.__kwdefaults__ or {})
        self.members({key: value for key, value in vars(function).items() if not key.startswith("__")}, name)
        self.members(reached, name)
        for key in sorted(reached):
            self.module_members(reached[key], used, f"{name}.{key}")
        for module in sorted(reading.imports):
            self.imported(module, f"{name} (imports {module})")
        for text in sorted(reading.strings):
            if content := file_digest(text):
                self.parts[f"{name} (file {Path(text).name})"] = content

    def module_members(self, module: object, words: set[str], name: str) -> None:
        if not isinstance(module, ModuleType) or not self.is_users(module):
            return
        members = {key: value for key, value in vars(module).items() if key in words}
        self.members(members, name)
        if not str(module.__file__).endswith(".py"):
            self.visit(module.__file__, f"{name}.__file__")
        for key, member in members.items():
            self.module_members(member, words - {key}, f"{name}.{key}")

    def imported(self, module: str, name: str) -> None:
        """A module that the function imports as it runs. It may not be loaded yet, so its files stand for it."""
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(module.partition(".")[0])
            if spec and spec.has_location and not is_library(spec.origin):
                folders = spec.submodule_search_locations or ()
                files = sorted(file for folder in folders for file in Path(folder).rglob("*.py")) or [
                    Path(str(spec.origin))
                ]
                self.parts[name] = files_digest(files)

    def type(self, kind: type, name: str) -> None:
        self.parts[name] = kind.__name__
        for base in reversed(kind.__mro__):
            if self.is_users_type(base):
                members = {key: value for key, value in vars(base).items() if key not in _CLASS_BOOKKEEPING}
                special = {key for key, value in members.items() if not isinstance(value, FunctionType)}
                self.members({k: v for k, v in members.items() if not (k.startswith("__") and k in special)}, name)

    def instance(self, value: Any, name: str) -> None:
        kind = type(value)
        self.visit(kind, f"{name} (class)")
        state = dict(getattr(value, "__dict__", {}))
        slots = (slot for base in kind.__mro__ for slot in vars(base).get("__slots__", ()))
        state |= {slot: getattr(value, slot, None) for slot in slots if not slot.startswith("__")}
        if self.is_users_type(kind) or isinstance(value, SimpleNamespace | Namespace):
            self.parts[name + "{}"] = digest(repr(sorted(state)))
            self.members(state, name)
        elif callable(value) and (wrapped := state.get("__wrapped__") or state.get("pyfunc")):
            self.visit(wrapped, f"{name}.wrapped")
        elif callable(value) and isinstance(label := getattr(value, "__name__", None), str):
            self.parts[name] = label
        elif callable(value) and kind.__module__.partition(".")[0] in sys.stdlib_module_names:
            self.members({key: item for key, item in state.items() if isinstance(item, FunctionType)}, name)
        elif (
            kind.__module__.partition(".")[0] not in sys.stdlib_module_names and self.library_depth < _MAX_LIBRARY_DEPTH
        ):
            # Interpolators and fitted models hold their numbers near the top. Clocks and handles lie deeper.
            self.library_depth += 1
            self.members({key: item for key, item in state.items() if not isinstance(item, str | ModuleType)}, name)
            self.library_depth -= 1

    def is_home(self, module: str | None) -> bool:
        return str(module).partition(".")[0] == self.home

    def is_users(self, module: ModuleType) -> bool:
        return hasattr(module, "__file__") and (self.is_home(module.__name__) or not is_library(module.__file__))

    def is_users_type(self, kind: Any) -> bool:
        module = sys.modules.get(kind.__module__)
        return kind.__module__ == "__main__" or module is None or self.is_users(module)


def _is_full_path(text: str) -> bool:
    """Whether text is a place on this computer, and not a name such as "/vehicle/speed"."""
    return Path(text).is_absolute() and os.path.isdir(Path(*Path(text).parts[:2]))  # noqa: PTH112


def _is_data_folder(path: Path) -> bool:
    """Whether a folder's name matters. That of a temporary folder, or of the project's own, does not."""
    try:
        temporary = path.parent == Path(tempfile.gettempdir())
        return path.is_dir() and not (temporary or Path.cwd().is_relative_to(path) or any(path.glob("*.py")))
    except OSError:
        return False
