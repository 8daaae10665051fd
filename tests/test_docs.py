"""Every ``python`` block of a page runs, in order, in one namespace and an empty folder. A ``py`` block is not run.

A page that links to the tutorial's car goes on from the tutorial's first block, which defines it.
"""

import json
import re
import statistics
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import jaxcal
from benchmarks import page as figures

ROOT = Path(__file__).resolve().parents[1]
TUTORIAL, LINK_TO_THE_CAR = ROOT / "docs/tutorial.md", "(tutorial.md#a-simulator-and-two-logs)"


def python_blocks(page):
    """Each block, padded so that a traceback gives its line on the page."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    fences = [token for token in tokens if token.type == "fence" and token.info.strip() == "python"]
    return ["\n" * (fence.map[0] + 1) + fence.content for fence in fences]


def run_page(page):
    namespace = {"__name__": "__main__"}
    if LINK_TO_THE_CAR in page.read_text(encoding="utf-8"):
        exec(compile(python_blocks(TUTORIAL)[0], str(TUTORIAL), "exec"), namespace)
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_a_broken_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n\n```py\nnot code at all\n```\n\n```python\n1 / x\n```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page)
    assert caught.traceback[-1].lineno + 1 == 10


def test_the_api_page_lists_every_top_level_name():
    listed = set(re.findall(r":: jaxcal\.(\w+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE))
    assert {name for name in jaxcal.__all__ if not (ROOT / "jaxcal" / name).is_dir()} <= listed


def test_the_readmes_headline_figures_are_the_stored_results():
    assert (ROOT / "README.md").read_text("utf-8") == figures.readme(), "Run `python -m benchmarks --page-only`."


@pytest.mark.parametrize("name", ["README.md", "docs/benchmarks.md"])
def test_the_first_figures_are_the_overall_and_the_median_gain_in_runs(name):
    rows = json.loads((ROOT / "benchmarks/results/runs.json").read_text("utf-8"))["rows"]
    held_out = [row for row in rows if "(held out)" in row["case"] and row["quantity"] == "runs to within 1%"]
    gains = [row["peer_value"] / row["value"] for row in held_out]
    printed = re.findall(r"([\d.]+) times", (ROOT / name).read_text("utf-8"))[:2]
    exact = statistics.geometric_mean(gains), statistics.median(gains)
    assert [*map(float, printed)] == pytest.approx(exact, abs=0.051)
