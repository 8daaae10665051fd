"""The files that a user means by a folder."""

from pathlib import Path


def files_in(path: Path) -> list[Path]:
    """A folder's files by name, without hidden ones and editors' locks. Any other path stands for itself."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith((".", "~")))
