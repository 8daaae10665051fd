"""What travels to a worker, and what comes back."""

import functools
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

import cloudpickle
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure, Job
from jaxcal.runs.simulators.base import Adapter, execute
from jaxcal.runs.store.identity import changed_parts, is_library, state_parts


class Outcome(NamedTuple):
    """How a job ended, and the parts of the simulator that it was seen to change."""

    output: Mapping[str, np.ndarray] | None
    failure: Failure | None
    seconds: float
    state: frozenset[str] = frozenset()


class Parcel(NamedTuple):
    """A simulator packed for another process.

    A worker imports the user's modules from ``folders``. That may fail, or give another ``identity`` than ours if a
    module's values were set, or its file was edited, after we imported it. The worker then takes the ``copy``.
    """

    content: bytes
    folders: tuple[str, ...]
    copy: bytes = b""
    identity: tuple[tuple[str, str], ...] = ()


def attempt(simulator: Adapter | Parcel, job: Job, watch: bool) -> Outcome:
    """Run a job here. With ``watch``, also see which parts of the simulator the run changes."""
    adapter = unpack(simulator) if isinstance(simulator, Parcel) else simulator
    before = adapter.identity if watch else {}
    run = execute(adapter, job)
    state = state_parts(before, adapter.identity) if watch else ()
    return Outcome(run.output, run.failure, run.seconds, frozenset(state))


def pack(simulator: Adapter) -> Parcel:
    """Pack a simulator for workers."""
    try:
        content = cloudpickle.dumps(simulator)
    except Exception as error:
        raise JaxcalError(
            f"The simulator cannot be sent to a worker process: {error}. Open files, locks and connections inside "
            "the function, or use one worker and no timeout."
        ) from error
    folders = tuple(folder for folder in sys.path if not is_library(folder))
    copy = _with_own_modules(simulator)
    if copy is None or copy == content:
        return Parcel(content, folders)
    return Parcel(content, folders, copy, tuple(simulator.identity.items()))


@functools.lru_cache(maxsize=2)
def unpack(parcel: Parcel) -> Adapter:
    """The simulator in a parcel. A worker unpacks it once, so that it keeps what it has compiled or cached."""
    sys.path.extend(folder for folder in parcel.folders if folder not in sys.path)
    if parcel.copy:
        with suppress(Exception):
            imported = cloudpickle.loads(parcel.content)
            if not changed_parts(dict(parcel.identity), imported.identity):
                return imported
    try:
        return cloudpickle.loads(parcel.copy or parcel.content)
    except Exception as error:
        raise JaxcalError(
            f"A worker cannot load the simulator: {error}. Its modules must be importable there. For a local "
            "study, one worker and no timeout also works."
        ) from None


def _with_own_modules(simulator: Adapter) -> bytes | None:
    """The simulator with the user's modules as they are in memory, unless they hold what cannot be sent."""
    skipped = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name not in skipped and name.partition(".")[0] != "jaxcal" and type(module) is ModuleType
        if module.__name__ == name and not is_library(vars(module).get("__file__"))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(simulator)
    except Exception:
        return None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
