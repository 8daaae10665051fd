"""docs/benchmarks.md and the README's headline figures, from the prose beside this file and the stored results."""

import json
import re
from importlib import metadata

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from benchmarks.harness import RESULTS, ROOT, Row

PAGE, README = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"
GROUPS = {"reference": r"^[a-z0-9-]+$", "development": r"\(development\)", "held out": r"\(held out\)", "NIST": "^NIST"}


def stored(name: str) -> dict:
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def rows(name: str, case: str = "", quantity: str = "") -> list[Row]:
    """The stored rows whose case and quantity match these patterns."""
    every = (Row(*(row[field] for field in Row._fields)) for row in stored(name)["rows"])
    if found := [row for row in every if re.search(case, row.case) and re.search(quantity, row.quantity)]:
        return found
    raise LookupError(f"{name}.json has no row for {case!r} and {quantity!r}. Bring benchmarks/*.md up to date.")


def older() -> list[str]:
    """The benchmarks that were last run on an earlier version."""
    versions = {path.stem: stored(path.stem)["environment"]["jaxcal"] for path in sorted(RESULTS.glob("*.json"))}
    return [f"`{name}`" for name, version in versions.items() if version != metadata.version("jaxcal")]


def searches(case: str = "|".join(GROUPS.values())) -> list[Row]:
    """The runs that `fit` and the best peer need, one row per problem."""
    return rows("runs", case, r"^runs to within [\d.]+%$")


def figure(value: float, digits: int = 2) -> str:
    """Rounded to significant digits, but never within the whole part."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def text(prose: str = "page.md") -> str:
    def span(values: list[float], digits: int = 2) -> str:
        return " to ".join(dict.fromkeys(figure(end, digits) for end in (min(values), max(values))))

    pages = Environment(undefined=StrictUndefined, keep_trailing_newline=True)
    pages.filters |= {
        "n": figure,
        "span": span,
        "median": np.median,
        "values": lambda found: [row.value for row in found],
        "gains": lambda found: [row.peer_value / row.value for row in found],
        "gain": lambda row: row.peer_value / row.value,
    }
    template = pages.from_string((ROOT / "benchmarks" / prose).read_text("utf-8"))
    return template.render(rows=rows, row=lambda *keys: rows(*keys)[0], searches=searches, stored=stored, older=older)


def readme() -> str:
    """The README, with the stored results in its table of headline figures."""
    start, heading, rest = README.read_text("utf-8").partition("## Headline figures\n\n")
    return start + heading + text("headline.md") + rest[rest.index("\n\n") + 1 :]


def write() -> None:
    PAGE.write_text(text(), "utf-8")
    README.write_text(readme(), "utf-8")
    axes = Figure(figsize=(4.6, 4), layout="constrained").subplots()
    for (group, case), marker in zip(GROUPS.items(), "osD^", strict=True):
        points = np.array([(row.peer_value, row.value) for row in searches(case)])
        axes.loglog(*points.T, marker, markersize=5, alpha=0.8, label=group)
    ends = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
    axes.plot(ends, ends, "k--", linewidth=0.8)
    axes.set(xlim=ends, ylim=ends, xlabel="runs that the best peer needs", ylabel="runs that jaxcal needs")
    axes.legend(frameon=False)
    axes.figure.savefig(PAGE.with_name("benchmarks-runs.png"), dpi=110)
