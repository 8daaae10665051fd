"""One worker process. It makes one run at a time, so that a crash or a kill costs exactly that run."""

import faulthandler
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import BrokenExecutor, wait
from contextlib import suppress
from pathlib import Path

import loky
import psutil

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure, Job
from jaxcal.runs.simulators.scratch import SCRATCH_VARIABLE, read_logs
from jaxcal.runs.workers.processes import is_running, kill_tree
from jaxcal.runs.workers.task import Outcome, PackedSimulator, attempt_once, unpack

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_LOOK_FOR_PARENT_SECONDS = 0.2
_packed: PackedSimulator  # in a worker: the simulator that it runs


def worker_environment(n_workers: int) -> dict[str, str]:
    """Variables that share the cores between workers, and give JAX there the precision that it has here."""
    share = max(1, loky.cpu_count() // n_workers)
    environment = {}
    for name in _THREAD_VARIABLES:
        given = os.environ.get(name, "")
        environment[name] = str(min(share, int(given)) if given.isdigit() else share)
    return environment | precision_environment()


def precision_environment() -> dict[str, str]:
    """The variable that gives JAX in another process the precision that it has here."""
    return {"JAX_ENABLE_X64": str(jax.config.jax_enable_x64)} if (jax := sys.modules.get("jax")) else {}


class Worker:
    """A process that starts on first use, and again after a crash or a timeout."""

    def __init__(self, packed: PackedSimulator, environment: dict[str, str]) -> None:
        self._packed, self._environment = packed, environment
        self._executor: loky.ProcessPoolExecutor | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, job: Job, timeout: float | None) -> Outcome:
        """Make one run. The clock starts once the simulator is loaded."""
        executor = self._executor if self._executor and is_running(self._pid) else self._start()
        start = time.perf_counter()
        try:
            future = executor.submit(_work, job, timeout)
            if wait([future], timeout).done:
                return future.result() or self.run(job, timeout)
            kind, message = "timeout", f"The run was stopped after {timeout:g} s."
        except BrokenExecutor:
            kind, message = "crash", "The simulator's process died: a native crash, or too little memory."
        return Outcome(None, Failure(kind, message, self.stop()), time.perf_counter() - start)

    def close(self) -> None:
        """Kill the process, in mid-run if need be, from any thread."""
        self._closed = True
        self.stop()

    def _start(self) -> loky.ProcessPoolExecutor:
        self.stop()
        with self._lock:
            if self._closed:
                raise RuntimeError("the worker is closed")
            self._scratch = Path(tempfile.mkdtemp(prefix="jaxcal-worker-"))
            environment = self._environment | {SCRATCH_VARIABLE: str(self._scratch)}
            self._executor = executor = loky.ProcessPoolExecutor(1, env=environment)
            self._pid = 0
            with suppress(BrokenExecutor):  # it is reported below
                self._pid = executor.submit(_detach, os.getpid()).result()
        try:
            executor.submit(_load, self._packed).result()
        except BrokenExecutor:
            raise JaxcalError(
                f"A worker process died while it loaded the simulator. Check that its module imports.\n{self.stop()}"
            ) from None
        return executor

    def stop(self) -> str:
        """Kill the process and all that it started, and return what they logged."""
        with self._lock:
            executor, self._executor = self._executor, None
            if executor is None:
                return ""
            if self._pid:
                _kill_all(self._pid)
            executor.shutdown()
            logs = read_logs(self._scratch)
            shutil.rmtree(self._scratch, ignore_errors=True)
            return logs


def _kill_all(pid: int) -> None:
    kill_tree(pid)
    if hasattr(os, "killpg"):  # the group also holds processes whose parent has gone
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _detach(parent: int) -> int:
    """In a worker: start a process group that can be killed whole, and watch the parent. Return the worker's id."""
    if hasattr(os, "setsid"):
        os.setsid()
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    return os.getpid()


def _load(packed: PackedSimulator) -> None:
    global _packed
    _packed = packed
    unpack(packed)[0].warm_up()


def _die_with(parent: int) -> None:
    """In a worker: once the parent has gone, kill all that this process started, and then itself."""
    while is_running(parent):
        time.sleep(_LOOK_FOR_PARENT_SECONDS)
    for child in psutil.Process().children():
        kill_tree(child.pid)
    shutil.rmtree(os.environ[SCRATCH_VARIABLE], ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _work(job: Job, timeout: float | None) -> Outcome | None:
    """In a worker: make a run, and log the Python traceback if it crashes or nears its timeout."""
    with Path(os.environ[SCRATCH_VARIABLE], "jaxcal-traceback.log").open("w") as log:
        faulthandler.enable(log, all_threads=False)
        if timeout:
            faulthandler.dump_traceback_later(0.9 * timeout, file=log)
        try:
            return attempt_once(_packed, job)
        finally:
            faulthandler.cancel_dump_traceback_later()
            faulthandler.disable()
            sys.stdout.flush()  # the worker ends by a kill
