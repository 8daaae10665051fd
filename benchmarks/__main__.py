"""``python -m benchmarks [NAME...]`` runs benchmarks, stores their figures, and updates docs/benchmarks.md."""

import argparse
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

from benchmarks import page
from benchmarks.harness import RESULTS, measure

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


def show(name: str) -> None:
    if not (records := sorted(path.stem for path in RESULTS.glob("*.json") if path.stem.split("@")[0] == name)):
        print(f"== {name} has no stored result.\n")
    for record in records:
        result = page.stored(record)
        setting = "; ".join(f"{key} {value}" for key, value in result["environment"].items())
        print(f"== {record} ({setting})", result["method"], "", *page.rows(record), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--show", action="store_true", help="print the stored results, and measure nothing")
    parser.add_argument("--page-only", action="store_true", help="write the page, and measure nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    names = arguments.names or NAMES
    if arguments.show:
        for name in names:
            show(name)
        return
    failed = [] if arguments.page_only else [name for name in names if not succeeds(name)]
    try:
        page.write()
    except LookupError as error:
        raise SystemExit(f"The results are stored, but the page was not written. {error}") from None
    if failed:
        raise SystemExit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
