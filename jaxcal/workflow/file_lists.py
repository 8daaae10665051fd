"""A list, in a folder, of the files that jaxcal has written there."""

import json
from pathlib import Path

from jaxcal.data.files import write_json
from jaxcal.errors import check_format

Files = dict[str, str | None]
"""Each file by its path within the folder, with its digest where that is known."""

_VERSION = 1


def read_list(path: Path) -> Files | None:
    """None if there is no list that can be read."""
    try:
        content = json.loads(path.read_bytes())
        version, files = content["version"], dict(content["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_format(path, version, _VERSION)
    return {name: one for name, one in files.items() if not Path(name).anchor and ".." not in Path(name).parts}


def write_list(path: Path, files: Files) -> None:
    write_json({"version": _VERSION, "files": files}, path)
