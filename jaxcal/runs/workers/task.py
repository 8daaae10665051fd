"""What travels to a worker, and what comes back."""

import functools
import io
import marshal
import sys
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from types import CodeType, ModuleType
from typing import ClassVar, NamedTuple

import cloudpickle
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure, Job
from jaxcal.runs.simulators.base import Adapter, execute
from jaxcal.runs.store.identity import file_digest, is_library


class Outcome(NamedTuple):
    """How a job ended."""

    output: Mapping[str, np.ndarray] | None
    failure: Failure | None
    seconds: float


class Parcel(NamedTuple):
    """A simulator packed for another process.

    Attributes:
        by_value: With the user's modules as they are in memory, or None if those hold what cannot be sent.
        by_name: With only their names, for a worker that has to import them.
        folders: Where it finds them.
        sources: Their files, each with its digest.
    """

    by_value: bytes | None
    by_name: bytes
    folders: tuple[str, ...]
    sources: tuple[tuple[str, str | None], ...]


def attempt(simulator: Adapter | Parcel, job: Job) -> Outcome:
    """Run a job here."""
    run = execute(unpack(simulator) if isinstance(simulator, Parcel) else simulator, job)
    return Outcome(run.output, run.failure, run.seconds)


def pack(simulator: Adapter) -> Parcel:
    """Pack a simulator for workers."""
    try:
        by_name = _dumps(simulator)
    except Exception as error:
        raise JaxcalError(
            f"The simulator cannot be sent to a worker process: {error}. Open files, locks and connections inside "
            "the function, or use one worker and no timeout."
        ) from error
    modules = _own_modules()
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        by_value = _dumps(simulator)
    except Exception:
        by_value = None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    sources = tuple((str(module.__file__), file_digest(str(module.__file__))) for module in modules)
    return Parcel(by_value, by_name, tuple(folder for folder in sys.path if not is_library(folder)), sources)


@functools.lru_cache(maxsize=2)
def unpack(parcel: Parcel) -> Adapter:
    """The simulator in a parcel. A worker unpacks it once, so that it keeps what it has compiled or cached."""
    sys.path.extend(folder for folder in parcel.folders if folder not in sys.path)
    try:
        simulator = _load(parcel)
    except Exception as error:
        raise JaxcalError(
            f"A worker cannot load the simulator: {error}. Its modules must be importable there. For a local "
            "study, one worker and no timeout also works."
        ) from None
    imported = {module.__file__ for module in _own_modules()}
    if edited := [file for file, content in parcel.sources if file in imported and file_digest(file) != content]:
        raise JaxcalError(f"{edited[0]} was edited while the study ran. Undo the edit, or start a new study.")
    return simulator


class _Pickler(cloudpickle.Pickler):
    """A pickler that keeps the file names of code, without which a traceback shows no source."""

    dispatch_table: ClassVar = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}, cloudpickle.Pickler.dispatch_table
    )


def _dumps(simulator: Adapter) -> bytes:
    _Pickler(file := io.BytesIO()).dump(simulator)
    return file.getvalue()


def _load(parcel: Parcel) -> Adapter:
    if parcel.by_value:
        with suppress(Exception):  # some objects can be pickled, but not be rebuilt without their module
            return cloudpickle.loads(parcel.by_value)
    return cloudpickle.loads(parcel.by_name)


def _own_modules() -> list[ModuleType]:
    skipped = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return [
        module
        for name, module in list(sys.modules.items())
        if name not in skipped and name.partition(".")[0] != "jaxcal" and type(module) is ModuleType
        if module.__name__ == name and not is_library(file := vars(module).get("__file__"))
        if str(file).endswith(".py")
    ]
