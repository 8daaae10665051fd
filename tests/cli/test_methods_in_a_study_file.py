"""The keys ``method``, ``runs`` and ``emulator`` mean the same to every command as the arguments do in Python."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxcal
from jaxcal.data.readers import read_table
from tests.cli.decay import STUDY, run, write_study

TRUTH = {"size": 10, "rate": 0.7}
TIME = np.linspace(0, 4, 21)
MANUAL = STUDY.replace('python = "model.py:simulate"', "manual = true")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def simulate(p):
    return pd.DataFrame({"time": TIME, "speed": p["size"] * np.exp(-p["rate"] * TIME)})


def best(folder):
    return json.loads((folder / "results/result.json").read_text())["best"]


def test_a_table_of_settings_is_the_method_of_that_name(folder):
    study = jaxcal.load_study(write_study(folder, 'noise = 0.1\nmethod = { name = "adaptive", restarts = 1 }' + STUDY))
    from_file = study.calibrate(budget=15, progress=False)
    in_python = study.calibrate(budget=15, progress=False, method=jaxcal.Adaptive(restarts=1))
    assert (
        from_file.settings["method"] == in_python.settings["method"] and from_file.settings["method"]["restarts"] == 1
    )
    assert from_file.runs.equals(in_python.runs)


def test_fit_works_from_a_table_of_runs_and_the_named_emulator_without_a_simulator(folder):
    points = pd.DataFrame(np.random.default_rng(0).uniform([5, 0.1], [20, 2], (40, 2)), columns=list(TRUTH))
    pd.concat(simulate(p).assign(run=i, **p) for i, p in points.iterrows()).to_csv("runs.csv", index=False)
    text = STUDY.replace('[simulator]\npython = "model.py:simulate"', 'runs = "runs.csv"\nemulator = "pce"')
    assert run("fit", write_study(folder, text)) == 0
    assert best(folder) == pytest.approx(TRUTH, rel=0.02)
    assert json.loads((folder / "results/result.json").read_text())["settings"]["emulator"] == "pce"


def test_ask_lists_the_whole_design_of_an_optimiser_but_for_its_run_to_check(folder):
    assert run("ask", write_study(folder, 'method = "powell"' + MANUAL), "--goal", "fit") == 0
    assert len(read_table("results/to_run.csv")) == 39
