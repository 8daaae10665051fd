"""The cost of a fresh Python process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ROOT

JAXCAL = ["-m", "jaxcal.cli"]


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    printed: str


def cost(*arguments: object, folder: Path | str = ROOT, **environment: str) -> Cost:
    """Run Python with these arguments, free of any compilation cache set for this process."""
    inherited = {key: value for key, value in os.environ.items() if "CACHE" not in key or not key.startswith("JAX")}
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    environment = inherited | {"PYTHONPATH": str(ROOT)} | environment
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, printed)


def beside_baseline(module: str, call: str) -> list:
    """The value of a call in a fresh process, with this checkout's jaxcal and with that of ``JAXCAL_BASELINE``."""
    script = (
        "import json, sys; sys.path.insert(0, sys.argv[1]); import jaxcal; del sys.path[0]; jaxcal.emulate; "
        f"from {module} import *; print(json.dumps({call}))"
    )
    return [root and json.loads(cost("-c", script, root).printed) for root in (ROOT, os.environ.get("JAXCAL_BASELINE"))]
