"""The one loop: ask, run, tell. Workers, clusters and manual runs differ only in who runs a job."""

import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from jaxcal.runs.records import Job, Request, Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store import RunStore
from jaxcal.runs.store.identity import state_parts
from jaxcal.runs.workers.pools import Pool, Workers, open_pool
from jaxcal.runs.workers.task import Outcome

_LOOK_FOR_WORKERS_SECONDS = 1.0


class Batch(NamedTuple):
    """The runs that a strategy wants next, and its state (JSON) once it has asked for them."""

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
    workers: Workers = 1,
    timeout: float | None = None,
    on_run: Callable[[Run], object] | None = None,
) -> None:
    """Run the store's pending jobs, then what the strategy proposes, until it or the budget is exhausted.

    Args:
        store: Where jobs and runs are kept.
        propose: The strategy.
        simulator: What makes the runs.
        budget: The most jobs that the store may hold.
        workers: A number of local processes, an executor, or a Dask client, address or cluster table.
        timeout: Seconds after which a run is killed, with all that it started, and counts as failed.
        on_run: Called with each finished run.
    """
    store.note("budget", budget if budget < sys.maxsize else None)
    before = simulator.identity if store.path else {}
    inbox = _Inbox(store)
    try:
        with open_pool(simulator, workers, timeout) as pool:
            try:
                _keep_busy(store, propose, pool, inbox, budget, on_run)
            finally:
                inbox.close()
    finally:
        if store.path:
            store.note_state(state_parts(before, simulator.identity, files=False))


def _keep_busy(
    store: RunStore,
    propose: Proposer,
    pool: Pool,
    inbox: "_Inbox",
    budget: int,
    on_run: Callable[[Run], object] | None,
) -> None:
    queued = deque(job for job in store.pending if job.id < budget)
    running, worth_asking = 0, True
    while True:
        # What has just finished is read before anything more is proposed.
        while (idle := pool.size - running) > 0 and (queued or (worth_asking and not inbox.has_news)):
            if not queued:
                queued.extend(_ask_once(store, propose, idle, budget))
                worth_asking = bool(queued)
                continue
            job = queued.popleft()
            pool.submit(job, store.wants_watch).add_done_callback(partial(inbox.deliver, job, pool))
            running += 1
        if not running:
            return
        for run in inbox.collect():
            running, worth_asking = running - 1, True
            if on_run:
                on_run(run)


def _ask_once(store: RunStore, propose: Proposer, idle: int, budget: int) -> list[Job]:
    if (room := budget - store.n_jobs) <= 0:
        return []
    batch = propose(store, min(idle, room))
    return store.add(batch.requests[:room], batch.memo)


class _Inbox:
    """Saves each run the moment it ends, so that a kill while the strategy thinks loses nothing."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._arrived: queue.SimpleQueue[Run | BaseException] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def has_news(self) -> bool:
        return not self._arrived.empty()

    def deliver(self, job: Job, pool: Pool, future: Future[Outcome]) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                outcome = pool.outcome(future)
                run = Run(job, outcome.output, outcome.failure, outcome.seconds)
                self._store.note_state(outcome.state, watched=run.output is not None)
                self._store.save(run)
                self._arrived.put(run)
            except BaseException as error:
                self._arrived.put(error)

    def collect(self) -> Iterator[Run]:
        """The runs that have arrived, after a short wait for the first: a cluster may grow meanwhile."""
        with suppress(queue.Empty):
            item = self._arrived.get(timeout=_LOOK_FOR_WORKERS_SECONDS)
            while True:
                if isinstance(item, BaseException):
                    raise item
                self._store.accept(item)
                yield item
                item = self._arrived.get_nowait()

    def close(self) -> None:
        """Runs that end from now on were cut short, and stay pending."""
        with self._lock:
            self._closed = True
        while not self._arrived.empty():
            if isinstance(item := self._arrived.get(), Run):
                self._store.accept(item)
