"""The pages of a study link to each other, and the first says where the study stands."""

import re
from pathlib import Path

from tests.cli.decay import run
from tests.cli.test_later_commands import MODEL, STUDY, edit, write_study


def page(name):
    return Path("results", name).read_text("utf-8")


def states():
    rows = re.findall(r"<tr class.*?<td>(.*?)</td><td>(.*?)</td>", page("report.html"))
    return {re.sub("<.*?>", "", step): state for step, state in rows}


def links(name):
    return set(re.findall(r'<a href="([^#].*?)"', page(name)))


def test_the_first_page_follows_the_study(tmp_path, monkeypatch, capsys, blank_figures):
    monkeypatch.chdir(tmp_path)
    write_study(tmp_path, STUDY.replace("budget = 30", "budget = 12"))
    assert run("calibrate", "study.toml") == 0
    assert states()["Calibration"].startswith("Calibrated") and states()["Validation"] == "Not done."
    assert run("validate", "study.toml", "--runs", 4) == run("predict", "study.toml", "--runs", 4) == 0
    assert run("export", "study.toml") == 0
    every = {"report.html", "validation.html", "predictions.html", "calibrated/parameters.json"}
    assert all(links(name) == every - {name} for name in every if name.endswith("html"))
    assert "passed" in states()["Validation"] and "=wet&lt;b&gt;" in states()["Predictions"]

    def stale():
        return [step for step, state in states().items() if state.startswith("Out of date")]

    edit(tmp_path, "rmse = 0.1", "rmse = 0.01")
    assert run("export", "study.toml") == 0 and stale() == ["Validation"]
    assert "Out of date: the limits changed" in page("validation.html")

    Path("model.py").write_text(MODEL.replace("np.exp", "2 * np.exp"))
    assert run("export", "study.toml") == 1 and len(stale()) == 4 and "the simulator" in states()["Export"]
    Path("model.py").write_text(MODEL)
    assert run("export", "study.toml") == 0 and stale() == ["Validation"]

    Path("results/predictions.html").write_text(edited := page("predictions.html") + "my remark", "utf-8")
    edit(tmp_path, "[0.1, 2]", "[0.2, 2]")
    assert run("validate", "study.toml") == 1 and len(stale()) == 4
    assert run("fit", "study.toml", "--budget", 14) == 0 and stale() == ["Validation", "Predictions", "Export"]
    assert not links("report.html") and page("predictions.html") == edited
    assert run("status") == 0 and "Validation: Out of date" in capsys.readouterr().out
