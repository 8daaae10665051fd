"""Whole fits of one model, however its runs are made."""

import json
import os
import signal
import time

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import jaxcal
from jaxcal.cli.app import main
from jaxcal.data.readers import read_table
from jaxcal.runs.store import read_store
from tests.runs import lag
from tests.runs.helpers import kinds, run_all, steps

BOUNDS = {"gain": (0.5, 5), "tau": (0.1, 3)}
NOISE = np.random.default_rng(0).normal(0, 0.02, 41)
MEASURED = {"time": lag.TIME, "y": lag.simulate({"gain": 2, "tau": 0.7})["y"] + NOISE}
OPTIMUM = least_squares(lambda x: lag.simulate({"gain": x[0], "tau": x[1]})["y"] - MEASURED["y"], [1, 1]).x
STUDY = """
budget = 30
[simulator]
manual = true
[parameters]
gain = [0.5, 5]
tau = [0.1, 3]
[[experiment]]
file = "log.csv"
channels = ["y"]
"""


def fit(simulator, budget=30, **options):
    return jaxcal.fit(simulator, BOUNDS, MEASURED, budget=budget, progress=False, **options)


def assert_optimal(best):
    np.testing.assert_allclose([best["gain"], best["tau"]], OPTIMUM, rtol=2e-3)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def jaxcal_(tmp_path, monkeypatch, capsys, blank_figures):
    """Runs a command in a folder that holds a manual study, and gives its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    pd.DataFrame(MEASURED).to_csv("log.csv", index=False)

    def command(line):
        with pytest.raises(SystemExit) as exit_:
            main(line.split())
        return exit_.value.code, "".join(capsys.readouterr())

    return command


def make_run(name, inputs, **columns):
    pd.DataFrame(lag.simulate(inputs) | columns).to_csv(name, index=False)


def test_a_function_a_program_and_an_fmu_reach_the_same_fit(tmp_path, library):
    function = fit(lag.simulate)
    assert_optimal(function.best)
    program = jaxcal.Executable(lag.python_command(tmp_path), folder=tmp_path)
    for simulator in (program, jaxcal.FMU(lag.write_fmu(tmp_path / "lag.fmu", library, 3))):
        result = fit(simulator)
        assert_optimal(result.best)
        pd.testing.assert_frame_equal(result.runs[:6], function.runs[:6], rtol=1e-6)  # later, rounding is amplified


def test_a_fit_on_dask_survives_a_killed_worker(client, tmp_path):
    def simulator(p):
        if len(read_store(tmp_path).runs) >= 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return lag.simulate(p)

    result = fit(simulator, workers=client.scheduler.address, store=tmp_path)
    assert (tmp_path / "killed").exists()
    assert result.n_failed == 0
    assert_optimal(result.best)


def test_on_dask_a_timeout_or_a_crash_costs_one_run(client):
    def simulator(p):
        time.sleep(600 * (p["a"] == 0))
        return os._exit(1) if p["a"] == 1 else {"time": [0], "y": [1]}

    assert kinds(run_all(simulator, steps(3), workers=client.get_executor(), timeout=1)) == ["timeout", "crash", "ok"]


def test_a_fit_finishes_when_a_fifth_of_its_runs_crash_hang_or_give_nan(tmp_path, jaxcal_):
    def simulator(p):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
            n = calls.tell()
        if n % 15 == 2:
            os.abort()
        time.sleep(600 * (n % 15 == 4))
        return {"time": lag.TIME, "y": lag.simulate(p)["y"] * (np.nan if n % 15 == 7 else 1)}

    result = fit(simulator, budget=60, timeout=1, store="results")
    assert_optimal(result.best)
    assert result.n_failed == sum(n % 15 in (2, 4, 7) for n in range(1, result.n_runs + 1)) >= 3
    code, text = jaxcal_("status")
    assert code == 0
    assert all(word in text for word in ("not running", f"{result.n_failed} of them failed", "crash", "timeout", "NaN"))
    assert "in simulator" in jaxcal_("status --run 1")[1]


def test_results_told_backwards_late_or_never_reach_the_same_fit(jaxcal_, tmp_path):
    (tmp_path / "back").mkdir()
    for round_ in range(30):
        assert jaxcal_("ask study.toml -n 3 --goal fit")[0] == 0
        waiting = read_table("results/to_run.csv")
        waiting = waiting[~waiting["run"].isin([1, 2] if round_ < 2 else [1])]
        if waiting.empty:
            break
        for row in waiting.to_dict("records"):
            make_run(f"back/run-{row['run']}.csv", row)
        assert jaxcal_("tell study.toml " + " ".join(f"back/run-{run}.csv" for run in waiting["run"][::-1]))[0] == 0
    assert "1 pending" in jaxcal_("status")[1]
    assert jaxcal_("tell study.toml back --failed 1")[0] == 0
    assert "Report:" in jaxcal_("ask study.toml")[1]
    assert_optimal(json.loads((tmp_path / "results/result.json").read_text())["best"])


def test_a_wrong_result_file_leaves_its_run_waiting_and_the_others_are_kept(jaxcal_, tmp_path):
    jaxcal_("ask study.toml -n 3 --goal fit")
    first, second, *_ = rows = read_table("results/to_run.csv").to_dict("records")
    make_run("0.csv", first)
    make_run("run1_v2.csv", first, gain=first["gain"], tau=first["tau"])
    make_run("run99.csv", first)
    make_run("result.csv", first)
    pd.DataFrame(lag.simulate(second))[:20].to_csv("half_1.csv", index=False)
    pd.DataFrame({"time": lag.TIME, "z": 0}).to_csv("z_1.csv", index=False)
    code, text = jaxcal_("tell study.toml run1_v2.csv run99.csv half_1.csv z_1.csv absent_1.csv 0.csv")
    assert code == 1
    for cause in ("run 1 asked for", "99 is not waiting", "--failed 1", "no channel 'y'", "absent_1.csv"):
        assert cause in text
    assert len(read_table("results/to_run.csv")) == len(rows) - 1
    make_run("0.csv", second)
    assert "already has another result" in jaxcal_("tell study.toml 0.csv")[1]
    assert jaxcal_("tell study.toml 0.csv --run 1")[0] == 0
    assert "no study in" in jaxcal_("tell study.toml 0.csv --out typo")[1]


def test_earlier_runs_are_imported_once_and_used(jaxcal_):
    rows = [{"gain": gain, "tau": tau, "file": f"old{tau}.csv"} for gain, tau in [(1, 2), (4, 1), OPTIMUM]]
    for row in rows:
        make_run(row["file"], row)
    pd.DataFrame([*rows, {"gain": 1}]).to_csv("bad.csv", index=False)
    pd.DataFrame([*rows, {"gain": 1, "tau": 1}]).to_csv("earlier.csv", index=False)
    assert "number 4: its 'tau' is nan" in jaxcal_("tell study.toml --earlier bad.csv")[1]
    assert ["4 stored" in jaxcal_("tell study.toml --earlier earlier.csv")[1] for _ in range(2)] == [True, False]
    with jaxcal.Study(BOUNDS, MEASURED, goal="fit", store="results") as study:
        assert study.ask()[0].id == 4
        assert_optimal(study.result().best)


def test_an_fmu_driven_by_a_measured_input_is_calibrated_from_a_study_file(jaxcal_, tmp_path, library):
    lag.write_fmu(tmp_path / "lag.fmu", library)
    # With tau fixed, the output is gain times a known response, so the posterior is Gaussian.
    response = -np.expm1(-lag.TIME / 0.7) + np.expm1(-np.maximum(lag.TIME - 2, 0) / 0.7)
    measured = 2 * response + NOISE
    log = pd.DataFrame({"time": lag.TIME, "pump": 1.0 * (lag.TIME < 1.95), "y": measured})
    pd.concat([log[:20], log[20:21].assign(pump=1.0), log[20:]]).to_csv("log.csv", index=False)  # a step is two rows
    study = STUDY.replace("manual = true", 'fmu = "lag.fmu"').replace("[0.1, 3]", "0.7")
    study += 'inputs = { u = "pump" }\nnoise = { y = { model = "white", sd = 0.02 } }'
    (tmp_path / "study.toml").write_text(study)
    assert jaxcal_("calibrate study.toml")[0] == 0
    draws, sd = read_table("results/draws.csv")["gain"], 0.02 / np.linalg.norm(response)
    assert draws.mean() == pytest.approx(response @ measured / (response @ response), abs=0.2 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.15)
    assert "Best s-RMSE" in jaxcal_("status")[1]


def test_waiting_runs_keep_their_experiments_when_those_are_reordered(jaxcal_, tmp_path):
    sections = []
    for name, rows in (("short", 20), ("long", 41)):
        pd.DataFrame(MEASURED)[:rows].to_csv(f"{name}.csv", index=False)
        sections.append(f'[[experiment]]\nfile = "{name}.csv"\nconditions = {{ rows = {rows} }}\n')
    for order, count in ((sections, 2), (sections[::-1], 0)):
        (tmp_path / "study.toml").write_text(STUDY.partition("[[experiment]]")[0] + "".join(order))
        assert jaxcal_(f"ask study.toml -n {count} --goal fit")[0] == 0
    waiting = read_table("results/to_run.csv").to_dict("records")
    assert [(row["experiment"], row["rows"]) for row in waiting] == [("short", 20), ("long", 41)]
    for row in waiting:
        pd.DataFrame(lag.simulate(row))[:20].to_csv(f"run-{row['run']}.csv", index=False)
    assert jaxcal_("tell study.toml run-0.csv")[0] == 0
    assert "--ended-early" in jaxcal_("tell study.toml run-1.csv")[1]
