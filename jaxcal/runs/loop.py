"""The one loop: ask, run, tell. Workers, clusters and manual runs differ only in who runs a job."""

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from jaxcal.runs.records import Job, Request, Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store import RunStore
from jaxcal.runs.supervisor import Outage, Supervisor
from jaxcal.runs.workers.pools import POLL_SECONDS, Pool, Workers, open_pool
from jaxcal.runs.workers.task import Outcome


class Batch(NamedTuple):
    """The runs that a strategy wants next, and as ``memo`` the JSON state that it resumes from."""

    requests: Sequence[Request]
    memo: Any = None


Proposer = Callable[[RunStore, int], Batch]
"""Called with the number of idle workers. No requests means: wait for a run to finish, or end if none is pending."""


def ask(store: RunStore, propose: Proposer, n: int, *, budget: int) -> list[Job]:
    """Store and return new jobs for ``n`` idle workers. The strategy may give more, or fewer; the budget holds."""
    jobs: list[Job] = []
    while len(jobs) < n and (more := _ask_once(store, propose, n - len(jobs), budget)):
        jobs += more
    return jobs


def drive(
    store: RunStore,
    propose: Proposer,
    simulator: Adapter,
    *,
    budget: int,
    workers: Workers | Pool = 1,
    timeout: float | None = None,
    on_run: Callable[[Run], object] | None = None,
    is_good: Callable[[Run], bool] = lambda run: run.failure is None,
) -> None:
    """Run the store's pending jobs, then what the strategy proposes, until it or the budget is exhausted.

    Args:
        store: Where jobs and runs are kept.
        propose: The strategy.
        simulator: What makes the runs.
        budget: The most jobs that the store may hold.
        workers: A number of local processes, an executor, a Dask client, address or cluster table, or an open pool.
        timeout: Seconds after which a run is killed, with all that it started, and counts as failed.
        on_run: Called with each finished run.
        is_good: Whether a run shows that the simulator works. One with an output may still end before the data do.

    Raises:
        JaxcalError: The simulator is not the one that made the store, is edited meanwhile, or stops working.
    """
    with open_pool(simulator, workers, timeout) as pool:
        supervisor = Supervisor(store, pool, is_good)
        supervisor.check_simulator(timeout)
        store.note("budget", budget if budget < sys.maxsize else None)
        if timed_out := [run for run in store.runs if _timeout_was_raised(run, timeout) and run.job.id < budget]:
            store.withdraw(run for run in timed_out if store.can_run(run.job))
            supervisor = Supervisor(store, pool, is_good)
        inbox = _Inbox(store, pool, supervisor, on_run)
        try:
            _keep_busy(store, propose, pool, inbox, supervisor, budget)
        except Outage:
            while inbox.running:  # runs that began before the outage may still end well
                inbox.collect()
            supervisor.withdraw_suspects()
            raise
        finally:
            inbox.close()


def _timeout_was_raised(run: Run, timeout: float | None) -> bool:
    return bool(run.failure and run.failure.kind == "timeout") and (timeout is None or timeout > run.seconds)


def _keep_busy(
    store: RunStore, propose: Proposer, pool: Pool, inbox: "_Inbox", supervisor: Supervisor, budget: int
) -> None:
    """Give each idle worker a pending job, or a newly proposed one, until there is none left and all have finished."""

    def waiting() -> deque[Job]:
        return deque(job for job in store.pending if job.id < budget and job.id not in inbox.running)

    supervisor.check_failures(strict=store.n_jobs < budget)
    queued, worth_asking = waiting(), True
    while True:
        # What has just finished is read before anything more is proposed.
        while (idle := pool.size - len(inbox.running)) > 0 and not inbox.has_arrivals and (queued or worth_asking):
            if queued:
                inbox.submit(queued.popleft(), queued)
            else:
                queued.extend(_ask_once(store, propose, idle, budget))
                worth_asking = bool(queued)
        ending = not inbox.running
        if ending or inbox.collect():
            worth_asking = True
            if supervisor.check_failures(strict=ending and store.n_jobs < budget):
                queued = waiting()
            elif ending:
                return


def _ask_once(store: RunStore, propose: Proposer, idle: int, budget: int) -> list[Job]:
    if (room := budget - store.n_jobs) <= 0:
        return []
    batch = propose(store, min(idle, room))
    return store.add(batch.requests[:room], batch.memo)


class _Inbox:
    """Saves each run the moment it ends, so that a kill while the strategy plans loses nothing.

    Attributes:
        running: The ids of the jobs that were submitted and not yet collected.
    """

    def __init__(
        self, store: RunStore, pool: Pool, supervisor: Supervisor, on_run: Callable[[Run], object] | None
    ) -> None:
        self._store, self._pool, self._supervisor, self._on_run = store, pool, supervisor, on_run
        self.running: set[int] = set()
        self._arrived: queue.SimpleQueue[_Arrival | BaseException] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def has_arrivals(self) -> bool:
        return not self._arrived.empty()

    def submit(self, job: Job, following: Iterable[Job]) -> None:
        self.running.add(job.id)
        self._supervisor.started(job)
        self._pool.submit(job, following).add_done_callback(partial(self._deliver, job))

    def _deliver(self, job: Job, future: Future[Outcome]) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                run = Run(job, *self._pool.outcome(future))
                if saved := not self._store.watch.changed():
                    self._store.save(run)
                self._arrived.put(_Arrival(run, saved))
            except BaseException as error:
                self._arrived.put(error)

    def collect(self) -> bool:
        """Take in the runs that have arrived, if any. The wait for the first is short, since a cluster may grow."""
        try:
            item = self._arrived.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return False
        while True:
            if isinstance(item, BaseException):
                raise item
            if not item.saved:
                self._supervisor.check_files(item.run)
                self._store.save(item.run)
            self._store.accept(item.run)
            self.running.remove(item.run.job.id)
            if self._on_run:
                self._on_run(self._store.runs[-1])
            self._supervisor.finished(self._store.runs[-1])
            if not self.has_arrivals:
                return True
            item = self._arrived.get()

    def close(self) -> None:
        """Accept the runs that have been saved. Those still running are abandoned, and their jobs stay pending."""
        with self._lock:
            self._closed = True
        while self.has_arrivals:
            if isinstance(item := self._arrived.get(), _Arrival) and item.saved:
                self._store.accept(item.run)


class _Arrival(NamedTuple):
    run: Run
    saved: bool  # false if one of the simulator's files changed during the run
