"""Runs at inputs that are known in advance, through the study loop."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from jaxcal.errors import checked_count
from jaxcal.problem.parameters import Space
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request, Run
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore, resumed
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.study.pilot import PILOT_SIZE, all_failed
from jaxcal.workflow.study.progress import progress_bar


def run_requests(
    simulator: Any,
    store: RunStore,
    requests: Sequence[Request],
    *,
    budget: int | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
) -> list[Run]:
    """Make those requested runs that the store does not hold yet, and return all of its runs, by id.

    ``budget`` caps the runs in the store. Raises if the first runs all fail.
    """

    def identity(request: Request) -> str:
        return repr(
            (sorted(request.inputs.items()), sorted(pair for pair in request.labels.items() if pair[0] != "arrays"))
        )

    held = {identity(job.request) for job in (*store.pending, *(run.job for run in store.runs))}
    batches = iter([[request for request in requests if identity(request) not in held]])
    budget = store.n_jobs + len(requests) if budget is None else budget
    n_earlier = len(store.runs)

    def check(enough: bool) -> None:
        if enough and store.runs and all(run.failure for run in store.runs):
            raise all_failed([run.failure for run in store.runs if run.failure])

    with progress_bar(progress, budget) as show:

        def note(run: Run) -> None:
            show(len(store.runs), run.job.phase)
            check(len(store.runs) - n_earlier == PILOT_SIZE)

        def propose(store: RunStore, idle: int) -> Batch:
            return Batch(next(batches, []), store.memo)

        drive(store, propose, as_simulator(simulator), budget=budget, workers=workers, timeout=timeout, on_run=note)
    check(True)
    return sorted(store.runs, key=lambda run: run.job.id)


def run_design(
    simulator: Any,
    space: Space,
    budget: int | None,
    *,
    points: np.ndarray | None = None,
    pilot: Callable[[list[Run]], None] | None = None,
    conditions: Mapping[str, Any] | None = None,
    seed: int = 0,
    store: str | PathLike[str] | None = None,
    **running: Any,
) -> list[Run]:
    """Run ``points``, or else a space-filling design of ``budget`` points.

    ``pilot`` is called with the first runs, and may raise so that a faulty set-up costs few.
    """
    points = space.design(checked_count("The budget", budget), seed) if points is None else points
    conditions, workers = {} if conditions is None else conditions, running.get("workers")
    requests = [Request(space.values(x), conditions, {"phase": "design"}) for x in points]
    simulator = resumed(as_simulator(simulator), store)
    simulator.check_examples(space.examples(), space.shapes)
    with RunStore(store, simulator, space.all_names, [conditions], seed, shapes=space.shapes) as runs:
        if pilot:
            n = max(2 * PILOT_SIZE, workers if isinstance(workers, int) else 0)
            pilot(run_requests(simulator, runs, requests[:n], budget=budget, **running))
        return run_requests(simulator, runs, requests, budget=budget, **running)
