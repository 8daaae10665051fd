"""``validate``, ``predict``, ``next-test`` and ``export``."""

import json
import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxcal
from jaxcal.runs.store import RunStore
from jaxcal.workflow.result.export import withdraw_export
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


def test_next_test_ranks_scenarios_or_a_table(folder):
    assert run("next-test", "study.toml", "--quantity", "last", "--runs", 5) == 0
    assert len(pd.read_csv("results/suggestions.csv")) == 2
    (folder / "candidates.csv").write_text("start\n1\n100\n10\n")
    assert run("next-test", "study.toml", "--candidates", "candidates.csv", "--runs", 5) == 0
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
        ("[0.1, 2]", "[0.1, 3]", "results: the parameters."),
        ("[0.1, 2]", "{ bounds = [0.1, 2], log = true }", "results: the parameters."),
        ('"first.csv"', '"first.csv"\ntime_zero = -1.0', "results: the experiment 'first'."),
        ('"first.csv"', '"first.csv"\nweights = { speed = 2 }', "results: the experiment 'first'."),
        ("budget = 30", 'constraints = ["rate < 1"]', "results: the constraints."),
        ("budget = 30", "noise = 0.5", "results: the noise."),
        ("budget = 30", 'method = "mala"', "results: the method"),
        ('"first.csv"', '""', "its file is missing"),
        ("rmse", "rsme", "Did you mean 'rmse'"),
        ('"speed[-1]"', '"speed.__class__"', "more than an expression"),
        ('name = "dry"', 'experiment = "frist"', "Did you mean 'first'"),
    ],
)
def test_a_stale_result_or_a_faulty_study_is_refused(folder, capsys, old, new, message):
    edit(folder, old, new)
    assert run("validate", "study.toml") == 1 and message in capsys.readouterr().err


def test_what_only_follows_a_calibration_does_not_make_it_stale(folder):
    edits = {"budget = 30": "# Mine.\nbudget = 90\nseed = 3\nloss = 'mae'", "grip = 0.9": "grip = 0.8"}
    edits |= {
        "rmse = 0.1": "nse = 0.5",
        "grip = 0.5": "grip = 0.4",
        "[-1]": "[0]",
        "[0.1, 2]": "{ bounds = [0.1, 2.0] }",
    }
    for old, new in edits.items():
        edit(folder, old, new)
    pd.read_csv("first.csv").to_csv("first.csv", index=False, float_format="%.15g")
    assert run("export", "study.toml") == 0


@pytest.mark.usefixtures("blank_figures")
def test_a_result_without_an_identity_is_held_to_its_tests_and_ranges(folder):
    result = jaxcal.load_result("results/result.npz")
    del result.settings["identity"]
    result.save("results/result.npz")
    assert run("predict", "study.toml", "--runs", 3) == run("export", "study.toml") == 0
    edit(folder, '"first.csv"', '"first.csv"\ntime_zero = -1.0')
    assert run("export", "study.toml") == 1


@pytest.mark.parametrize("command", ["validate", "predict", "next-test", "export"])
@pytest.mark.parametrize("in_use", [False, True])
def test_a_changed_simulator_is_refused(folder, capsys, command, in_use):
    (folder / "model.py").write_text(
        MODEL + "\nfrom types import SimpleNamespace as S\nnp = S(linspace=np.linspace, exp=np.cos)"
    )
    with RunStore("results", purpose="other") if in_use else nullcontext():
        assert run(command, "study.toml") == 1 and "another simulator" in capsys.readouterr().err


@pytest.mark.usefixtures("blank_figures")
def test_a_new_result_withdraws_what_rested_on_the_old_one(folder):
    def left():
        return {path.name for path in (folder / "results").rglob("[!.]*") if path.is_file()}

    assert run("validate", "study.toml", "--runs", 9) == run("export", "study.toml") == 0
    assert run("suggest", "study.toml", "--runs", 3) == 0
    for name in ("suggestions.csv", "calibrated/notes.txt"):
        (folder / "results" / name).write_text("mine")
    assert run("calibrate", "study.toml") == 0
    assert not left() & {"validation.html", "validation.csv", "parameters.json"}
    assert left() >= {"suggestions.csv", "notes.txt", "parameters.json.bak1"}
    assert run("export", "study.toml") == run("calibrate", "study.toml") == 0
    assert "parameters.json" in left()  # that was the same result again


@pytest.mark.usefixtures("blank_figures")
def test_cautions_reach_every_page_file_and_command(folder, capsys):
    result = jaxcal.load_result("results/result.npz")
    result.run_log.loc[0, "status"], result.channels.loc[0, "residual"] = "timeout", "more than noise"
    replace(result, converged=False).save("results/result.npz")
    limit = result.draws["rate"].quantile(0.8)
    (folder / "model.py").write_text(
        MODEL + f"\ndef fragile(p, conditions):\n    assert conditions['grip'] == 1 or p['rate'] < {limit}\n"
        "    return simulate(p, conditions)"
    )
    edit(folder, "model.py:simulate", "model.py:fragile")
    (folder / "results/runs.sqlite").unlink()
    for command in ("validate", "predict", "next-test", "export"):
        assert run(command, "study.toml", *["--runs", 10] * (command != "export")) == 0
        (folder / f"results/{command}.txt").write_text(capsys.readouterr().out, "utf-8")
    for name in ("validation.html", "predictions.html", "calibrated/cautions.txt", *(folder / "results").glob("*.txt")):
        text = (folder / "results" / name).read_text("utf-8")
        assert all(words in text for words in ("not settled", "runs failed", "more than noise")), name
        assert ("10 runs of" in text) == Path(name).name.startswith(("valid", "predict"))
    for name in ("validation", "predictions", "intervals", "suggestions"):
        assert pd.read_csv(f"results/{name}.csv")["cautions"][0] == "unsettled, failed runs, model error"
    assert pd.read_csv("results/quantities.csv")["last"].isna().sum() == 2


def test_check_finds_a_misspelt_quantity(folder, capsys):
    assert run("check", "study.toml") == 0
    edit(folder, "last > start", "lst > start")
    assert run("check", "study.toml") == 1 and "Did you mean 'last'" in capsys.readouterr().err


@pytest.mark.usefixtures("blank_figures")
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


@pytest.mark.parametrize("listed", [True, False])
def test_no_input_file_of_an_earlier_export_stays_in_use(folder, listed):
    result, out = jaxcal.load_study("study.toml").result("results"), folder / "out"
    for name in ("deck.in", "old.in"):
        (folder / name).write_text("{rate}")
    program = jaxcal.Executable([sys.executable], templates={"deck.in": "deck.in"})
    result.export(out, jaxcal.Executable([sys.executable], templates={"deck.in": "deck.in", "old.in": "old.in"}))
    (out / "notes.txt").write_text("mine")
    if listed:
        result.export(out, program)
    else:
        (out / ".jaxcal-export.json").unlink()
        withdraw_export(result, out, program)
    in_use = {path.name for path in out.glob("[!.]*") if ".bak" not in path.name}
    assert in_use == {"notes.txt", *(("deck.in", "parameters.json") if listed else ("old.in",))}
