"""A fixed design through the loop, and waiting for processes."""

import os
import time
from pathlib import Path

import psutil

from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}


def run_all(simulator, points, path=None, conditions=None, **options):
    """The runs at the points, by id."""
    simulator, conditions = as_simulator(simulator), conditions or {}

    def propose(store, idle):
        return Batch([Request(point, conditions) for point in points[store.n_jobs : store.n_jobs + idle]])

    with RunStore(path, simulator, list(points[0]), [conditions]) as store:
        drive(store, propose, simulator, budget=len(points), **options)
    return sorted(store.runs, key=lambda run: run.job.id)


def steps(n):
    return [{"a": float(a)} for a in range(n)]


def kinds(runs):
    return [run.failure.kind if run.failure else "ok" for run in runs]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
