"""The files that jaxcal has written to a folder. It replaces or removes no others."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcal.cli.migrations import unlisted_files
from jaxcal.cli.terminal import say
from jaxcal.data.files import replacing, write_table
from jaxcal.runs.store.identity import file_digest
from jaxcal.workflow.file_lists import Files, is_edited, read_list, write_list

if TYPE_CHECKING:
    import pandas as pd

_LIST = ".jaxcal-files.json"


@contextmanager
def own_file(folder: Path, name: str) -> Iterator[Path]:
    """Give the path at which to write ``name``. If the user has a file of that name, the path gets another name."""
    listed = _listed(folder)
    path = own_path(folder, name)
    if path.name != name:
        say(f"{folder / name} was not written by jaxcal and is left as it is. The new file is {path.name}.")
    if path.exists() and is_edited(path, listed[path.name]):
        kept = next(other for other in _other_names(path, "edited") if not other.exists())
        say(f"{path} was changed after jaxcal wrote it, and is kept as {path.rename(kept).name}.")
    write_list(folder / _LIST, listed | {path.name: None})  # so that it is known as ours even after a kill
    yield path
    write_list(folder / _LIST, listed | {path.name: file_digest(path)})


def save_table(table: "pd.DataFrame", folder: Path, name: str) -> Path:
    """Write a table as jaxcal's file of this name, and return its path."""
    with own_file(folder, name) as path:
        write_table(table, path)
    return path


def amend(folder: Path, name: str, change: Callable[[str], str]) -> None:
    """Change the text of jaxcal's file of this name, unless it is gone or the user has edited it."""
    path = own_path(folder, name)
    if path.is_file() and not is_edited(path, _listed(folder)[path.name]):
        text = path.read_bytes().decode(errors="surrogateescape")
        if (changed := change(text)) != text:
            with own_file(folder, name), replacing(path) as draft:
                draft.write_bytes(changed.encode(errors="surrogateescape"))


def own_path(folder: Path, name: str) -> Path:
    """Where jaxcal's file of this name is, or would be."""
    listed = _listed(folder)
    paths = itertools.chain([folder / name], _other_names(folder / name, "jaxcal"))
    return next(path for path in paths if path.name in listed or not path.exists())


def take_away(folder: Path, name: str, to: Path | None = None) -> bool:
    """Remove jaxcal's file of this name, or move it to another folder. Return whether there was one to take."""
    listed, path = _listed(folder), own_path(folder, name)
    if not path.exists():
        return False
    if is_edited(path, listed.pop(path.name)):
        say(f"{path} is out of date. It was changed after jaxcal wrote it, so it is left as it is.")
        return False
    if to is None:
        path.unlink()
    else:
        with own_file(to, name) as moved:
            path.replace(moved)
    write_list(folder / _LIST, listed)
    return True


def _listed(folder: Path) -> Files:
    files = read_list(folder / _LIST)
    return unlisted_files(folder) if files is None else files


def _other_names(path: Path, word: str) -> Iterator[Path]:
    for number in itertools.count(1):
        yield path.with_stem(f"{path.stem}-{word}{number if number > 1 else ''}")
