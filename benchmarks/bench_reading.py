"""Reading a large log

A CSV log of 500 MB, with a time column and 19 channels, is read by ``read_series`` and by ``pandas.read_csv``, and
so is one a tenth of that size. ``read_series`` also finds the encoding, the dialect and the header, and checks the
times and every value. Each reading runs in a fresh process. The figures are the least CPU time of three readings,
over all threads, and the peak memory of the process.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import Row

PEER = "pandas.read_csv"
READ = """
import resource, sys, time
import pandas
from jaxcal import read_series
path, times = sys.argv[1], []
for _ in range(3):
    start = time.process_time()
    {call}
    times.append(time.process_time() - start)
print(min(times), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def write_log(path: Path, megabytes: int) -> None:
    rows = [",".join(f"{value:.6f}" for value in row) for row in np.random.default_rng(0).normal(50, 20, (5000, 19))]
    with path.open("w") as file:
        file.write(",".join(["time", *(f"channel{k}" for k in range(19))]) + "\n")
        done = 0
        while file.tell() < megabytes * 1e6:
            file.writelines(f"{k / 1000:.3f},{row}\n" for k, row in enumerate(rows, done))
            done += len(rows)


def measure(call: str, path: Path) -> list[float]:
    command = [sys.executable, "-c", READ.format(call=call), str(path)]
    return [float(word) for word in subprocess.check_output(command, text=True).split()]


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        for megabytes in (50, 500):
            write_log(path, megabytes)
            peer_seconds, peer_memory = measure("pandas.read_csv(path)", path)
            for case, call in {"all channels": "path", "2 channels": "path, 'time', ['channel3', 'channel9']"}.items():
                seconds, memory = measure(f"read_series({call})", path)
                target = "within 1.5x" if megabytes == 500 else ""
                yield Row(f"{megabytes} MB, {case}", "CPU seconds", seconds, PEER, peer_seconds, target)
                yield Row(f"{megabytes} MB, {case}", "peak MB", memory, PEER, peer_memory)
