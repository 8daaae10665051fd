"""Dask workers in a queue's batch jobs, which are submitted through dask-jobqueue and replaced when they end."""

import asyncio
import copy
import logging
import math
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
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
ANSWER_SECONDS = 300.0
"""How long a scheduler or a queue's command may take to answer."""
_RESUBMIT_SECONDS = 60.0
_WORKER_TLS_FILES = ("tls_ca_file", "tls_worker_cert", "tls_worker_key")
_LOG_ADVICE = "The jobs' output files say why; the cluster's option log_directory chooses their folder."

_log = logging.getLogger(__name__)


def _import_jobqueue() -> Any:
    """Import dask-jobqueue, and undo its handler, which would turn Ctrl-C into a silent exit with status 0."""
    handler, module = signal.getsignal(signal.SIGINT), import_extra("dask_jobqueue", "cluster")
    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return module


@contextmanager
def open_batch_jobs(table: Mapping[str, Any]) -> Iterator["BatchJobs"]:
    """Start a scheduler and submit the jobs of a cluster table. They are cancelled at the end."""
    options = dict(table)
    system, n_jobs = str(options.pop("cluster", "")).lower(), options.pop("jobs", 1)
    if not isinstance(n_jobs, int) or n_jobs < 1:
        raise JaxcalError(f"The cluster's jobs must be a whole number of 1 or more, not {n_jobs!r}.")
    if system not in QUEUES:
        raise JaxcalError(f"workers names the cluster {system!r}, which is not known. {suggest(system, QUEUES)}")
    kind = getattr(_import_jobqueue(), QUEUES[system])
    config = import_extra("dask.config", "cluster")

    def site(key: str) -> Any:
        return config.get(f"jobqueue.{options.get('config_name', system)}.{key}", None)

    def setting(key: str) -> Any:
        return options[key] if key in options else site(key)

    options["python"] = setting("python") or shlex.quote(sys.executable)
    options["job_script_prologue"] = setting("job_script_prologue") or setting("env_extra") or []
    options["scheduler_options"] = {
        "dashboard_address": "127.0.0.1:0",
        **(site("scheduler_options") or {}),
        **options.get("scheduler_options", {}),
    }
    shared = Path(os.path.expandvars(setting("shared_temp_directory") or ".")).expanduser().absolute()
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(TemporaryDirectory(prefix=".jaxcal-", dir=shared, ignore_cleanup_errors=True))
        except OSError as error:
            raise JaxcalError(
                f"Cannot write in {shared}: {error}. Set the cluster's shared_temp_directory to a folder that the "
                "nodes can see."
            ) from error
        # Whoever can talk to a scheduler can run code as its owner, and a cluster's network is shared.
        security = options.get("security", True)
        options["security"] = _temporary_security(Path(folder)) if security is True else security or None
        try:
            cluster = stack.enter_context(kind(**options))
        except (TypeError, ValueError, RuntimeError) as error:
            raise JaxcalError(f"dask-jobqueue refuses the cluster's options: {error}") from error
        jobs = BatchJobs(cluster, system, n_jobs, Path(folder))
        stack.callback(jobs.cancel)
        jobs.submit()
        yield jobs


def _temporary_security(folder: Path) -> Any:
    """TLS with a fresh key, in a folder that only this user can read."""
    import_extra("cryptography", "cluster")
    security = import_extra("distributed", "cluster").Security.temporary()
    for part in _WORKER_TLS_FILES:
        (folder / part).write_text(getattr(security, part))
        setattr(security, part, str(folder / part))
    return security


