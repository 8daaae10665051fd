"""Dask clusters: a running scheduler by its address, or batch jobs started through dask-jobqueue."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
    if system not in QUEUES:
        raise JaxcalError(f"workers names the cluster {system!r}, which is not known. {suggest(system, QUEUES)}")
    kind = getattr(import_extra("dask_jobqueue", "cluster"), QUEUES[system])
    options["scheduler_options"] = {"dashboard_address": None, **options.get("scheduler_options", {})}
    try:
        cluster = kind(**options)
    except (TypeError, ValueError) as error:
        raise JaxcalError(f"dask-jobqueue refuses the cluster's options: {error}") from error
    cluster.scale(jobs=jobs)
    return cluster
