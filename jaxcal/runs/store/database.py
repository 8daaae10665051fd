"""The store's SQLite file."""

import functools
import json
import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from jaxcal.data.files import to_json
from jaxcal.errors import JaxcalError, check_format
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.store.migrations import APPLICATION_ID, FORMAT_VERSION, upgrade_file, upgrade_view
from jaxcal.runs.store.outputs import OutputOnDisk, decode, encode

FILE_NAME = "runs.sqlite"
STUDY = "study"
"""The purpose of the runs that a fit, a calibration or a design is made from."""

_WAIT_SECONDS = 60


class Database:
    """One connection, to the jobs of one purpose. Each method that writes is one transaction.

    It keeps SQLite's rollback journal. A write-ahead log needs memory that all readers share, which the computers
    on a network file system do not have.
    """

    def __init__(self, folder: Path, *, write: bool, purpose: str = STUDY) -> None:
        self.file, self.purpose = (folder / FILE_NAME).resolve(), purpose
        self._rows_of_jobs: list[int] = []  # jobs count from 0 within their purpose, and rows count through the file
        self._load_output = functools.lru_cache(maxsize=2)(functools.partial(_load_output, self.file))
        with _explained(self.file):
            self._connection = _connect(self.file, "rwc" if write else "rw")
            try:
                self._prepare(write)
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self, write: bool) -> None:
        application, version, n_tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if n_tables and application != APPLICATION_ID:
            raise JaxcalError(f"{self.file} is not a jaxcal store. Choose another folder.")
        check_format(self.file, version, FORMAT_VERSION)
        if not (write or n_tables):
            raise JaxcalError(f"{self.file} holds no study yet.")
        if write:
            if (verdict := _scalar(self._connection, "PRAGMA quick_check(1)")) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            self._connection.executescript("PRAGMA journal_mode = DELETE")
            upgrade_file(self._connection, version)
        else:
            upgrade_view(self._connection, version)
        self._data_version = _scalar(self._connection, "PRAGMA data_version")

    def close(self) -> None:
        self._connection.close()

    def write(
        self,
        *,
        notes: Mapping[str, Any] | None = None,
        jobs: Sequence[Job] = (),
        runs: Sequence[Run] = (),
        withdrawn: Iterable[Job] = (),
    ) -> None:
        """Store JSON notes by name, jobs and runs, and delete the runs of the ``withdrawn`` jobs."""
        with self._transaction() as connection:
            for name, note in (notes or {}).items():
                connection.execute("DELETE FROM notes WHERE name = ?", (name,))
                self._insert("notes", name, to_json(note))
            for job in withdrawn:
                for table in ("outputs", "runs"):
                    connection.execute(f"DELETE FROM {table} WHERE job = ?", (self._rows_of_jobs[job.id],))
            for job in jobs:
                row = _scalar(connection, "SELECT coalesce(max(id) + 1, 0) FROM jobs")
                inputs, labels = to_json(job.request.inputs), to_json(job.request.labels)
                self._insert("jobs", row, job.seed, inputs, job.request.conditions_index, labels, self.purpose)
                self._rows_of_jobs[job.id :] = [row]
            for run in runs:
                position = _scalar(connection, "SELECT coalesce(max(position), 0) + 1 FROM runs")
                row, failure = self._rows_of_jobs[run.job.id], run.failure and json.dumps(vars(run.failure))
                self._insert("runs", position, row, float(np.nan_to_num(run.seconds)), failure)
                if run.output is not None:
                    self._insert("outputs", row, *encode(run.output))

    def clear(self) -> None:
        with self._transaction() as connection:
            for table in ("outputs", "runs", "jobs", "notes"):
                connection.execute(f"DELETE FROM {table}")

    def notes(self) -> dict[str, Any]:
        with _explained(self.file):
            return {name: json.loads(text) for name, text in _select(self._connection, "notes")}

    def has_outputs(self) -> bool:
        with _explained(self.file):
            return bool(_scalar(self._connection, "SELECT EXISTS (SELECT 1 FROM outputs)"))

    def read(self, conditions: Sequence[Mapping[str, Any]], memory: int) -> tuple[list[Job], dict[str, list[Run]]]:
        """This purpose's jobs, and the runs of each purpose in finishing order.

        This purpose's outputs are loaded up to ``memory`` bytes, and all others stay on disk.
        """
        jobs: dict[int, tuple[str, Job]] = {}
        runs: dict[str, list[Run]] = {self.purpose: []}
        counts: Counter[str] = Counter()
        with _explained(self.file):
            with self._connection as connection:
                connection.execute("BEGIN")  # one snapshot, and a short one, because a writer has to wait for it
                job_rows, run_rows = _select(connection, "jobs"), _select(connection, "runs")
            for row, seed, inputs, index, labels, purpose in job_rows:
                request = Request(json.loads(inputs), conditions[index], json.loads(labels), index)
                jobs[row] = purpose, Job(counts[purpose], seed, request)
                counts[purpose] += 1
            for _, row, seconds, failure in run_rows:
                purpose, job = jobs[row]
                output: Mapping[str, np.ndarray] | None = None
                if failure is None and memory > 0 and purpose == self.purpose:
                    output = _read_output(connection, row)
                    memory -= sum(values.nbytes for values in output.values())
                elif failure is None:
                    output = OutputOnDisk(self._load_output, row)
                runs.setdefault(purpose, []).append(
                    Run(job, output, failure and Failure(**json.loads(failure)), seconds)
                )
        self._rows_of_jobs = [row for row, (purpose, _) in jobs.items() if purpose == self.purpose]
        return [jobs[row][1] for row in self._rows_of_jobs], runs

    def on_disk(self, job: Job) -> OutputOnDisk:
        """A job's stored output, which can still be read after :meth:`close`."""
        return OutputOnDisk(self._load_output, self._rows_of_jobs[job.id])

    def _insert(self, table: str, *cells: Any) -> None:
        self._connection.execute(f"INSERT INTO {table} VALUES ({'?, ' * len(cells)}?)", (*cells, _checksum(*cells)))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with _explained(self.file), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            # On some network file systems, the folder's lock does not reach other computers.
            if _scalar(connection, "PRAGMA data_version") != self._data_version:
                raise JaxcalError(f"Another study has begun to write to {self.file}, so this one stops.")
            self._load_output.cache_clear()
            yield connection


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the file and the remedy."""
    try:
        yield
    except JaxcalError:
        raise
    except (sqlite3.DataError, OverflowError) as error:
        raise JaxcalError(
            f"A run's output is too large for {file}, which holds up to 1 GB for each run. The other runs are kept. "
            "Have the simulator return fewer channels or fewer times."
        ) from error
    except sqlite3.ProgrammingError as error:
        raise JaxcalError(f"The study in {file.parent} has been closed. Open it again to go on.") from error
    except (sqlite3.DatabaseError, ValueError, LookupError, TypeError) as error:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                advice = "The disk may be full or out of reach. Make room and start again; the stored runs are kept."
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                advice = "Close the other program that has it open, and start again."
            case sqlite3.SQLITE_PERM | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN:
                advice = "Check that you may write to the file and its folder."
            case _:
                advice = "The file is damaged. Restore it from a copy, or choose another folder."
        raise JaxcalError(f"Cannot use {file}: {error!s:.200}. {advice}") from error


def _connect(file: PurePath, mode: str) -> sqlite3.Connection:
    # With its slashes quoted, the server of a Windows share is not taken for a host, which SQLite would refuse.
    address = f"file:{quote(os.fsencode(file.as_posix()), safe='')}?mode={mode}"
    connection = sqlite3.connect(address, uri=True, timeout=_WAIT_SECONDS, check_same_thread=False)
    connection.create_function("checksum", -1, _checksum)
    return connection


def _scalar(connection: sqlite3.Connection, query: str) -> Any:
    return connection.execute(query).fetchall()[0][0]


def _checksum(*cells: Any) -> int:
    crc = 0
    for cell in cells:
        crc = zlib.crc32(cell if isinstance(cell, bytes) else ascii(cell).encode(), crc)
    return crc


def _select(connection: sqlite3.Connection, table: str, where: str = "1") -> list[tuple[Any, ...]]:
    """A table's rows in the order of their first column. Each is verified against the checksum in its last."""
    rows = connection.execute(f"SELECT * FROM {table} WHERE {where} ORDER BY 1").fetchall()
    if any(_checksum(*row[:-1]) != row[-1] for row in rows):
        raise sqlite3.DatabaseError(f"a row of its {table} is not as it was written")
    return [row[:-1] for row in rows]


def _read_output(connection: sqlite3.Connection, row: int) -> dict[str, np.ndarray]:
    ((_, layout, data),) = _select(connection, "outputs", f"job = {row:d}")
    return decode(layout, data)


def _load_output(file: Path, row: int) -> dict[str, np.ndarray]:
    with _explained(file), closing(_connect(file, "rw")) as connection:
        upgrade_view(connection, _scalar(connection, "PRAGMA user_version"))
        return _read_output(connection, row)
