"""The cheap part of a simulator's identity: digests of its source and of the files that the user named.

They can say what changed. Every other change is found by making a stored run again.
"""

import ast
import functools
import hashlib
import inspect
import os
import site
import sysconfig
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from tokenize import TokenError
from typing import Any

_LIBRARIES = (
    *site.getsitepackages(),
    site.getusersitepackages(),
    sysconfig.get_path("stdlib"),
    Path(__file__).parents[2],
)
_LIBRARY_PREFIXES = ("<frozen", *(f"{folder}{os.sep}" for folder in _LIBRARIES))
_LARGE_BYTES = 2**28
_FILE, _IN_FULL = "file", ", in full"


def digest(content: str | bytes) -> str:
    """A short name for some content."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return "#" + hashlib.sha256(data).hexdigest()[:12]


def file_digest(path: str | PurePath) -> str | None:
    """The digest of a file's content, or of its size if it is large. None where there is no such file."""
    try:
        if not Path(path).is_file():
            return None
        size = Path(path).stat().st_size
        return f"{_FILE}#{size if size > _LARGE_BYTES else _hashed(Path(path))}"
    except OSError:
        return None


def file_parts(files: Mapping[str, Sequence[Path]]) -> dict[str, str]:
    """The parts of a simulator's identity that stand for the contents of some files.

    A file's part holds only its size if it is large, so a further part holds the digest of its content.
    """
    parts = {}
    for part, paths in files.items():
        parts[part] = _FILE + digest(repr([file_digest(path) for path in paths]))
        with suppress(OSError):
            if large := [path for path in paths if path.is_file() and path.stat().st_size > _LARGE_BYTES]:
                parts[part + _IN_FULL] = digest(repr([_hashed_once(path, file_stamp(path)) for path in large]))
    return parts


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


@functools.lru_cache(maxsize=256)
def _hashed_once(path: Path, stamp: object) -> str:
    return _hashed(path)


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """What changes whenever a file is written, or None where there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def source_digest(function: Callable[..., Any]) -> str | None:
    """The digest of a function's arguments and body, without comments or docstring, if its source is at hand."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    if not inspect.isroutine(function):
        function = type(function).__call__
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        if not isinstance(node, ast.FunctionDef) or node.name != function.__name__:
            return None  # a lambda shares its line with other code
        if is_library(inspect.getfile(function)):
            return None
    except (OSError, TypeError, SyntaxError, IndexError, TokenError):
        return None
    body = node.body[ast.get_docstring(node) is not None :]
    return digest("\n".join(map(ast.unparse, [node.args, *body])))


def is_library(filename: str | None) -> bool:
    """Whether a source file is installed software rather than the user's own."""
    return filename is None or (filename + os.sep).startswith(_LIBRARY_PREFIXES)


def changed_parts(before: Mapping[str, str], after: Mapping[str, str], ignored: Collection[str] = ()) -> list[str]:
    """The parts that both sides have, and that differ."""
    changed = (part.removesuffix(_IN_FULL) for part in before if part in after and before[part] != after[part])
    return [part for part in dict.fromkeys(changed) if part not in ignored]
