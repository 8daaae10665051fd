"""The store's SQLite file."""

import functools
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxcal.data.files import to_json
from jaxcal.errors import JaxcalError, check_format
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.store.outputs import OutputOnDisk, decode, encode

FILE_NAME = "runs.sqlite"
FORMAT_VERSION = 1
_APPLICATION_ID = 0x4A43414C  # "JCAL"
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, seed INTEGER NOT NULL, inputs TEXT NOT NULL, conditions INTEGER NOT NULL,
    labels TEXT NOT NULL
);
CREATE TABLE runs (
    position INTEGER PRIMARY KEY, job INTEGER NOT NULL UNIQUE REFERENCES jobs, seconds REAL NOT NULL, failure TEXT
);
CREATE TABLE outputs (job INTEGER PRIMARY KEY REFERENCES jobs, layout TEXT NOT NULL, data BLOB NOT NULL);
COMMIT;
"""


class Database:
    """One connection. Each method that writes is one transaction."""

    def __init__(self, folder: Path, *, write: bool) -> None:
        self.file = (folder / FILE_NAME).resolve()
        self._writes = write
        self._load_output = functools.lru_cache(maxsize=2)(functools.partial(_load_output, self.file))
        with self._explained():
            self._connection = _connect(self.file, "rwc" if write else "rw")
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self) -> None:
        application, version, n_tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if n_tables and application != _APPLICATION_ID:
            raise JaxcalError(f"{self.file} is not a jaxcal store. Choose another folder.")
        check_format(self.file, version, FORMAT_VERSION)
        if self._writes:
            self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            if not n_tables:
                self._connection.executescript(_SCHEMA)
        elif not n_tables:
            raise JaxcalError(f"{self.file} holds no study yet.")

    def close(self) -> None:
        if self._writes:
            # A finished store is one file, which can be copied, or read from a read-only folder.
            with suppress(sqlite3.OperationalError):  # a reader is still connected
                self._connection.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
        self._connection.close()

    def write(
        self,
        *,
        notes: Mapping[str, Any] | None = None,
        jobs: Sequence[tuple[Job, int]] = (),
        runs: Sequence[Run] = (),
    ) -> None:
        """Store JSON notes by name, jobs with the index of their conditions, and finished runs."""
        with self._explained(), self._connection as connection:
            for name, note in (notes or {}).items():
                connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, to_json(note)))
            for job, conditions in jobs:
                row = job.id, job.seed, to_json(job.request.inputs), conditions, to_json(job.request.labels)
                connection.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", row)
            for run in runs:
                failure = run.failure and json.dumps(vars(run.failure))
                connection.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?)", (run.job.id, run.seconds, failure))
                if run.output is not None:
                    connection.execute("INSERT INTO outputs VALUES (?, ?, ?)", (run.job.id, *encode(run.output)))
        if any(run.seconds > 1 for run in runs):  # worth a flush, so that it also survives a power cut
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def clear(self) -> None:
        with self._explained(), self._connection as connection:
            for table in ("outputs", "runs", "jobs", "notes"):
                connection.execute(f"DELETE FROM {table}")

    def notes(self) -> dict[str, Any]:
        with self._explained():
            return {name: json.loads(text) for name, text in self._connection.execute("SELECT * FROM notes")}

    def has_outputs(self) -> bool:
        return self._connection.execute("SELECT 1 FROM outputs LIMIT 1").fetchone() is not None

    def read(self, conditions: Sequence[Mapping[str, Any]], memory: int) -> tuple[list[Job], list[Run]]:
        """All jobs, and the runs in finishing order. Outputs past ``memory`` bytes stay on disk."""
        with self._explained(), self._connection as connection:
            connection.execute("BEGIN")  # one snapshot, whatever a writer does meanwhile
            jobs = [
                Job(id_, seed, Request(json.loads(inputs), conditions[index], json.loads(labels)))
                for id_, seed, inputs, index, labels in connection.execute("SELECT * FROM jobs ORDER BY id")
            ]
            runs = []
            for _, job, seconds, failure in connection.execute("SELECT * FROM runs ORDER BY position").fetchall():
                output: Mapping[str, np.ndarray] | None = None
                if failure is None and memory > 0:
                    output = _read_output(connection, job)
                    memory -= sum(values.nbytes for values in output.values())
                elif failure is None:
                    output = self.on_disk(job)
                runs.append(Run(jobs[job], output, failure and Failure(**json.loads(failure)), seconds))
        return jobs, runs

    def on_disk(self, job: int) -> OutputOnDisk:
        """A job's stored output, which can still be read after :meth:`close`."""
        return OutputOnDisk(self._load_output, job)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise JaxcalError(f"Cannot use {self.file}: {error}. Check the folder's permissions and space.") from error
        except sqlite3.DatabaseError as error:
            raise JaxcalError(f"Cannot use {self.file}: {error}. Restore it, or choose another folder.") from error


def _connect(file: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.as_uri()}?mode={mode}", uri=True, timeout=30, check_same_thread=False)


def _read_output(connection: sqlite3.Connection, job: int) -> dict[str, np.ndarray]:
    return decode(*connection.execute("SELECT layout, data FROM outputs WHERE job = ?", (job,)).fetchone())


def _load_output(file: Path, job: int) -> dict[str, np.ndarray]:
    with closing(_connect(file, "rw")) as connection:
        return _read_output(connection, job)
