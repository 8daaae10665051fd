"""The store's formats. An older one is migrated as it is opened, so no other module has to know it."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.conditions import OBJECT

FORMAT_VERSION = 2
APPLICATION_ID = 0x4A43414C  # "JCAL"

_UPGRADES = (  # each leads from the format of its index to the next, and an empty file has format 0
    f"""
    PRAGMA application_id = {APPLICATION_ID};
    CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, seed INTEGER NOT NULL, inputs TEXT NOT NULL, conditions INTEGER NOT NULL,
        labels TEXT NOT NULL
    );
    CREATE TABLE runs (
        position INTEGER PRIMARY KEY, job INTEGER NOT NULL UNIQUE REFERENCES jobs, seconds REAL NOT NULL, failure TEXT
    );
    CREATE TABLE outputs (job INTEGER PRIMARY KEY REFERENCES jobs, layout TEXT NOT NULL, data BLOB NOT NULL);
    """,
    """
    ALTER TABLE jobs ADD purpose TEXT NOT NULL DEFAULT 'study';
    ALTER TABLE notes ADD crc INTEGER;
    ALTER TABLE jobs ADD crc INTEGER;
    ALTER TABLE runs ADD crc INTEGER;
    ALTER TABLE outputs ADD crc INTEGER;
    UPDATE notes SET crc = checksum(name, json);
    UPDATE jobs SET crc = checksum(id, seed, inputs, conditions, labels, purpose);
    UPDATE runs SET crc = checksum(position, job, seconds, failure);
    UPDATE outputs SET crc = checksum(job, layout, data);
    """,
)
_VIEWS_OF_FORMAT_1 = {
    "notes": "name, json",
    "jobs": "id, seed, inputs, conditions, labels, 'study'",
    "runs": "position, job, seconds, failure",
    "outputs": "job, layout, data",
}


def upgrade_file(connection: sqlite3.Connection, version: int) -> None:
    """Rewrite the file in the current format, in one transaction."""
    if upgrades := "".join(_UPGRADES[version:]):
        connection.executescript(f"BEGIN; {upgrades} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")


def upgrade_view(connection: sqlite3.Connection, version: int) -> None:
    """Let a reader see the current format and leave the file as it is. A temporary view hides the table of its name."""
    if version == 1:
        for table, cells in _VIEWS_OF_FORMAT_1.items():
            connection.execute(f"CREATE TEMP VIEW {table} AS SELECT {cells}, checksum({cells}) FROM main.{table}")


def upgraded_setting(note: Mapping[str, Any], given: Sequence[dict[str, Any]] = ()) -> Mapping[str, Any]:
    """The fields of a stored ``Setting``. Format 1 digested objects differently, so those of ``given`` replace them."""
    if "current" in note:
        return note
    conditions = list(note["conditions"])
    for index, old in enumerate(conditions):
        if old not in given:
            matches = (new for new in given if new not in conditions and _equal_but_for_objects(old, new))
            conditions[index] = next(matches, old)
    return {
        "names": note["names"],
        "own": [],
        "conditions": conditions,
        "current": sorted({conditions.index(each) for each in conditions}),
        "version": note["version"],
        "parts": note["parts"] | ({"steps": "constant"} if note["parts"].get("kind of simulator") == "FMU" else {}),
        "written": note.get("state", []),
    }


def as_first_run(simulator: Adapter, note: Mapping[str, Any]) -> Adapter:
    """An FMU whose store began in format 1 goes on with co-simulation in constant steps, as its runs were made."""
    if "steps" in upgraded_setting(note)["parts"] and hasattr(simulator, "in_constant_steps"):
        return simulator.in_constant_steps()
    return simulator


def _equal_but_for_objects(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return old.keys() == new.keys() and all(old[k] == new[k] or str(new[k]).startswith(OBJECT + "#") for k in old)
