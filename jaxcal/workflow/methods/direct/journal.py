"""A sampler's evaluations, kept on disk until it ends. Restarted with its seed, it asks for the same ones again."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from jaxcal.workflow.methods.curvature.cheap import Batched

_FILE, _VERSION = "sampling.sqlite", 1
_MOST_BYTES = 2 * 2**30
_SECONDS_BETWEEN_COMMITS = 1.0


@contextmanager
def journalled(simulate: Batched, folder: Path | None, problem: str) -> Iterator[Batched]:
    """``simulate``, answered from the folder's journal where it can be. The journal is removed if the block succeeds.

    Args:
        simulate: What makes a batch of evaluations.
        folder: The study's store, which has checked that the simulator is the same. None keeps nothing.
        problem: A fingerprint of all else that the outputs depend on.
    """
    if folder is None:
        yield simulate
        return
    path, committed = folder / _FILE, time.monotonic()

    def remembering(seeds: np.ndarray, points: np.ndarray) -> np.ndarray:
        nonlocal committed
        key = hashlib.sha256(f"{_VERSION} {problem}".encode() + seeds.tobytes() + points.tobytes()).digest()
        if row := database.execute("SELECT outputs FROM batches WHERE key = ?", (key,)).fetchone():
            return np.frombuffer(row[0], "<f8")
        outputs = simulate(seeds, points)
        if path.stat().st_size + 4 * outputs.nbytes < _MOST_BYTES:
            database.execute("INSERT INTO batches VALUES (?, ?)", (key, outputs.astype("<f8").tobytes()))
        if time.monotonic() > committed + _SECONDS_BETWEEN_COMMITS:
            database.commit()
            committed = time.monotonic()
        return outputs

    with closing(sqlite3.connect(path, check_same_thread=False)) as database:  # compiled code calls from its own thread
        database.execute("CREATE TABLE IF NOT EXISTS batches (key BLOB PRIMARY KEY, outputs BLOB)")
        try:
            yield remembering
        finally:
            database.commit()
    path.unlink()
