import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal import JaxcalError
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.store import RunStore
from jaxcal.workflow.run_sources import read_runs
from tests.surrogates.toys import TIME, runs

INPUTS, OUTPUTS = runs(6)
SPEED = OUTPUTS["speed"]
LONG = pd.DataFrame(
    {
        "run": np.repeat([f"case {i}" for i in range(6)], 30),
        "Time": np.tile(TIME, 6),
        **{name: np.repeat(values, 30) for name, values in INPUTS.items()},
        "speed": SPEED.ravel(),
        "remark": "fine",
    }
)
WIDE = pd.DataFrame({"id": range(6), **INPUTS, **{f"speed@{t}": SPEED[:, k] for k, t in enumerate(TIME)}})


def assert_holds(table, rows=range(6)):
    order = np.argsort(table.inputs["size"])
    rows = np.array(rows)[np.argsort(INPUTS["size"][list(rows)])]
    assert (list(table.inputs), list(table.outputs), table.n_failed) == (["size", "rate"], ["speed"], 6 - len(rows))
    np.testing.assert_allclose(table.times["speed"], TIME)
    np.testing.assert_allclose(table.outputs["speed"][order], SPEED[rows])


def ramp(slope, time, conditions=None):
    output = None if time is None else {"time": time, "y": slope * time, "label": np.empty(0)}
    failure = Failure("exception", "no") if time is None else None
    return Run(Job(slope, 0, Request({"slope": slope}, conditions or {})), output, failure, 0.0)


@pytest.mark.parametrize("frame", [LONG, LONG.drop(columns="run"), WIDE], ids=["long", "unnumbered", "wide"])
def test_a_table_reads_alike_as_a_frame_and_as_a_european_file(frame, tmp_path):
    assert_holds(read_runs(frame))
    frame.to_csv(tmp_path / "runs.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert_holds(read_runs(tmp_path / "runs.csv"))


@given(st.integers(0, 1000))
def test_the_order_of_rows_does_not_matter(seed):
    assert_holds(read_runs(LONG.sample(frac=1, random_state=seed)))


def test_an_index_of_run_and_time_is_read():
    assert_holds(read_runs(LONG.set_index(["run", "Time"])))


def test_blank_spoilt_and_short_runs_are_failures():
    frame = LONG.astype({"speed": object})
    frame.loc[:29, "speed"], frame.loc[40, "speed"] = np.nan, "failed"
    assert_holds(read_runs(frame.drop(index=range(80, 90))), rows=[3, 4, 5])


def test_named_parameters_settle_a_channel_that_is_steady_within_runs():
    frame = LONG.assign(peak=LONG["size"] * 2)
    assert list(read_runs(frame).inputs) == ["size", "rate", "peak"]
    assert list(read_runs(frame, ["peak"]).outputs) == ["peak"]
    assert_holds(read_runs(frame, parameters=["size", "rate"]))


def test_variable_steps_are_interpolated_and_a_short_run_is_never_padded():
    grids = [np.linspace(0, 2, 5), np.array([0, 0.3, 0.3, 1.1, 2]), np.linspace(0, 2, 9), np.linspace(0, 1, 4), None]
    table = read_runs([ramp(slope, grid) for slope, grid in enumerate(grids, start=1)])
    assert (table.n_failed, list(table.outputs), table.times["y"][-1]) == (2, ["y"], 2)
    np.testing.assert_allclose(table.outputs["y"], np.outer([1, 2, 3], table.times["y"]))


def test_runs_that_each_end_at_their_own_time_are_cut_to_the_shared_span():
    table = read_runs([ramp(end, np.arange(end + 1.0)) for end in (3, 4, 5, 6)])
    assert (table.n_failed, table.times["y"].tolist()) == (0, [0, 1, 2, 3])


def test_a_store_of_two_experiments_needs_one_to_be_chosen(tmp_path):
    conditions = [{"speed0": 30}, {"speed0": 50}]
    with RunStore(tmp_path, names=["slope"], conditions=conditions) as store:
        store.import_runs(ramp(slope, TIME, conditions[slope % 2]) for slope in range(6))
    with pytest.raises(JaxcalError, match=r"Choose the experiment.*30.*50"):
        read_runs(tmp_path)
    assert read_runs(tmp_path, experiment=2).inputs["slope"].tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (LONG.drop(columns="Time"), {}, "has no times"),
        (LONG[:30], {}, "does not hold several runs"),
        (LONG, {"channels": ["sped"]}, "Did you mean 'speed'"),
        (LONG, {"parameters": ["speed"]}, "changes within a run"),
        (WIDE, {"parameters": ["mass"]}, "no parameter 'mass'"),
        ([ramp(1, None)], {}, "None of the 1 runs"),
        ([ramp(1, TIME), ramp(2, TIME + 9)], {}, "share no span"),
        ([], {}, "no finished runs"),
    ],
)
def test_a_bad_source_gets_a_message(source, options, message):
    with pytest.raises(JaxcalError, match=message):
        read_runs(source, **options)


def test_a_fixed_text_is_left_out_of_the_inputs_and_a_choice_is_refused():
    tyres = ["winter", "winter", "summer"]
    jobs = [Job(k, 0, Request({"k": k, "tyre": tyre}, {})) for k, tyre in enumerate(tyres)]
    made = [Run(job, {"time": TIME, "y": job.id + TIME}, None, 0.0) for job in jobs]
    assert list(read_runs(made[:2]).inputs) == ["k"]
    with pytest.raises(JaxcalError, match="'tyre' is a choice"):
        read_runs(made)
