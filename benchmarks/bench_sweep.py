"""Every feature, at its usual size and at ten times that

The simulator is a servo with six parameters and three channels, which costs almost nothing, and the options are the
defaults. Each job has a fresh process, and is timed once, in wall seconds. In Python, cold is the
first call, with the imports and compiling that it sets off, and warm is the second. For a command, cold has an empty
compilation cache and warm has the cache that the first left; both include Python's start. The larger job multiplies
the number in the job's name by ten. Memory is the peak of the whole process.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row
from benchmarks.processes import JAXCAL, cost
from benchmarks.sweep.commands import COMMANDS
from benchmarks.sweep.jobs import PYTHON


def python_job(name: str, scale: int, scratch: Path) -> tuple[float, float, float]:
    spent = cost("-m", "benchmarks.sweep.jobs", name, scale, folder=scratch)
    cold, warm = map(float, spent.printed.split()[-2:])
    return cold, warm, spent.megabytes


def command_job(name: str, scale: int, scratch: Path) -> tuple[float, float, float]:
    (inputs := scratch / "inputs").mkdir()
    cost("-m", "benchmarks.sweep.commands", name, scale, folder=inputs)
    arguments = (inputs / "arguments.txt").read_text("utf-8").splitlines()
    cold, warm = (
        cost(*JAXCAL, *arguments, folder=shutil.copytree(inputs, scratch / copy), XDG_CACHE_HOME=str(scratch))
        for copy in ("cold", "warm")
    )
    return cold.wall, warm.wall, cold.megabytes


JOBS = {name: (python_job, name) for name in PYTHON} | {f"jaxcal {name}": (command_job, name) for name in COMMANDS}


def rows(case: str) -> Iterator[Row]:
    measure, name = JOBS[case]
    for scale, size in {1: "", 10: ", ten times"}.items():
        with TemporaryDirectory() as scratch:
            figures = measure(name, scale, Path(scratch))
        for quantity, value in zip(("cold seconds", "warm seconds", "peak MB"), figures, strict=True):
            yield Row(case, quantity + size, value)


def run() -> Iterator[Row]:
    for case in JOBS:
        yield from rows(case)
