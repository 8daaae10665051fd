"""Loading the Python function that a study file names."""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from jaxcal.errors import JaxcalError, suggest
from jaxcal.runs.store.identity import is_library


def load_function(address: str, folder: Path, *, portable: bool = False) -> Callable[..., Any]:
    """The function at ``"model.py:simulate"`` or ``"package.module:simulate"``.

    Args:
        address: The file or module, a colon, and the name in it.
        folder: Where a relative path starts.
        portable: Send the file's code to the workers, for those that cannot import it.
    """
    home, _, name = address.rpartition(":")
    if not home or not all(part.isidentifier() for part in name.split(".")):
        raise JaxcalError(f'{address!r} does not name a function. Write it like "model.py:simulate".')
    is_file = home.lower().endswith(".py")
    path = (folder / home).absolute()
    if is_file and not path.is_file():
        raise JaxcalError(f"There is no file {folder / home}. Paths are relative to the study file.")
    sys.path.insert(0, str(path.parent if is_file else folder.absolute()))  # as when Python runs the file
    try:
        module = _run_file(path, portable) if is_file else importlib.import_module(home)
    except (Exception, SystemExit) as error:
        raise JaxcalError(f"Loading {home} failed. Correct it and start again.\n{_user_traceback(error)}") from None
    try:
        return reduce(getattr, name.split("."), module)  # type: ignore[return-value]
    except AttributeError:
        defined = [key for key, value in vars(module).items() if callable(value) and not inspect.isclass(value)]
        raise JaxcalError(f"{home} has no function {name!r}. {suggest(name, defined) if defined else ''}") from None


def _run_file(path: Path, portable: bool) -> ModuleType:
    # Local workers import the module by its name, unless that name is not one or belongs to a library.
    loaded = sys.modules.get(path.stem)
    taken = path.stem in sys.stdlib_module_names or (loaded and is_library(getattr(loaded, "__file__", None)))
    name = path.stem if path.stem.isidentifier() and not taken else "simulator_file"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    if portable or name != path.stem:
        cloudpickle.register_pickle_by_value(module)
    return module


def _user_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__ and not is_library(frame.filename)]
    return "".join(report.format(chain=False)).strip()
