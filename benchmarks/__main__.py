"""``python -m benchmarks [NAME...]`` runs benchmarks, and writes docs/benchmarks.md from all results."""

import argparse
import json
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import ROOT, Row, measure, table_line

HERE = Path(__file__).parent
NAMES = [name.removeprefix("bench_") for _, name, _ in pkgutil.iter_modules([str(HERE)]) if name.startswith("bench_")]
INTRODUCTION = """# Benchmarks

`python -m benchmarks [NAME...]` measures these figures on the device that JAX finds, and writes this page.
Install the peers first, with `pip install ".[dev]" -r benchmarks/requirements.txt`.
Each peer runs beside jaxcal in the same command, unless the method says that its figure is recorded.
The ratio is the peer's figure over jaxcal's. GPU and TPU speeds are unmeasured unless a section names such a device.
"""


def table_lines(rows: list[Row]) -> list[str]:
    """A line for each figure. Where every case has the same quantities and nothing to compare with, a line for each."""
    cases, quantities = (list(dict.fromkeys(row[field] for row in rows)) for field in (0, 1))
    if len(rows) < len(cases) * len(quantities) or any(row.peer or row.target for row in rows):
        head = "| Case | Quantity | jaxcal | Peer | Peer's figure | Ratio | Target |\n|---|---|--:|---|--:|--:|---|"
        return [head, *map(table_line, rows)]
    cells = {row[:2]: f"{float(f'{row.value:.3g}'):g}" for row in rows}
    body = [[case, *(cells[case, quantity] for quantity in quantities)] for case in cases]
    return [f"| {' | '.join(line)} |" for line in [["Case", *quantities], ["---", *["--:"] * len(quantities)], *body]]


def section(path: Path) -> str:
    result = json.loads(path.read_text("utf-8"))
    title, _, method = result["method"].partition("\n")
    setting = "; ".join(f"{key} {value}" for key, value in result["environment"].items())
    table = "\n".join(table_lines([Row(**row) for row in result["rows"]]))
    return f"## {title.rstrip('.')}\n\n{method.strip()}\n\n`python -m benchmarks {path.stem}`: {setting}.\n\n{table}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--page-only", action="store_true", help="write the page from the stored results")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(NAMES)}")
    (HERE / "results").mkdir(exist_ok=True)
    for name in [] if arguments.page_only else arguments.names or NAMES:
        # A process each, since a peak of memory passes to all that follows it.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(measure, name).result()
    sections = map(section, sorted((HERE / "results").glob("*.json")))
    (ROOT / "docs" / "benchmarks.md").write_text("\n".join([INTRODUCTION, *sections]), "utf-8")
