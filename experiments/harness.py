"""What every experiment shares.

An experiment is a module of this package with ``run(record: Record) -> None``. The first line of its docstring is its
title, and the rest is its method. Its result is ``NAME.json``, beside a ``NAME-FIGURE.png`` for each figure.
"""

import inspect
import json
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from filelock import FileLock
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.harness import ROOT, digest, environment, is_current
from benchmarks.public_data import public_data

FORMAT = 1
HERE = Path(__file__).parent
CACHE = HERE / "cache"
LIBRARIES = ("blackjax", "flax", "numpyro", "optax", "scikit-learn", "statsmodels")
Size = TypeVar("Size")


class Record:
    """Collects the result of one script. Nothing is written until the script has finished."""

    def __init__(self, name: str, quick: bool) -> None:
        self.name, self.quick = name, quick
        self._content: dict[str, Any] = {"seeds": [], "numbers": {}, "tables": {}, "figures": {}, "claims": []}
        self._figures: dict[str, Figure] = {}
        self._exports: dict[str, pd.DataFrame] = {}

    def size(self, quick: Size, full: Size) -> Size:
        """The setting for this run."""
        return quick if self.quick else full

    def seed(self, seed: int) -> int:
        """Note a seed, and return it."""
        self._content["seeds"] = sorted({*self._content["seeds"], seed})
        return seed

    def data(self, name: str) -> Path:
        """A folder of the public data. Without it, the script is skipped."""
        return public_data(name)

    def numbers(self, **values: Any) -> None:
        """Keep scalars, text, short arrays, or mappings of them."""
        self._content["numbers"].update(values)

    def table(self, name: str, rows: pd.DataFrame | list[dict[str, Any]], caption: str, *, csv: str = "") -> None:
        """Keep a table's columns, without its index. ``csv`` names a file that also gets it."""
        frame = pd.DataFrame(rows)
        self._content["tables"][name] = {"caption": caption, **frame.to_dict("split", index=False)}
        if csv:
            self._exports[csv] = frame

    def figure(self, name: str, caption: str, rows: int = 1, columns: int = 1, **options: Any) -> Any:
        """The axes of a new figure as wide as a page's text. ``options`` go to ``Figure.subplots``."""
        figure = Figure(figsize=(7.5, 0.8 + 2.1 * rows), layout="constrained")
        self.attach(name, caption, figure)
        return figure.subplots(rows, columns, **options)

    def attach(self, name: str, caption: str, figure: Figure) -> None:
        """Keep a figure that was made elsewhere."""
        file = f"{self.name}-{name}.png"
        self._content["figures"][name] = {"caption": caption, "file": file}
        self._figures[file] = figure

    def claim(
        self, source: str, claim: str, holds: Any, evidence: str, *, correction: str = "", private: bool = False
    ) -> None:
        """Judge a source's claim. ``holds`` is computed from the results, after ``correction`` if there is one.

        It is None where the results cannot tell. A stand-in cannot refute a claim about ``private`` data.
        """
        doubt = "noise" if holds is None else "private data" if private and not holds else ""
        status = "reproduced after a correction" if correction else "reproduced"
        status = "inconclusive" if doubt else status if holds else "not reproduced"
        entry = {"source": source, "claim": claim, "status": status, "doubt": doubt, "correction": correction}
        self._content["claims"].append(entry | {"evidence": evidence})

    def save(self, folder: Path, about: Mapping[str, Any]) -> None:
        """Write the figures and exports, then the JSON file that vouches for them."""
        folder.mkdir(parents=True, exist_ok=True)
        for file, figure in self._figures.items():
            figure.savefig(folder / file, dpi=160)
            Image.open(folder / file).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(folder / file)
        for file, frame in self._exports.items():
            frame.to_csv(folder / file, index=False, float_format="%.6g")
        versions = environment() | {library: metadata.version(library) for library in LIBRARIES}
        head = {"format": FORMAT, "size": self.size("quick", "full"), **about, "environment": versions}
        result = _plain({**head, **self._content, "files": [*self._figures, *self._exports]})
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in result.items())
        (folder / f"{self.name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def cached(build: Callable[..., None], *arguments: Any, uses: Iterable[str] = ()) -> Path:
    """A folder that ``build(folder, *arguments)`` fills once, for all scripts.

    It is built again when the arguments, the file that defines ``build`` or any of ``uses`` change. Those are files or
    folders of the repository, such as ``"jaxcal/surrogates"``.
    """
    files = [Path(inspect.getfile(build))]
    for part in uses:
        files += sorted((ROOT / part).rglob("*.py")) if (ROOT / part).is_dir() else [ROOT / part]
    folder = CACHE / f"{build.__name__}-{digest(files, repr(arguments))}"
    CACHE.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            build(draft, *arguments)
            draft.rename(folder)
    return folder


def up_to_date(path: Path) -> bool:
    """Whether a result is whole, and none of the code that made it has changed."""
    if not path.exists():
        return False
    result = json.loads(path.read_text("utf-8"))
    if result["format"] > FORMAT:
        raise SystemExit(f"{path} comes from a newer jaxcal. Update jaxcal, or pass --force to replace the file.")
    whole = all((path.parent / file).exists() for file in result["files"])
    return whole and is_current(result)


def _plain(value: Any) -> Any:
    """Strict JSON, which Typst needs: six significant digits, and null where a number is not finite."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return _plain(np.asarray(value).tolist()) if hasattr(value, "__array__") else value
