"""Where a run keeps its files, so that they can be read and removed even if the run is killed."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

SCRATCH_VARIABLE = "JAXCAL_SCRATCH"
_TAIL_BYTES = 16_000


def run_folder() -> tempfile.TemporaryDirectory[str]:
    """A fresh folder for one run."""
    return tempfile.TemporaryDirectory(
        prefix="jaxcal-run-", dir=os.environ.get(SCRATCH_VARIABLE), ignore_cleanup_errors=True
    )


def copy_into(folder: Path, paths: Iterable[Path]) -> None:
    """Copy files and whole folders, under their own names."""
    for path in paths:
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)


def read_logs(folder: Path) -> str:
    """The ends of the logs in a folder and in those just below it, each under its title."""
    sections = []
    for log in sorted([*folder.glob("*/jaxcal-*.log"), *folder.glob("jaxcal-*.log")]):
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            if text := file.read().decode(errors="replace").strip():
                sections.append(f"--- {log.stem.removeprefix('jaxcal-')} ---\n{text}")
    return "\n".join(sections)
