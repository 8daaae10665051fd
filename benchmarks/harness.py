"""What every benchmark shares. A benchmark is a module with ``run() -> Iterator[Row]``; its docstring is its method."""

import hashlib
import inspect
import json
import os
import platform
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from threadpoolctl import threadpool_info

from benchmarks.public_data import MissingData

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"


class Row(NamedTuple):
    """One figure. ``quantity`` names its unit, and ``peer_value`` is the same quantity for ``peer``."""

    case: str
    quantity: str
    value: float
    peer: str = ""
    peer_value: float | None = None
    target: str = ""

    def __str__(self) -> str:
        peer = "" if self.peer_value is None else f"; {self.peer} {self.peer_value:.4g}"
        return f"{self.case}: {self.quantity} {self.value:.4g}{peer}" + f"; target {self.target}" * bool(self.target)


class Gap(NamedTuple):
    """Stands for rows that could not be measured."""

    reason: str
    failed: bool = False

    def __str__(self) -> str:
        return f"FAILED\n{self.reason}" if self.failed else f"Skipped, as {self.reason}"


def separately(*parts: Iterable[Row | Gap]) -> Iterator[Row | Gap]:
    """The rows of several generators. One that lacks its data or its peer, or that fails, does not end the others."""
    for part in parts:
        try:
            yield from part
        except MissingData as reason:
            yield Gap(str(reason))
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith(("jaxcal", "benchmarks")):
                yield Gap(f"it needs {error.name}. See benchmarks/requirements.txt.")
            else:
                yield Gap(traceback.format_exc(), failed=True)


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least time that ``work`` takes: CPU seconds on a CPU, and wall seconds on an accelerator."""
    import jax

    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    times = []
    for _ in range(repeats):
        start = clock()
        jax.block_until_ready(work())
        times.append(clock() - start)
    return min(times)


def environment() -> dict[str, str]:
    """The hardware and the library versions behind a result."""
    import jax

    device = jax.devices()[0].device_kind
    versions = {name: metadata.version(name) for name in ("jaxcal", "jax", "numpy", "scipy")}
    hardware = f"{platform.machine()}, {os.cpu_count()} cores, JAX on {device}"
    threads = max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default="unknown")
    return {"hardware": hardware, "BLAS threads": str(threads), "python": platform.python_version(), **versions}


def record_name(name: str) -> str:
    """Each kind of accelerator has a record of its own, beside the CPU's."""
    import jax

    device = jax.devices()[0]
    return name if device.platform == "cpu" else f"{name}@{re.sub('[^a-z0-9]+', '-', device.device_kind.lower())}"


def digest(files: Iterable[Path], extra: str = "") -> str:
    """A short hash of source files."""
    texts = [file.read_text("utf-8") if file.exists() else "" for file in files]
    return hashlib.sha256("\0".join([*texts, extra]).encode()).hexdigest()[:16]


def loaded_sources(whole_package: bool = False) -> dict[str, Any]:
    """The project's files that this process has imported, and their hash."""
    names = {name for name in sys.modules if name.split(".")[0] in ("jaxcal", "benchmarks", "experiments")}
    paths = {Path(inspect.getfile(sys.modules[name])) for name in names - {"benchmarks.page"}}
    paths |= set(ROOT.glob("jaxcal/**/*.py") if whole_package else ())
    files = sorted({Path(os.path.relpath(path, ROOT)).as_posix() for path in paths})
    return {"files": files, "digest": digest(ROOT / file for file in files)}


def is_current(result: dict[str, Any]) -> bool:
    """Whether none of the code that made a stored result has changed."""
    sources = result.get("sources")
    return sources is not None and sources["digest"] == digest(ROOT / file for file in sources["files"])


def measure(name: str, folder: Path = RESULTS) -> bool:
    """Run a benchmark, store its rows, and say whether nothing failed."""
    module_name, rows, gaps = f"benchmarks.bench_{name}", [], []

    def everything() -> Iterator[Row | Gap]:
        yield from import_module(module_name).run()

    for found in separately(everything()):
        print(found, flush=True)
        (gaps if isinstance(found, Gap) else rows).append(found._asdict())
    if rows:
        path = folder / f"{record_name(name)}.json"
        if gaps and path.exists():
            rows = _with_recorded(rows, json.loads(path.read_text("utf-8")))
        result = {"method": inspect.getdoc(import_module(module_name)), "environment": environment(), "rows": rows}
        if not any("environment" in row for row in rows):  # no row is left from an earlier run
            # What other processes have imported is not known.
            result["sources"] = loaded_sources(whole_package=os.times().children_user > 1)
        path.write_text(json.dumps(result, indent=1, default=float) + "\n", "utf-8")
    return not any(gap["failed"] for gap in gaps)


def _with_recorded(rows: list[dict], recorded: dict) -> list[dict]:
    """The recorded rows, with each that was measured again replaced. The others keep their own environment."""
    fresh, merged = list(rows), []
    for old in recorded["rows"]:
        same = [row for row in fresh if (row["case"], row["quantity"]) == (old["case"], old["quantity"])]
        merged.append(fresh.pop(fresh.index(same[0])) if same else {"environment": recorded["environment"]} | old)
    return merged + fresh
