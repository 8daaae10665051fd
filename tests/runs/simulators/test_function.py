from functools import partial

import numpy as np
import pandas as pd
import pytest

from jaxcal import JaxcalError, Simulator
from tests.runs.helpers import kinds, run_all, steps


def test_each_way_to_fail_is_one_failed_run_with_its_cause():
    def simulator(p):
        return [
            lambda: 1 / 0,
            lambda: None,
            lambda: {"time": [0, 1], "y": [1, np.nan]},
            lambda: np.zeros(3),
            lambda: {"time": [0, 1], "y": [1, 2], "extra": [np.inf, 0], "note": "fine"},
        ][int(p["a"])]()

    runs = run_all(simulator, steps(5))
    assert kinds(runs) == ["exception", "no output", "non-finite output", "bad output", "ok"]
    assert runs[0].failure.message == "ZeroDivisionError: division by zero"
    assert "1 / 0" in runs[0].failure.detail
    assert runs[0].failure.detail.count('File "') == 2  # the simulator and its lambda, and none of jaxcal's frames
    assert "dict or DataFrame" in runs[3].failure.message


def test_seed_and_conditions_go_to_a_function_that_names_them():
    def simulator(p, conditions, seed):
        return {"time": [0, 1], "y": [conditions["v"], seed]}

    runs = run_all(simulator, steps(3), conditions={"v": 7})
    assert [list(run.output["y"]) for run in runs] == [[7, run.job.seed] for run in runs]
    assert len({run.job.seed for run in runs}) == 3
    assert run_all(partial(simulator, seed=5), steps(1), conditions={"v": 7})[0].output["y"][1] == 5


def test_a_function_that_overwrites_its_arguments_and_its_output_spoils_nothing():
    buffer = np.zeros(1)

    def simulator(p, conditions):
        conditions["u"] += p.pop("a")
        buffer[:] = conditions["u"]
        return {"time": [0], "y": buffer}

    runs = run_all(simulator, steps(3), conditions={"u": np.ones(1)})
    assert [(run.job.request.inputs["a"], *run.output["y"]) for run in runs] == [(0, 1), (1, 2), (2, 3)]


def test_a_function_that_overwrites_nested_conditions_or_a_table_spoils_nothing():
    def simulator(p, conditions):
        conditions["car"]["loads"][0] += 1
        conditions["road"]["slope"] += 1
        return {"time": [0, 1], "y": [conditions["car"]["loads"][0][0], conditions["road"]["slope"][0]]}

    conditions = {"car": {"loads": [np.zeros(1)]}, "road": pd.DataFrame({"slope": [5.0]})}
    assert [run.output["y"].tolist() for run in run_all(simulator, steps(3), conditions=conditions)] == [[1, 6]] * 3


def test_conditions_that_would_be_ignored_are_refused():
    with pytest.raises(JaxcalError, match=r"simulate\(p, conditions\)"):
        run_all(lambda p: None, steps(1), conditions={"v": 1})


def test_a_simulator_must_be_callable():
    with pytest.raises(JaxcalError, match="must be a function"):
        Simulator("model.py")


def test_a_function_with_one_argument_per_parameter_is_refused_before_any_run():
    with pytest.raises(JaxcalError, match="as one dict"):
        Simulator(lambda mass, drag: None).check(["mass", "drag"], [{}])
    Simulator(lambda p, seed, conditions, step=0.1: None).check(["mass", "drag"], [{}])
