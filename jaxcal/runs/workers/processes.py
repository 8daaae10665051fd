"""Checking and killing processes, and sharing a GPU between them."""

import os
from contextlib import suppress

import psutil


def is_running(pid: int, started: float | None = None) -> bool:
    """Whether a process lives. Its time of creation tells it from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and (
            started is None or abs(process.create_time() - started) < 2
        )
    except psutil.Error:
        return False


def kill_tree(pid: int) -> None:
    """Kill a process that we started, and all that it started."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        # Parents go first, or they would act on their children's deaths.
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()


def share_gpu() -> None:
    """Have JAX take a GPU's memory as it needs it. By default, the first process takes three quarters."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
