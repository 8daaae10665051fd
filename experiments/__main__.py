"""Run the experiments that are not up to date. Results go to experiments/results, or to experiments/quick."""

import argparse
import inspect
import os
import pkgutil
import traceback
from importlib import import_module
from pathlib import Path

import experiments
from benchmarks.harness import loaded_sources
from benchmarks.public_data import MissingData
from experiments.harness import HERE, Record, up_to_date


def script_names() -> list[str]:
    modules = pkgutil.iter_modules(experiments.__path__)
    return [name for _, name, is_package in modules if not is_package and name not in ("__main__", "harness")]


def cpu_seconds() -> float:
    """Of this process and its finished children."""
    return sum(os.times()[:4])


def run_script(name: str, folder: Path, quick: bool) -> str:
    record, start = Record(name, quick), cpu_seconds()
    module = import_module(f"experiments.{name}")
    try:
        module.run(record)
    except MissingData as reason:
        return f"skipped, as {reason}"
    title, _, method = (inspect.getdoc(module) or name).partition("\n")
    spent = cpu_seconds() - start
    record.save(folder, {"title": title, "method": method.strip(), "cpu_seconds": spent, "sources": loaded_sources()})
    return f"wrote {folder / name}.json in {spent:.0f} CPU seconds"


def main(argv: list[str] | None = None, home: Path = HERE) -> int:
    names = script_names()
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--quick", action="store_true", help="run at a size that takes seconds")
    parser.add_argument("--force", action="store_true", help="run even what is up to date")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.names) - set(names):
        parser.error(f"no experiment {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    folder, failed = home / ("quick" if arguments.quick else "results"), False
    for name in arguments.names or names:
        if not arguments.force and up_to_date(folder / f"{name}.json"):
            outcome = "up to date"
        else:
            try:
                outcome = run_script(name, folder, arguments.quick)
            except Exception:  # one broken script must not cost the hours that the others take
                outcome, failed = f"FAILED\n{traceback.format_exc()}", True
        print(f"{name}: {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
