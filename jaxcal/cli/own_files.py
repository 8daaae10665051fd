"""The files that jaxcal has written to a folder. It replaces or removes no others."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcal.cli.terminal import say
from jaxcal.data.files import write_json, write_table
from jaxcal.errors import check_format
from jaxcal.runs.store.identity import file_digest

if TYPE_CHECKING:
    import pandas as pd

_LIST, _VERSION = ".jaxcal-files.json", 1
# A folder from before the list was kept is known by a whole set of one command's files.
_SETS = (
    ("result.npz", "result.json", "report.html"),
    ("indices.csv", "result.json", "report.html"),
    ("scores.csv", "unusual.csv", "report.html"),
    ("emulator.safetensors", "emulator.html"),
    ("runs.sqlite", "to_run.csv"),
)


@contextmanager
def own_file(folder: Path, name: str) -> Iterator[Path]:
    """Give the path at which to write ``name``. If the user has a file of that name, the path gets another name."""
    listed = _listed(folder)
    path = own_path(folder, name)
    if path.name != name:
        say(f"{folder / name} was not written by jaxcal and is left as it is. The new file is {path.name}.")
    if path.exists() and listed[path.name] not in (None, file_digest(path)):
        kept = next(other for other in _other_names(path, "edited") if not other.exists())
        say(f"{path} was changed after jaxcal wrote it, and is kept as {path.rename(kept).name}.")
    _record(folder, listed | {path.name: None})  # so that it is known as ours even after a kill
    yield path
    _record(folder, listed | {path.name: file_digest(path)})


def save_table(table: "pd.DataFrame", folder: Path, name: str) -> Path:
    """Write a table as jaxcal's file of this name, and return its path."""
    with own_file(folder, name) as path:
        write_table(table, path)
    return path


def own_path(folder: Path, name: str) -> Path:
    """Where jaxcal's file of this name is, or would be."""
    listed = _listed(folder)
    paths = itertools.chain([folder / name], _other_names(folder / name, "jaxcal"))
    return next(path for path in paths if path.name in listed or not path.exists())


def take_away(folder: Path, name: str, to: Path | None = None) -> None:
    """Remove jaxcal's file of this name, or move it to another folder. One that the user has changed stays."""
    listed, path = _listed(folder), own_path(folder, name)
    if path.exists() and listed.pop(path.name) in (None, file_digest(path)):
        if to is None:
            path.unlink()
        else:
            with own_file(to, name) as moved:
                path.replace(moved)
        _record(folder, listed)


def result_kind(folder: Path, name: str = "result.json") -> str:
    """What the result in a folder is, such as ``"fit"``, or an empty text."""
    try:
        return str(json.loads((folder / name).read_bytes())["kind"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def _listed(folder: Path) -> dict[str, str | None]:
    """Each file by name, with its digest where that is known."""
    try:
        content = json.loads((folder / _LIST).read_bytes())
        version, files = content["version"], dict(content["files"])
    except (OSError, ValueError, LookupError, TypeError):
        whole = [name for names in _SETS if all((folder / name).exists() for name in names) for name in names]
        return dict.fromkeys(whole + ["draws.csv"] * (result_kind(folder) == "calibration"))
    check_format(folder / _LIST, version, _VERSION)
    return files


def _record(folder: Path, files: dict[str, str | None]) -> None:
    write_json({"version": _VERSION, "files": files}, folder / _LIST)


def _other_names(path: Path, word: str) -> Iterator[Path]:
    for number in itertools.count(1):
        yield path.with_stem(f"{path.stem}-{word}{number if number > 1 else ''}")
