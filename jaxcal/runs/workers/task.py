"""What is sent to a worker process, and what comes back."""

import functools
import io
import marshal
import os
import random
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
from jaxcal.runs.workers.generators import SharedStreams, all_generators
from jaxcal.runs.workers.processes import share_gpu


class Outcome(NamedTuple):
    """How a job ended."""

    output: Mapping[str, np.ndarray] | None
    failure: Failure | None
    seconds: float


class PackedSimulator(NamedTuple):
    """A simulator packed for another process.

    Attributes:
        by_value: With the user's modules as they are in memory, or None if those hold what cannot be sent.
        by_name: With only their names, for a worker that has to import them.
        folders: Where it finds them.
        sources: Their files, each with its digest.
        sender: The id of the process that packed it.
    """

    by_value: bytes | None
    by_name: bytes
    folders: tuple[str, ...]
    sources: tuple[tuple[str, str | None], ...]
    sender: int


def attempt(simulator: Adapter | PackedSimulator, job: Job) -> Outcome:
    """Run a job in this process."""
    if isinstance(simulator, PackedSimulator):
        return attempt_once(simulator, job) or attempt(simulator, job)
    run = execute(simulator, job)
    return Outcome(run.output, run.failure, run.seconds)


def attempt_once(packed: PackedSimulator, job: Job) -> Outcome | None:
    """Run a job, or return None if it drew from a stream that other workers share. That is reseeded for a retry."""
    simulator, generators = unpack(packed)
    outcome = attempt(simulator, job)
    return None if generators.reseed_used() else outcome


def pack(simulator: Adapter) -> PackedSimulator:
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
    folders = tuple(folder for folder in sys.path if not is_library(folder))
    return PackedSimulator(by_value, by_name, folders, sources, os.getpid())


@functools.lru_cache(maxsize=2)
def unpack(packed: PackedSimulator) -> tuple[Adapter, SharedStreams]:
    """The simulator, and the generators that came with it. A worker unpacks once, so that caches are kept."""
    if is_worker := os.getpid() != packed.sender:  # an executor may use the user's own process
        share_gpu()
    before = all_generators()
    sys.path.extend(folder for folder in packed.folders if folder not in sys.path)
    try:
        simulator = _load(packed)
    except Exception as error:
        raise JaxcalError(
            f"A worker cannot load the simulator: {error}. Its modules must be importable there. For a local "
            "study, one worker and no timeout also works."
        ) from None
    imported = {module.__file__ for module in _own_modules()}
    if edited := [file for file, content in packed.sources if file in imported and file_digest(file) != content]:
        raise JaxcalError(f"{edited[0]} was edited while the study ran. Undo the edit, or start a new study.")
    if is_worker:  # a fork, or a seed that a module sets on import, gives every worker the same global streams
        np.random.seed()  # noqa: NPY002
        random.seed()
    return simulator, SharedStreams(all_generators() - before)


class _Pickler(cloudpickle.Pickler):
    """A pickler that keeps the file names of code, without which a traceback shows no source."""

    dispatch_table: ClassVar = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}, cloudpickle.Pickler.dispatch_table
    )


def _dumps(simulator: Adapter) -> bytes:
    _Pickler(file := io.BytesIO()).dump(simulator)
    return file.getvalue()


def _load(packed: PackedSimulator) -> Adapter:
    if packed.by_value:
        with suppress(Exception):  # some objects can be pickled, but not be rebuilt without their module
            return cloudpickle.loads(packed.by_value)
    return cloudpickle.loads(packed.by_name)


def _own_modules() -> list[ModuleType]:
    skipped = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return [
        module
        for name, module in list(sys.modules.items())
        if name not in skipped and name.partition(".")[0] != "jaxcal" and type(module) is ModuleType
        if module.__name__ == name and not is_library(file := vars(module).get("__file__"))
        if str(file).endswith(".py")
    ]
