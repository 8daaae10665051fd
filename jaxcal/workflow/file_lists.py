"""A list, in a folder, of the files that jaxcal has written there."""

from pathlib import Path

from jaxcal.data.files import read_json, write_json
from jaxcal.errors import check_format
from jaxcal.runs.store.identity import file_digest

Files = dict[str, str | None]
"""Each file by its path within the folder, with its digest where that is known."""

_VERSION = 1


def read_list(path: Path) -> Files | None:
    """The list in a file, without paths that lead out of its folder. None if there is no readable list."""
    content = read_json(path)
    version, files = content.get("version"), content.get("files")
    if not (isinstance(version, int) and isinstance(files, dict)):
        return None
    check_format(path, version, _VERSION)
    return {name: one for name, one in files.items() if not Path(name).anchor and ".." not in Path(name).parts}


def is_edited(path: Path, listed_digest: str | None) -> bool:
    """Whether a listed file has changed since jaxcal wrote it. Without a digest, it is taken to be as written."""
    return listed_digest not in (None, file_digest(path))


def write_list(path: Path, files: Files) -> None:
    write_json({"version": _VERSION, "files": files}, path)
