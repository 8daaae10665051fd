"""Dask clusters: a running scheduler by its address, or batch jobs started through dask-jobqueue."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxcal.errors import JaxcalError, import_extra, suggest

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


def dask_threads(client: Any) -> Callable[[], int]:
    """A function that counts a cluster's threads, which come and go with its batch jobs."""
    count, counted_at = 0, -math.inf

    def threads() -> int:
        nonlocal count, counted_at
        if time.monotonic() - counted_at > _RECOUNT_SECONDS:
            count, counted_at = sum(client.nthreads().values()), time.monotonic()
        return count

    return threads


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
