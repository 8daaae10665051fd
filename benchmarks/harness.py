"""What every benchmark shares. A benchmark is a module with ``run() -> Iterator[Row]``; its docstring is its method."""

import inspect
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("JAXCAL_DATA", ROOT.parent / "shared" / "data"))


class Row(NamedTuple):
    """One figure. ``quantity`` names its unit, and ``peer_value`` is the same quantity for ``peer``."""

    case: str
    quantity: str
    value: float
    peer: str = ""
    peer_value: float | None = None
    target: str = ""


def yardstick(module: str) -> ModuleType:
    """A module of the yardstick, which lies beside the public data."""
    folder = str(DATA.parent / "yardstick")
    if folder not in sys.path:
        sys.path.append(folder)
    return import_module(module)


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
    return {"hardware": hardware, "python": platform.python_version(), **versions}


def measure(name: str) -> None:
    """Run a benchmark, and store its result."""
    module = import_module(f"benchmarks.bench_{name}")
    rows = []
    for row in module.run():
        print(table_line(row), flush=True)
        rows.append(row._asdict())
    result = {"method": inspect.getdoc(module), "environment": environment(), "rows": rows}
    (ROOT / "benchmarks/results" / f"{name}.json").write_text(
        json.dumps(result, indent=1, default=float) + "\n", "utf-8"
    )


def table_line(row: Row) -> str:
    peer = "" if row.peer_value is None else f"{row.peer_value:.4g}"
    ratio = f"{row.peer_value / row.value:.3g}x" if row.peer_value is not None and row.value else ""
    return f"| {row.case} | {row.quantity} | {row.value:.4g} | {row.peer} | {peer} | {ratio} | {row.target} |"
