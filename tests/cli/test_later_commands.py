"""``validate``, ``predict``, ``suggest`` and ``export``."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import jaxcal
from tests.cli.decay import run

MODEL = """
import numpy as np

def simulate(p, conditions):
    time = np.linspace(0, 4, 41)
    return {"time": time, "speed": conditions["start"] * np.exp(-p["rate"] * conditions["grip"] * time)}
"""
STUDY = """
budget = 30
[simulator]
python = "model.py:simulate"
[parameters]
rate = [0.1, 2]
[[experiment]]
file = "first.csv"
conditions = { start = 10, grip = 1 }
[[experiment]]
file = "second.csv"
conditions = { start = 10, grip = 0.9 }
role = "validation"
accept = { speed = { rmse = 0.1 } }
[[scenario]]
name = "dry"
[[scenario]]
name = "=wet<b>"
conditions = { grip = 0.5 }
[quantities]
last = "speed[-1]"
too_fast = "last > start / 10"
"""
TIME = np.linspace(0, 4, 41)


def write_study(folder, study=STUDY):
    for seed, (name, grip) in enumerate({"first.csv": 1, "second.csv": 0.9}.items()):
        speed = np.random.default_rng(seed).normal(10 * np.exp(-0.7 * grip * TIME), 0.05)
        pd.DataFrame({"time": TIME, "speed": speed}).to_csv(folder / name, index=False)
    (folder / "model.py").write_text(MODEL)
    (folder / "study.toml").write_text(study)


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    write_study(folder := tmp_path_factory.mktemp("study"))
    study = jaxcal.load_study(folder / "study.toml")
    study.calibrate(store=folder / "results", progress=False).save(folder / "result.npz")
    return folder


@pytest.fixture(autouse=True)
def folder(calibrated, tmp_path, monkeypatch):
    shutil.copytree(calibrated, tmp_path, dirs_exist_ok=True)
    shutil.move(tmp_path / "result.npz", tmp_path / "results")
    listed = {"version": 1, "files": {"result.npz": None}}
    (tmp_path / "results" / ".jaxcal-files.json").write_text(json.dumps(listed))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def edit(folder, old, new):
    (folder / "study.toml").write_text((folder / "study.toml").read_text().replace(old, new))


def test_validate_exits_by_the_limits(folder, capsys):
    assert jaxcal.load_result("results/result.npz").channels["experiment"].tolist() == ["first"]
    assert run("validate", "study.toml") == 0
    assert pd.read_csv("results/validation.csv")["rmse"].item() == pytest.approx(0.05, rel=0.25)
    assert "before calibration" in (folder / "results/validation.html").read_text("utf-8")
    edit(folder, "rmse = 0.1", "rmse = 0.01")
    assert run("validate", "study.toml") == 3 and "the limit is 0.01" in capsys.readouterr().out


def test_predict_gives_each_scenarios_quantities(folder, capsys):
    assert run("predict", "study.toml", "--runs", 20) == 0
    table = jaxcal.data.readers.read_table("results/quantities.csv")
    assert table.columns.tolist() == ["scenario", "last", "too_fast"] and len(table) == 40
    means = table.groupby("scenario", sort=False)["last"].mean()
    assert means.to_dict() == pytest.approx({"dry": 10 * np.exp(-2.8), "=wet<b>": 10 * np.exp(-1.4)}, rel=0.02)
    assert pd.read_csv("results/intervals.csv").query("quantity == 'too_fast'")["mean"].tolist() == [0, 1]
    assert capsys.readouterr().out.count("extrapolates") == 1
    assert "<b>" not in (folder / "results/predictions.html").read_text("utf-8")


def test_suggest_ranks_scenarios_or_a_table(folder):
    assert run("suggest", "study.toml", "--quantity", "last", "--runs", 5) == 0
    assert len(pd.read_csv("results/suggestions.csv")) == 2
    (folder / "candidates.csv").write_text("start\n1\n100\n10\n")
    assert run("suggest", "study.toml", "--candidates", "candidates.csv", "--runs", 5) == 0
    assert pd.read_csv("results/suggestions.csv")["candidate"].str[8:].astype(float).tolist() == [100, 10, 1]


def test_a_scenario_reads_its_inputs(folder):
    edit(folder, 'name = "dry"', 'name = "dry"\nfile = "second.csv"\ninputs = { demand = "speed" }')
    conditions = jaxcal.load_study("study.toml").scenarios["dry"]
    assert conditions["start"] == 10 and np.allclose(conditions["demand"], pd.read_csv("second.csv")["speed"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('role = "validation"', "", "have changed since"),
        ("start = 10, grip = 1", "start = 11, grip = 1", "have changed since"),
        ("[0.1, 2]", "[0.1, 3]", "have changed since"),
        ("rmse", "rsme", "Did you mean 'rmse'"),
        ('"speed[-1]"', '"speed.__class__"', "more than an expression"),
        ('name = "dry"', 'experiment = "frist"', "Did you mean 'first'"),
    ],
)
def test_a_stale_result_or_a_faulty_study_is_refused(folder, capsys, old, new, message):
    edit(folder, old, new)
    assert run("validate", "study.toml") == 1 and message in capsys.readouterr().err


def test_a_changed_simulator_is_refused(folder, capsys):
    (folder / "model.py").write_text(MODEL.replace("np.exp", "1.1 * np.exp"))
    assert run("predict", "study.toml") == 1 and "another simulator" in capsys.readouterr().err


def test_a_validation_can_be_run_by_hand(folder):
    edit(folder, 'python = "model.py:simulate"', "manual = true")
    assert run("validate", "study.toml", "--runs", 4) == 4
    (folder / "back").mkdir()
    for job in pd.read_csv("results/to_run.csv").itertuples():
        output = pd.DataFrame({"time": TIME, "speed": job.start * np.exp(-job.rate * job.grip * TIME)})
        output.to_csv(f"back/run-{job.run}.csv", index=False)
    assert run("tell", "study.toml", "back") == run("tell", "study.toml", "back") == 0
    assert run("validate", "study.toml", "--runs", 4) == 0


def test_export_fills_the_templates_and_loses_no_file(folder):
    assert run("export", "study.toml") == 0
    result = jaxcal.load_study("study.toml").result("results")
    assert json.loads((folder / "results/calibrated/parameters.json").read_text()) == result.best
    (folder / "deck.in").write_text("rate {rate:.3f} start {start} to {output}")
    program = jaxcal.Executable([sys.executable], templates={"deck.in": "deck.in"})
    with pytest.raises(jaxcal.JaxcalError, match="template"):
        result.export(folder, program)
    (folder / "results/deck.in").write_text("mine")
    result.export("results", program)
    assert (folder / "results/deck.in").read_text() == f"rate {result.best['rate']:.3f} start 10 to output.csv"
    assert (folder / "results/deck.in.bak1").read_text() == "mine"
