"""From ``init`` to a fit, with the simulators that are not a function in this process."""

import json
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.decay import STUDY, run, write_study
from tests.runs import lag

TRUTH = {"gain": 2, "tau": 0.7}


@pytest.fixture
def folder(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def fit_after(folder, *edits):
    text = (folder / "study.toml").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    (folder / "study.toml").write_text(text)
    assert run("fit", "study.toml") == 0
    return json.loads((folder / "results/result.json").read_text())["best"]


def test_an_fmu_driven_by_a_logged_input(folder):
    lag.write_fmu(folder / "lag.fmu", lag.compile_library(folder))
    pd.DataFrame({"Time": lag.TIME, "U [V]": 3.0, "Y [m]": 3 * lag.simulate(TRUTH)["y"]}).to_csv("log.csv", index=False)
    assert run("init", "log.csv", "lag.fmu") == 0
    best = fit_after(folder, ("gain = 1.0", "gain = [0.5, 5]"), ("tau = 1.0", "tau = [0.1, 3]"))
    assert best == pytest.approx({**TRUTH, "y0": 0}, rel=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="the program is a script with a shebang")
def test_a_program(folder):
    (folder / "sim").write_text(f"#!{sys.executable} -S{lag.PROGRAM}")
    (folder / "sim").chmod(0o755)
    pd.DataFrame(lag.simulate(TRUTH)).to_csv("log.csv", index=False)
    assert run("init", "log.csv", "sim") == 0
    best = fit_after(folder, ("[parameters]", "[parameters]\ngain = [0.5, 5]\ntau = [0.1, 3]"), ("# y = ", "y = "))
    assert best == pytest.approx(TRUTH, rel=1e-3)


def test_a_python_file_is_sent_to_dask_workers_that_cannot_import_it(folder):
    distributed = pytest.importorskip("distributed")
    (folder / "elsewhere").mkdir()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=1, worker_dashboard_address="127.0.0.1:0", **options) as cluster:
        text = f'workers = "{cluster.scheduler_address}"{STUDY}'.replace("model.py", "only_here.py")
        study = write_study(folder / "elsewhere", text)
        study.with_name("model.py").rename(study.with_name("only_here.py"))
        assert run("fit", study) == 0
    best = json.loads((folder / "results/result.json").read_text())["best"]
    assert best == pytest.approx({"size": 10, "rate": 0.7}, rel=1e-3)


def test_init_takes_a_program_by_its_name_on_the_path(tmp_path, monkeypatch):
    write_study(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert run("init", "log.csv", name := Path(sys.executable).name, "--time", "t", "--out", "new.toml") == 0
    assert tomllib.loads((tmp_path / "new.toml").read_text("utf-8"))["simulator"]["command"][0] == name
