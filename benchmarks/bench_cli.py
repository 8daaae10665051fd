"""The command line

Each command runs in a new process, and its figure is the CPU time of that process over all threads, which on an idle
machine is no less than its wall time. Start-up figures are the least of five. The demo runs with an empty compilation
cache (cold), then in a new folder with the cache that the first left (warm), then once more on its finished study.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row
from benchmarks.processes import JAXCAL, cost


def run() -> Iterator[Row]:
    def start_up(*arguments: str) -> float:
        return min(cost(*arguments).cpu for _ in range(5))

    peer = start_up("-c", "import jax")
    yield Row("import jaxcal", "CPU seconds", start_up("-c", "import jaxcal"), "import jax", peer, "under half")
    yield Row("jaxcal --help", "CPU seconds", start_up(*JAXCAL, "--help"), "import jax", peer, "under half")
    with TemporaryDirectory() as scratch:
        for case, folder in {"cold": "first", "warm": "second", "finished study": "second"}.items():
            spent = cost(*JAXCAL, "demo", "--out", Path(scratch, folder), XDG_CACHE_HOME=scratch)
            yield Row(f"jaxcal demo, {case}", "CPU seconds", spent.cpu, target="about 60 or less")
            yield Row(f"jaxcal demo, {case}", "peak MB", spent.megabytes, target="under 2000")
        for command in ("check", "fit"):
            arguments = [command, Path(scratch, "first/study.toml"), "--out", Path(scratch, command)]
            yield Row(
                f"jaxcal {command}, demo study", "CPU seconds", cost(*JAXCAL, *arguments, XDG_CACHE_HOME=scratch).cpu
            )
