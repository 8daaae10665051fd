"""Who runs the jobs: this process, local worker processes, or an executor such as Dask's."""

import math
import multiprocessing
import numbers
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from multiprocessing.util import Finalize
from typing import Any

import loky

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Job, Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.workers.cluster import DaskExecutor, failure_of, is_dask, open_cluster
from jaxcal.runs.workers.task import Outcome, attempt, pack
from jaxcal.runs.workers.worker import Worker, precision_environment, worker_environment

Workers = int | Executor | str | Mapping[str, Any]
"""A number of local processes, an executor, a Dask client or scheduler address, or a dask-jobqueue table."""

MAX_LOCAL_WORKERS = 1024
POLL_SECONDS = 1.0  # between two counts of a cluster's workers
_LOOK_AHEAD = 128  # jobs
_KEEP_CHILD_SECONDS = 20.0
_child = threading.local()


class Pool:
    """Runs one job at a time in the calling process."""

    def __init__(self, simulator: Adapter) -> None:
        self._simulator = simulator
        simulator.warm_up()

    @property
    def size(self) -> int:
        """How many jobs can run at once."""
        return 1

    def submit(self, job: Job, following: Iterable[Job] = ()) -> Future[Outcome]:
        """Start a job. ``following`` are those queued behind it, which a JAX simulator may run in the same batch."""
        future: Future[Outcome] = Future()
        self._simulator.look_ahead([job, *islice(following, _LOOK_AHEAD)])
        future.set_result(attempt(self._simulator, job))
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome:
        """The outcome of a finished future. It raises if the workers failed, and not the run."""
        return future.result()

    def run_all(self, jobs: Sequence[Job]) -> list[Run]:
        """Run these jobs side by side, outside the study loop, and wait for them."""
        futures = [self.submit(job) for job in jobs]
        for future in futures:
            while not future.done() and not wait([future], POLL_SECONDS).done:
                _ = self.size  # a cluster replaces its ended batch jobs when it counts its workers
        return [Run(job, *self.outcome(future)) for job, future in zip(jobs, futures, strict=True)]

    def close(self) -> None:
        """Abandon the jobs that are still running."""


class _LocalPool(Pool):
    """Worker processes on this computer, each driven by a thread."""

    def __init__(self, simulator: Adapter, n_workers: int, timeout: float | None) -> None:
        packed, environment = pack(simulator), worker_environment(n_workers)
        self._timeout = timeout
        self._workers = [Worker(packed, environment) for _ in range(n_workers)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # last in: the one that is already warm
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(n_workers, thread_name_prefix="jaxcal-worker")

    @property
    def size(self) -> int:
        return len(self._workers)

    def submit(self, job: Job, following: Iterable[Job] = ()) -> Future[Outcome]:
        return self._threads.submit(self._run, job)

    def _run(self, job: Job) -> Outcome:
        worker = self._idle.get()
        try:
            return worker.run(job, self._timeout)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._threads.shutdown(cancel_futures=True)


class _ExecutorPool(Pool):
    """The user's executor, or a Dask cluster's. Runs that may have to be killed go to a child process there."""

    def __init__(self, simulator: Adapter, executor: Executor, size: Callable[[], int], timeout: float | None) -> None:
        self._executor, self._size, self._timeout = executor, size, timeout
        # A Dask worker must keep answering its scheduler, which it cannot while a simulator holds the GIL.
        self._uses_child = timeout is not None or simulator.needs_own_process or isinstance(executor, DaskExecutor)
        shares_memory = isinstance(executor, ThreadPoolExecutor) and not self._uses_child
        self._payload = simulator if shares_memory else pack(simulator)
        if shares_memory:
            simulator.warm_up()
        self._running: set[Future[Outcome]] = set()

    @property
    def size(self) -> int:
        with _explained():
            return max(1, self._size())

    def submit(self, job: Job, following: Iterable[Job] = ()) -> Future[Outcome]:
        with _explained():
            if self._uses_child:
                future = self._executor.submit(
                    _attempt_in_child, self._payload, precision_environment(), job, self._timeout
                )
            else:
                future = self._executor.submit(attempt, self._payload, job)
        self._running.add(future)
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome:
        self._running.discard(future)
        with _explained():
            if failure := failure_of(future.exception()):
                return Outcome(None, failure, 0.0)
            return future.result()

    def close(self) -> None:
        for future in list(self._running):
            future.cancel()


@contextmanager
def open_pool(simulator: Adapter, workers: Workers | Pool, timeout: float | None) -> Iterator[Pool]:
    """The pool for a user's ``workers`` and ``timeout``. An executor or client that the user made stays open."""
    if isinstance(workers, Pool):  # one that is open already
        yield workers
        return
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
        raise JaxcalError(f"The timeout must be a positive number of seconds, not {timeout!r}.")
    timeout = None if timeout is None or math.isinf(timeout) else timeout
    with ExitStack() as stack:
        if isinstance(workers, numbers.Integral) and 1 <= int(workers) <= MAX_LOCAL_WORKERS:
            here = workers == 1 and timeout is None and not simulator.needs_own_process
            pool = Pool(simulator) if here else _LocalPool(simulator, int(workers), timeout)
        elif is_dask(workers):
            cluster = stack.enter_context(open_cluster(workers))
            pool = _ExecutorPool(simulator, cluster, cluster.size, timeout)
        elif isinstance(workers, Executor):
            size = getattr(workers, "_max_workers", None) or loky.cpu_count()  # executors have no public size
            pool = _ExecutorPool(simulator, workers, lambda: size, timeout)
        else:
            raise JaxcalError(
                f"workers must be a whole number from 1 to {MAX_LOCAL_WORKERS}, a concurrent.futures.Executor or a "
                f"Dask scheduler's address, not {workers!r}."
            )
        stack.callback(pool.close)
        yield pool


@contextmanager
def _explained() -> Iterator[None]:
    """Turn the loss of an executor or a cluster into an error that names the remedy."""
    try:
        yield
    except BrokenExecutor as error:
        raise JaxcalError(
            "One of the executor's processes died, and it takes no more runs. Set a timeout, or give workers as a "
            "number: a crash then costs one run."
        ) from error
    except (CancelledError, OSError) as error:
        raise JaxcalError(
            f"The workers are gone ({type(error).__name__}: {error}). Bring them back, and start the study again."
        ) from error


def _attempt_in_child(packed: Any, environment: dict[str, str], job: Job, timeout: float | None) -> Outcome:
    """In an executor's thread or process: run the job in a child that can be killed, and keep the child a while."""
    if getattr(_child, "setting", None) != (packed, environment):
        _child.setting, _child.worker, _child.idle = (packed, environment), Worker(packed, environment), None
        Finalize(None, _child.worker.close, exitpriority=100)  # else this process would wait for its child at exit
    if _child.idle:
        _child.idle.cancel()
        _child.idle.join()
    multiprocessing.current_process().daemon = False  # as a daemon, a Dask worker could start no child
    worker = _child.worker
    try:
        return worker.run(job, timeout)
    finally:
        _child.idle = threading.Timer(_KEEP_CHILD_SECONDS, worker.stop)
        _child.idle.daemon = True
        _child.idle.start()
