"""The command line

Each command runs in a new process, and its figure is the CPU time of that process over all threads, which on an idle
machine is no less than its wall time. Start-up figures are the least of five. The demo runs with an empty compilation
cache (cold), then in a new folder with the cache that the first left (warm), then once more on its finished study.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row

JAXCAL = ["-m", "jaxcal.cli"]


def cost(*arguments: object, **environment: str) -> tuple[float, float]:
    """The CPU seconds and peak megabytes of a Python process, free of any compilation cache set for this one."""
    inherited = {key: value for key, value in os.environ.items() if "CACHE" not in key or not key.startswith("JAX")}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=inherited | environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run() -> Iterator[Row]:
    def start_up(*arguments: str) -> float:
        return min(cost(*arguments)[0] for _ in range(5))

    peer = start_up("-c", "import jax")
    yield Row("import jaxcal", "CPU seconds", start_up("-c", "import jaxcal"), "import jax", peer, "under half")
    yield Row("jaxcal --help", "CPU seconds", start_up(*JAXCAL, "--help"), "import jax", peer, "under half")
    with TemporaryDirectory() as scratch:
        for case, folder in {"cold": "first", "warm": "second", "finished study": "second"}.items():
            seconds, memory = cost(*JAXCAL, "demo", "--out", Path(scratch, folder), XDG_CACHE_HOME=scratch)
            yield Row(f"jaxcal demo, {case}", "CPU seconds", seconds, target="about 60 or less")
            yield Row(f"jaxcal demo, {case}", "peak MB", memory, target="under 2000")
        for command in ("check", "fit"):
            arguments = [command, Path(scratch, "first/study.toml"), "--out", Path(scratch, command)]
            yield Row(
                f"jaxcal {command}, demo study", "CPU seconds", cost(*JAXCAL, *arguments, XDG_CACHE_HOME=scratch)[0]
            )
