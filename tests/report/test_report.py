import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxcal
from benchmarks.made_up_results import as_fit, made_up_calibration
from jaxcal.report import tables
from jaxcal.report.page import Code, Facts, Notice, Section, Table, render_page
from jaxcal.report.series import analyse_series

AWKWARD = ["<script>alert(1)</script>", "=1+1", "a$b_{c", "$a_{$"]
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --window-size=1000,800"
PROBE = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((node) => node.textContent);
  document.body.textContent = JSON.stringify({
    headings: texts("h2"), cells: texts("td"), plotted: texts("svg text"), scripts: all("script").length,
    requests: performance.getEntriesByType("resource").map((entry) => entry.name),
    overflowing: all("html, .table").filter((node) => node.scrollWidth > node.clientWidth).length,
    smallestPlot: Math.min(...all("svg").map((node) => node.getBoundingClientRect().height)),
  });
})</script>"""


def headings(page):
    return [html.unescape(title) for title in re.findall("<h2>(.*?)</h2>", page)]


def chromium(page, *arguments):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [program, *FLAGS.split(), *as_root, f"--user-data-dir={page}-profile", *arguments, page.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A report of 30 parameters, 8 experiments and 100,000 samples, with awkward names for all three."""
    names, experiments = (AWKWARD + [f"{kind} {i}" for i in range(n)] for kind, n in (("parameter", 26), ("test", 4)))
    result = made_up_calibration(names, AWKWARD[:2], experiments, samples=6250, runs=2000, start=1.7e9)
    return result.report(tmp_path_factory.mktemp("report") / "report.html")


def test_a_large_report_is_small_and_refers_to_nothing_outside(large):
    page = large.read_text(encoding="utf-8")
    assert large.stat().st_size < 5e6
    assert {target[:1] for target in re.findall(r"url\((.*?)\)", page)} == {"#"}
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:href|src)="(.*?)"', page))
    assert "These are the 8 of 16 channels that fit worst" in page


def test_in_a_browser_names_are_text_nothing_is_fetched_and_nothing_overflows(large):
    # The content policy would block the probe. Without it, the page also shows that it does not rely on the policy.
    page, removed = re.subn(r'<meta http-equiv="Content-Security-Policy".*?>', PROBE, large.read_text(encoding="utf-8"))
    assert removed == 1
    (probed := large.with_name("probed.html")).write_text(page, encoding="utf-8")
    seen = json.loads(html.unescape(re.search("<body.*?>(.*)</body>", chromium(probed, "--dump-dom"), re.S)[1]))
    assert seen["headings"] == [
        *("Verdict", "Parameters", "Fit", "Residuals", "Prior and posterior", "Pairs", "Sensitivity"),
        *("Emulator's error", "Progress", "Failed runs", "To repeat the study"),
    ]
    assert set(AWKWARD) <= set(seen["cells"]) & set(seen["plotted"])
    assert "=1+1 · a$b_{c" in seen["plotted"]
    assert (seen["scripts"], seen["requests"], seen["overflowing"]) == (1, [], 0)
    assert seen["smallestPlot"] > 100


def test_the_printed_report_opens_with_the_verdict_and_every_parameter(large):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on PATH")
    chromium(large, f"--print-to-pdf={large}.pdf", "--no-pdf-header-footer")
    text = subprocess.run(["pdftotext", f"{large}.pdf", "-"], capture_output=True, encoding="utf-8", check=True).stdout
    pages = text.split("\f")
    assert all(words in pages[0] for words in ("The posterior has settled.", "=1+1", "parameter 25"))
    assert len(pages) <= 20


def test_a_real_fit_with_a_fixed_parameter_and_a_constant_channel_is_reported_and_saved(tmp_path):
    time = np.linspace(0, 1, 5)

    def simulator(p):
        return {"time": time, "y": p["a"] * time + p["b"], "flat": np.ones(5)}

    result = jaxcal.fit(simulator, {"a": (0, 3), "b": 1.0}, simulator({"a": 2, "b": 1}), budget=8, progress=False)
    result.save(tmp_path / "result.npz")
    page = result.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert headings(page) == [
        *("Verdict", "Parameters", "Fit", "Residuals", "Progress", "Failed runs", "To repeat the study")
    ]
    assert repr(result.best["a"]) in page and "too short to test" in page
    assert jaxcal.load_result(tmp_path / "result.npz").report(tmp_path / "again.html").read_text("utf-8") == page


def test_sections_with_nothing_to_show_are_left_out(tmp_path):
    result = made_up_calibration(["a"], samples=1)
    empty = {"rounds": pd.DataFrame(), "sensitivity": pd.DataFrame(), "runs": result.runs[:0], "findings": []}
    channels = result.channels.assign(emulator_error=np.nan)
    result = dataclasses.replace(result, **empty, run_log=result.run_log[:0], channels=channels, loss=np.nan)
    shown = headings(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "Prior and posterior" in shown and not {"Pairs", "Sensitivity", "Emulator's error", "Progress"} & set(shown)


def test_a_best_point_that_was_never_run_is_marked():
    result = made_up_calibration()
    assert "notice plain" in result._repr_html_()
    result = dataclasses.replace(result, settings={"confirmed": False})
    assert "notice caution" in result._repr_html_() and "best run" not in result._repr_html_()
    assert "emulated best" in [text.get_text() for text in result.plot("fit").legends[0].texts]


def test_the_notebook_cell_has_the_verdict_and_the_parameters():
    result = made_up_calibration(AWKWARD)
    for cell in (result._repr_html_(), as_fit(result)._repr_html_()):
        assert result.verdict[0] in cell and html.escape(AWKWARD[0]) in cell and "2.6" in cell
        assert "<script" not in cell and "<body" not in cell


def test_the_residual_tests_tell_white_noise_from_memory_and_from_drift():
    white = np.random.default_rng(1).normal(size=1000)
    residuals = {"white noise": white, "correlated": white + np.roll(white, 1), "drifting": white.cumsum()}
    series = pd.concat(
        pd.DataFrame({"channel": name, "time": range(1000), "measured": values, "best": 0.0})
        for name, values in residuals.items()
    )
    table = tables.residual_table(analyse_series(series))
    small = table[["whiteness p", "unit-root p"]].map(lambda text: float(text.lstrip("< ")) < 0.01)
    assert small.to_numpy().tolist() == [[False, True], [True, True], [True, False]]
    np.testing.assert_allclose(table["mean"], [values.mean() for values in residuals.values()])


@given(st.lists(st.sampled_from(["<b>", "</td>", "&amp;", '"', "{{ 1 }}", "é", " "]), min_size=1).map("".join))
def test_text_in_any_block_stays_text(text):
    text = f"[{text}]"
    table = Table(pd.DataFrame({text: [text]}, [text]), text)
    blocks = [text, table, Notice(text, [text]), Facts({text: text}), Code(text, text)]
    page = render_page(text, [Section(text, blocks)], subtitle=text)
    assert [html.unescape(piece) for piece in re.split("<.*?>", page)].count(text) == 15


def test_a_best_run_outside_the_interval_is_explained():
    result = made_up_calibration()
    for column, shift, explained in (("median", 0, False), ("high", 1, True)):
        parameters = result.parameters.assign(best=result.parameters[column] + shift)
        assert ("can lie outside" in dataclasses.replace(result, parameters=parameters)._repr_html_()) == explained
