"""A simulator's identity: a number or a digest for each named part, so that a refusal can say what changed.

Text is kept only as a digest, because it may be a password.
"""

import hashlib
import site
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    str(Path(__file__).parents[1]),
    "<frozen",
)
_MAX_HASHED_BYTES = 2**28
_FILE = "file"


def digest(content: str | bytes) -> str:
    """A short name for some content."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return "#" + hashlib.sha256(data).hexdigest()[:12]


def file_digest(path: str | PurePath) -> str | None:
    """The digest of a file's content, or None where there is no such file."""
    try:
        if not Path(path).is_file():
            return None
        if (size := Path(path).stat().st_size) > _MAX_HASHED_BYTES:
            return f"{_FILE}#{size}"
        with Path(path).open("rb") as file:
            return f"{_FILE}#" + hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError:
        return None


def files_digest(paths: Iterable[str | PurePath]) -> str:
    """One digest for the contents of several files."""
    return _FILE + digest(repr([file_digest(path) for path in paths]))


def is_library(filename: str | None) -> bool:
    """Whether a source file is installed software rather than the user's own."""
    return filename is None or filename.startswith(_LIBRARIES)


def changed_parts(before: Mapping[str, str], after: Mapping[str, str], ignored: Iterable[str] = ()) -> list[str]:
    """The parts that differ. A part that only one side has always shows in another: a length, keys or code."""
    ignored = set(ignored)
    items_of_logs = tuple(part[:-1] for part in ignored if part.endswith("[]"))
    differing = (part for part in before if part in after and before[part] != after[part])
    return [part for part in differing if part not in ignored and not part.startswith(items_of_logs)]


def state_parts(before: Mapping[str, str], after: Mapping[str, str], *, files: bool = True) -> set[str]:
    """The parts that runs changed or made. They are counters, logs and caches, and do not define the simulator.

    Without ``files``, a file that changed is not one of them: over a whole study, the user may have edited it.
    """
    moved = {part for part in after if before.get(part) != after[part]}
    moved = {part for part in moved if files or not before.get(part, "").startswith(_FILE)}
    items_of_logs = tuple(part[:-1] for part in moved if part.endswith("[]"))
    return {part for part in moved if part.endswith("[]") or not part.startswith(items_of_logs)}
