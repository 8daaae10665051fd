"""Dask clusters: a running scheduler by its address, or batch jobs started through dask-jobqueue."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxcal.errors import JaxcalError, import_extra, suggest
from jaxcal.runs.simulators.base import RunFailed

QUEUES = {
    "htcondor": "HTCondorCluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "slurm": "SLURMCluster",
}
_RECOUNT_SECONDS = 1.0


@contextmanager
def dask_client(workers: Any) -> Iterator[Any]:
    """A client for an address or a table such as ``{"cluster": "slurm", "jobs": 8, ...}``, or the given one."""
    if not isinstance(workers, str | Mapping):
        yield workers
        return
    if isinstance(workers, str) and ":" not in workers:
        raise JaxcalError(f'workers must be a number or an address such as "tcp://host:8786", not {workers!r}.')
    distributed = import_extra("distributed", "cluster")
    with ExitStack() as stack:
        target = workers if isinstance(workers, str) else stack.enter_context(_start_jobs(dict(workers)))
        try:
            client = stack.enter_context(distributed.Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise JaxcalError(f"Cannot reach the Dask scheduler: {error}. Check its address.") from error
        yield client


def is_dask(workers: Any) -> bool:
    """Whether ``workers`` is an address, a cluster table, a Dask client or a Dask client's executor."""
    return isinstance(workers, str | Mapping) or hasattr(getattr(workers, "_client", workers), "get_executor")


@contextmanager
def open_cluster(workers: Any) -> Iterator["DaskExecutor"]:
    """The executor for anything that ``is_dask``."""
    with dask_client(workers) as client:
        yield DaskExecutor(client if isinstance(client, Executor) else client.get_executor(pure=False))


class DaskExecutor(Executor):
    """A Dask client's executor, whose threads come and go with the cluster's batch jobs."""

    def __init__(self, executor: Any) -> None:
        self._executor, self._count, self._counted_at = executor, 0, -math.inf

    def size(self) -> int:
        """How many runs the cluster can make at once."""
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._count, self._counted_at = sum(self._executor._client.nthreads().values()), time.monotonic()
        return self._count

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        outer: Future[Any] = Future()

        def finish(inner: Future[Any]) -> None:
            if inner.cancelled():
                outer.cancel()
            elif type(error := inner.exception()).__name__ == "KilledWorker":
                outer.set_exception(RunFailed("crash", "Every Dask worker that tried this run died.", str(error)))
            elif error:
                outer.set_exception(error)
            else:
                outer.set_result(inner.result())

        inner = self._executor.submit(function, *args, **kwargs)
        inner.add_done_callback(finish)
        outer.add_done_callback(lambda _: inner.cancel())
        return outer


def _start_jobs(options: dict[str, Any]) -> Any:
    system, jobs = str(options.pop("cluster", "")).lower(), options.pop("jobs", 1)
    if not isinstance(jobs, int) or jobs < 1:
        raise JaxcalError(f"The cluster's jobs must be a whole number of 1 or more, not {jobs!r}.")
    if system not in QUEUES:
        raise JaxcalError(f"workers names the cluster {system!r}, which is not known. {suggest(system, QUEUES)}")
    kind = getattr(import_extra("dask_jobqueue", "cluster"), QUEUES[system])
    # Whoever can talk to a scheduler can run code as its owner, and a cluster's network is shared.
    options = {"shared_temp_directory": str(Path.cwd()), **options, "security": options.get("security", True) or None}
    options["scheduler_options"] = {"dashboard_address": "127.0.0.1:0", **options.get("scheduler_options", {})}
    if options["security"] is True:
        import_extra("cryptography", "cluster")
    try:
        cluster = kind(**options)
    except (TypeError, ValueError) as error:
        raise JaxcalError(f"dask-jobqueue refuses the cluster's options: {error}") from error

    async def submit() -> None:
        cluster.scale(jobs=jobs)
        await cluster  # or a refused job would only be logged, and the study would wait for ever

    try:
        cluster.sync(submit)
    except (OSError, RuntimeError) as error:
        with suppress(OSError, RuntimeError, AssertionError):
            cluster.close()
        raise JaxcalError(f"The {system} jobs could not be submitted. Check the cluster's options.\n{error}") from error
    return cluster
