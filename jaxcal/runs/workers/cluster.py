"""Runs on a Dask cluster: a running scheduler, or batch jobs that jaxcal submits."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from typing import Any

from jaxcal.errors import JaxcalError, import_extra
from jaxcal.runs.records import Failure
from jaxcal.runs.workers.batch_jobs import ANSWER_SECONDS, BatchJobs, open_batch_jobs
from jaxcal.runs.workers.task import Outcome

_RECOUNT_SECONDS = 1.0
_FIRST_NOTICE_SECONDS = 10.0
_LONGEST_SILENCE_SECONDS = 600.0
_DYING_SECONDS = 1.0

_log = logging.getLogger(__name__)


def is_dask(workers: Any) -> bool:
    """Whether ``workers`` is an address, a cluster table, a Dask client or a Dask client's executor."""
    return isinstance(workers, str | Mapping) or hasattr(getattr(workers, "_client", workers), "get_executor")


def failure_of(error: BaseException | None) -> Failure | None:
    """The failure of a run, if the error says that Dask gave up on it."""
    if type(error).__name__ != "KilledWorker":
        return None
    message = "Every worker that tried this run died. It may need more memory, or a longer wall time."
    return Failure("crash", message, str(error))


@contextmanager
def open_cluster(workers: Any) -> Iterator["DaskExecutor"]:
    """The executor for anything that ``is_dask``. A client that the user made stays open."""
    if isinstance(workers, str | Mapping):
        with dask_client(workers) as (client, jobs):
            yield DaskExecutor(client.get_executor(pure=False), jobs)
    else:
        yield DaskExecutor(workers if isinstance(workers, Executor) else workers.get_executor(pure=False))


@contextmanager
def dask_client(workers: str | Mapping[str, Any]) -> Iterator[tuple[Any, BatchJobs | None]]:
    """A client for an address, or for the jobs of a table such as ``{"cluster": "slurm", "jobs": 8, ...}``."""
    if isinstance(workers, str) and ":" not in workers:
        raise JaxcalError(f'workers must be a number or an address such as "tcp://host:8786", not {workers!r}.')
    distributed = import_extra("distributed", "cluster")
    with ExitStack() as stack:
        jobs = None if isinstance(workers, str) else stack.enter_context(open_batch_jobs(workers))
        try:
            client = stack.enter_context(distributed.Client(jobs.cluster if jobs else workers, set_as_default=False))
        except (OSError, ValueError) as error:
            raise JaxcalError(f"Cannot reach the Dask scheduler: {error}. Check its address.") from error
        yield client, jobs


class DaskExecutor(Executor):
    """The executor of a Dask client, for functions that make a run. The number of its workers may change."""

    def __init__(self, executor: Any, jobs: BatchJobs | None = None) -> None:
        self._executor, self._jobs = executor, jobs
        self._count, self._counted_at = 0, -math.inf
        self._idle_since, self._next_notice = time.monotonic(), _FIRST_NOTICE_SECONDS

    def size(self) -> int:
        """How many runs the cluster can make at once. It is polled, so it also replaces batch jobs that have ended."""
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            if self._jobs:
                self._jobs.replace_ended()
            threads = sum(self._executor._client.nthreads(callback_timeout=ANSWER_SECONDS).values())
            self._counted_at = now = time.monotonic()
            if threads or self._count:
                self._idle_since, self._next_notice = now, _FIRST_NOTICE_SECONDS
            elif (waited := now - self._idle_since) >= self._next_notice:
                self._next_notice = waited + min(2 * waited, _LONGEST_SILENCE_SECONDS)
                cause = self._jobs.waiting_advice() if self._jobs else "Start workers for the Dask scheduler."
                _log.warning(f"The study has had no worker for {waited:.0f} s, and is waiting. {cause}")
            self._count = threads
        return self._count

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(_attempt_on_node, function, *args, **kwargs)


def _attempt_on_node(attempt: Callable[..., Outcome], *args: Any, **kwargs: Any) -> Outcome:
    """On a worker: make a run, without taking the end of a batch job for the simulator's fault.

    A queue signals all of a job's processes, and the run's may die first. If this worker follows during the pause,
    Dask gives the run to another.
    """
    outcome = attempt(*args, **kwargs)
    if outcome.failure and outcome.failure.kind in ("crash", "exit code"):
        time.sleep(_DYING_SECONDS)
        if outcome.failure.kind == "crash":
            return attempt(*args, **kwargs)
    return outcome
