"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from jaxcal.errors import JaxcalError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a draft to write, which takes the place of ``path`` once the block succeeds. Missing folders are made."""
    try:
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".draft-") as folder:
            yield (draft := Path(folder, target.name))
            draft.replace(target)
    except OSError as error:
        raise JaxcalError(
            f"Cannot write {path}: {error.strerror}. Give the name of a file that can be written."
        ) from error