class BatchJobs:
    """Keeps a number of jobs in the queue or running.

    A job has ended once its script leaves a file in ``folder``, or its workers have been gone for Dask's
    ``lost-worker-timeout``. One that ends before any of its workers connects is not replaced: the next would too.
    """

    def __init__(self, cluster: Any, system: str, n_jobs: int, folder: Path) -> None:
        self.cluster, self._system, self._wanted, self._folder = cluster, system, n_jobs, folder
        self._jobs: dict[str, Any] = {}
        self._n_submitted = 0
        self._last_seen: dict[str, float] = {}
        self._refused_at = -math.inf
        dask = import_extra("dask", "cluster")
        self._lost_seconds = dask.utils.parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        arrivals = import_extra(
            "distributed", "cluster"
        ).SchedulerPlugin()  # workers also come and go between two polls
        arrivals.add_worker = lambda scheduler, worker: self._mark_seen(scheduler.workers[worker])
        cluster.scheduler.add_plugin(arrivals)

    def submit(self) -> None:
        """Submit the jobs that are missing."""
        try:
            while len(self._jobs) < self._wanted:
                self.cluster.sync(self._submit_one, callback_timeout=ANSWER_SECONDS)
        except (OSError, RuntimeError, ValueError) as error:
            cause = f"The queue did not answer in {ANSWER_SECONDS:g} s." if isinstance(error, TimeoutError) else error
            raise JaxcalError(
                f"The {self._system} jobs could not be submitted. Check the cluster's options.\n{cause}"
            ) from error

    def replace_ended(self) -> None:
        """Submit a job for each that has ended. This raises once none is left and none can be started."""
        for name in self.cluster.sync(self._ended, callback_timeout=ANSWER_SECONDS):
            job = self._jobs.pop(name)
            self._cancel([job])
            if name in self._last_seen:
                _log.warning(f"The {self._system} job {job.job_id} has ended, and another is submitted in its place.")
                continue
            self._wanted -= 1
            message = f"The {self._system} job {job.job_id} ended before its worker connected. {_LOG_ADVICE}"
            if not self._wanted:
                raise JaxcalError(f"No job is left. {message}")
            _log.warning(message)
        if not self._jobs or time.monotonic() - self._refused_at > _RESUBMIT_SECONDS:
            try:
                self.submit()
            except JaxcalError as error:
                if not self._jobs:
                    raise
                self._refused_at = time.monotonic()
                _log.warning(f"The study goes on with {len(self._jobs)} jobs, and will try again. {error}")

    def waiting_advice(self) -> str:
        """Advice for a study that has no worker yet."""
        ids = ", ".join(str(job.job_id) for job in self._jobs.values())
        return f"Look for these jobs in the {self._system} queue: {ids}. If they are gone, start the study again."

    def cancel(self) -> None:
        """Cancel every job."""
        self._cancel(list(self._jobs.values()))

    def _mark_seen(self, worker: Any) -> None:
        self._last_seen["-".join(str(worker.name).split("-")[:2])] = time.monotonic()  # without a process's suffix

    async def _ended(self) -> list[str]:
        now = time.monotonic()
        for worker in self.cluster.scheduler.workers.values():
            self._mark_seen(worker)
        marked = {file.name for file in self._folder.iterdir()}
        lost = {name for name, seen in self._last_seen.items() if now - seen > self._lost_seconds}
        return [name for name in self._jobs if name in marked or name in lost]

    async def _submit_one(self) -> None:
        self._n_submitted += 1
        name, options = f"jaxcal-{self._n_submitted}", dict(self.cluster.new_spec["options"])
        mark_ended = shlex.quote(f"touch {shlex.quote(str(self._folder / name))}")
        options["job_script_prologue"] = [f"trap {mark_ended} EXIT", *options["job_script_prologue"]]
        if security := copy.copy(options["security"]):  # dask-jobqueue writes these paths into the script as they are
            for part in _WORKER_TLS_FILES:
                if path := getattr(security, part):
                    setattr(security, part, shlex.quote(path))
            options["security"] = security
        scheduler = self.cluster.scheduler
        self._jobs[name] = await self.cluster.job_cls(
            scheduler.contact_address or scheduler.address, name=name, **options
        )

    def _cancel(self, jobs: list[Any]) -> None:
        async def cancel() -> None:
            await asyncio.gather(*(job.close() for job in jobs))

        with suppress(OSError):  # a worker also ends by itself once its scheduler is gone
            self.cluster.sync(cancel, callback_timeout=ANSWER_SECONDS)
