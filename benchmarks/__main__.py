"""``python -m benchmarks [NAME...]`` runs benchmarks, and stores their figures in benchmarks/results."""

import argparse
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import measure

HERE = Path(__file__).parent
NAMES = [name.removeprefix("bench_") for _, name, _ in pkgutil.iter_modules([str(HERE)]) if name.startswith("bench_")]


def succeeds(name: str) -> bool:
    """Run one benchmark in a process of its own, since a peak of memory passes to all that follows it."""
    print(f"== {name}", flush=True)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return process.submit(measure, name).result()
        except BrokenProcessPool:
            print("FAILED, as its process died. It may have run out of memory.", flush=True)
            return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    if failed := [name for name in arguments.names or NAMES if not succeeds(name)]:
        raise SystemExit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
