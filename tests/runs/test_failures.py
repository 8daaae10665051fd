"""Failures that say nothing about the parameters are no evidence."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import jaxcal
from jaxcal import JaxcalError
from jaxcal.runs.records import Failure, Request, Run
from jaxcal.runs.store import RunStore, read_store
from jaxcal.workflow.result.files import result_json
from jaxcal.workflow.study.provenance import without_folders
from tests.runs import lag
from tests.runs.helpers import kinds, run_all, steps

BOUNDS = {"gain": (0.5, 5), "tau": (0.1, 3)}
MEASURED = lag.simulate({"gain": 2, "tau": 0.7})
MEASURED["y"] = MEASURED["y"] + np.random.default_rng(0).normal(0, 0.002, 41)


def fit(simulator, **options):
    return jaxcal.fit(simulator, BOUNDS, MEASURED, progress=False, **options)


def assert_true_values(result):
    assert result.best == pytest.approx({"gain": 2, "tau": 0.7}, abs=0.01)


class Licensed:
    """It is out of service in the calls whose numbers are in ``down``."""

    def __init__(self, down, broken=lambda output: 1 / 0):
        self.down, self.broken, self.calls = down, broken, 0

    def __call__(self, p):
        self.calls += 1
        output = lag.simulate({"gain": 1, "tau": 1} | p)
        return self.broken(output) if self.calls - 1 in self.down else output


@pytest.mark.parametrize("start", [0, 1, 3, 7])
@pytest.mark.parametrize("broken", [lambda output: 1 / 0, lambda output: output | {"y": output["y"] * np.nan}])
def test_an_outage_stops_a_fit_which_goes_on_once_it_is_over(tmp_path, start, broken):
    simulator = Licensed(range(start, 10**6), broken)
    for _ in range(2):
        with pytest.raises(JaxcalError, match=r"stopped working|now fails|failed in each"):
            fit(simulator, store=tmp_path)
    assert simulator.calls <= start + 20
    assert not start or kinds(read_store(tmp_path).runs) == ["ok"] * start
    simulator.down = ()
    assert_true_values(result := fit(simulator, store=tmp_path))
    assert result.n_failed == 0


def test_outputs_that_are_cut_short_can_be_an_outage(tmp_path):
    simulator = Licensed(range(4, 10**6), lambda output: {name: values[:5] for name, values in output.items()})
    with pytest.raises(JaxcalError, match="stopped working"):
        fit(simulator, store=tmp_path)
    simulator.down = ()
    assert fit(simulator, store=tmp_path).n_failed == 0


def test_an_outage_that_ends_during_the_check_leaves_no_failure():
    assert_true_values(result := fit(Licensed(range(4, 9))))
    assert result.n_failed == 0


def test_failures_at_the_end_of_the_budget_are_questioned_when_it_is_raised(tmp_path):
    simulator = Licensed({4, 5})
    assert kinds(run_all(simulator, steps(6), tmp_path))[4:] == ["exception"] * 2
    assert kinds(run_all(simulator, steps(8), tmp_path)) == ["ok"] * 8


def test_a_failing_region_is_no_outage_and_is_confirmed_once(tmp_path):
    calls = []

    def simulator(p):
        calls.append(p["a"])
        return {"time": [0], "y": [1]} if p["a"] < 5 else None

    assert kinds(run_all(simulator, steps(9), tmp_path)) == ["ok"] * 5 + ["no output"] * 4
    assert len(calls) == 9 + 2
    run_all(simulator, steps(10), tmp_path)
    assert calls[11:] == [4, 9]


def test_a_long_run_that_began_before_an_outage_is_kept_and_vouches_for_nothing(tmp_path):
    down = []

    def simulator(p):
        if p["a"] == 5:
            while len(down) < 2:
                time.sleep(0.001)
        elif p["a"] > 5 or down:
            return down.append(p)
        return {"time": [0], "y": [1]}

    with ThreadPoolExecutor(2) as threads, pytest.raises(JaxcalError, match="stopped working"):
        run_all(simulator, steps(50), tmp_path, workers=threads)
    runs = read_store(tmp_path).runs
    assert set(kinds(runs)) == {"ok"} and 5 in [run.job.id for run in runs]


def test_a_lifted_timeout_takes_effect_and_the_same_one_repeats_nothing(tmp_path):
    simulator = jaxcal.Simulator(lambda p: {"time": [0], "y": [1]}, version="1")
    with RunStore(tmp_path, simulator, ["a"]) as store:
        good, slow = store.add(map(Request, steps(2)), "a state")
        store.finish(Run(good, {"time": np.zeros(1), "y": np.ones(1)}, None, 1.0))
        store.finish(Run(slow, None, Failure("timeout", ""), 30.01))
    assert kinds(run_all(simulator, steps(2), tmp_path, timeout=30)) == ["ok", "timeout"]
    assert kinds(run_all(simulator, steps(2), tmp_path)) == ["ok", "ok"]
    assert read_store(tmp_path).memo is None


@pytest.mark.parametrize("spoil", [lambda y: {"y": y[:30]}, lambda y: {"z": y}, lambda y: {"y": [*y[1:], "***"]}])
def test_a_malformed_channel_costs_its_run_and_is_an_error_only_in_every_run(spoil):
    simulator = Licensed({1, 5}, lambda output: {"time": output["time"], **spoil(output["y"])})
    assert_true_values(result := fit(simulator))
    failed = result.run_log[result.run_log["status"] != "ok"]
    assert list(failed.index) == [1, 5] and failed["message"].str.contains("'y'").all()
    simulator.down = range(10**6)
    with pytest.raises(JaxcalError, match=r"failed in each of its 10 runs.*'y'"):
        fit(simulator)


def test_a_result_holds_no_absolute_path(tmp_path):
    absent = tmp_path / "a client" / "map.csv"
    result = fit(Licensed({1}, lambda output: absent.read_text()), store=tmp_path / "s")
    text = repr(result_json(result)) + result.run_log.to_csv()
    assert "map.csv" in text and "test_failures.py" in text
    assert str(tmp_path) not in text and "client" not in text and str(Path(__file__).parent) not in text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('File "/home/a b c/model.py", line 3', 'File "model.py", line 3'),
        ("cannot open /data/big client/k.txt: gone", "cannot open k.txt: gone"),
        (r"C:\Users\me\m.py or \\server\share\a.csv", "m.py or a.csv"),
        ("--deck=/a/b/c.ini (/opt/x/lib.so)", "--deck=c.ini (lib.so)"),
        ("a / b / c, 1/2/3 m/s, ./case/in.txt", "a / b / c, 1/2/3 m/s, ./case/in.txt"),
    ],
)
def test_folders_are_cut_from_absolute_paths_only(text, expected):
    assert without_folders(text) == expected
