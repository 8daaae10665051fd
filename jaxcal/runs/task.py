"""What travels to a worker, and what comes back."""

import functools
import sys
from importlib.machinery import PathFinder
from typing import NamedTuple

import cloudpickle
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.adapter import Adapter, execute
from jaxcal.runs.identity import is_library, state_parts
from jaxcal.runs.records import Failure, Job


class Outcome(NamedTuple):
    """How a job ended, and the parts of the simulator that it was seen to change."""

    output: dict[str, np.ndarray] | None
    failure: Failure | None
    seconds: float
    state: frozenset[str] = frozenset()


class Parcel(NamedTuple):
    """A simulator packed for another process, with the folders that its helper modules are imported from."""

    content: bytes
    folders: tuple[str, ...]


def attempt(simulator: Adapter | Parcel, job: Job, watch: bool) -> Outcome:
    """Run a job here. With ``watch``, also see which parts of the simulator the run changes."""
    adapter = unpack(simulator) if isinstance(simulator, Parcel) else simulator
    before = adapter.identity if watch else {}
    run = execute(adapter, job)
    state = state_parts(before, adapter.identity) if watch else ()
    return Outcome(run.output and dict(run.output), run.failure, run.seconds, frozenset(state))


def pack(simulator: Adapter) -> Parcel:
    """Pack a simulator. A module that was loaded from a file by its path travels whole."""
    function = getattr(simulator, "function", None)
    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", None) or "")
    whole = (
        module is not None
        and module.__name__ not in ("__main__", *cloudpickle.list_registry_pickle_by_value())
        and not module.__name__.startswith("jaxcal.")
        and not is_library(getattr(module, "__file__", None))
        and PathFinder.find_spec(module.__name__.partition(".")[0]) is None
    )
    if whole:
        cloudpickle.register_pickle_by_value(module)
    try:
        return Parcel(cloudpickle.dumps(simulator), tuple(folder for folder in sys.path if not is_library(folder)))
    except Exception as error:
        raise JaxcalError(
            f"The simulator cannot be sent to a worker process: {error}. Open files, locks and connections inside "
            "the function, or use one worker and no timeout."
        ) from error
    finally:
        if whole:
            cloudpickle.unregister_pickle_by_value(module)


@functools.lru_cache(maxsize=2)
def unpack(parcel: Parcel) -> Adapter:
    """The simulator in a parcel. A worker unpacks it once, so that it keeps what it has compiled or cached."""
    sys.path.extend(folder for folder in parcel.folders if folder not in sys.path)
    try:
        return cloudpickle.loads(parcel.content)
    except Exception as error:
        raise JaxcalError(
            f"A worker cannot load the simulator: {error}. Its modules must be importable there. For a local "
            "study, one worker and no timeout also works."
        ) from None
