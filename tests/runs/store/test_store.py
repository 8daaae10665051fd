import shutil
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.interpolate import CubicSpline

from jaxcal import JaxcalError
from jaxcal.runs import store as store_module
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore, read_store
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.database import _connect
from tests.runs.helpers import ENVIRONMENT, run_all, steps

NAMES = st.text() | st.sampled_from(["R0 [Ohm]", "'); DROP TABLE runs; --"])


def line(p):
    return {"time": [0, 1], "y": [0, p["a"]]}


@given(
    inputs=st.dictionaries(NAMES, st.floats(allow_nan=False), min_size=1, max_size=3),
    output=st.dictionaries(NAMES, arrays(float, st.integers(0, 4)), min_size=1, max_size=3),
    text=NAMES,
)
def test_what_is_stored_comes_back_exactly(tmp_path_factory, inputs, output, text):
    path, failure = tmp_path_factory.mktemp("a ?#%b"), Failure(text, text, text)
    with RunStore(path, names=list(inputs)) as store:
        jobs = store.add([Request(inputs, labels={text: np.arange(2)})] * 3, {"memo": text})
        store.finish(Run(jobs[2], output, None, 0.5))
        store.finish(Run(jobs[0], None, failure, 0.25))
    with RunStore(path, names=list(inputs)) as reopened:
        for again in (reopened, read_store(path)):
            assert [run.job for run in again.runs] == [jobs[2], jobs[0]]
            assert (again.pending, again.memo, again.runs[1].failure) == ([jobs[1]], {"memo": text}, failure)
            assert [(k, v.tobytes()) for k, v in again.runs[0].output.items()] == [
                (k, v.tobytes()) for k, v in output.items()
            ]


def test_a_second_process_can_read_but_not_write(tmp_path):
    code = f"""
from jaxcal.runs.store import RunStore, read_store
study = read_store({str(tmp_path)!r})
print(study.running, len(study.pending), study.runs[0].output["y"])
RunStore({str(tmp_path)!r}, names=["a"])
"""
    with RunStore(tmp_path, names=["a"]) as store:
        job, _ = store.add(map(Request, steps(2)))
        store.finish(Run(job, {"y": np.ones(1)}, None, 0))
        other = subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, capture_output=True, text=True)
        with pytest.raises(JaxcalError, match="Another study is writing"):
            RunStore(tmp_path, names=["a"])
    assert other.stdout == "True 1 [1.]\n"
    assert "Another study is writing" in other.stderr
    assert not read_store(tmp_path).running


def test_other_names_or_wholly_other_conditions_are_refused_and_nothing_is_lost(tmp_path):
    u = np.arange(5000.0)
    with RunStore(tmp_path, names=["a", "b"], conditions=[{"v": 50, "u": u}, {"v": 60}]) as store:
        store.add([Request({"a": 1, "b": 2}, {"v": 50, "u": u})])
    with pytest.raises(JaxcalError, match="parameters a, b, not a, c"):
        RunStore(tmp_path, names=["a", "c"], conditions=[{"v": 50, "u": u}, {"v": 60}])
    for changed, cause in [
        ({"v": 51, "u": u}, "v was 50.0 and is now 51.0"),
        ({"v": 50, "u": np.where(u == 2500, 0, u)}, "u changed"),
    ]:
        with pytest.raises(JaxcalError, match=f"other conditions: {cause}"):
            RunStore(tmp_path, names=["a", "b"], conditions=[changed])
    with RunStore(tmp_path, names=["b", "a"], conditions=[{"v": 60}, {"u": u.copy(), "v": 50.0}], seed=4) as store:
        np.testing.assert_array_equal(store.pending[0].request.conditions["u"], u)


def test_imported_runs_get_ids_and_a_run_finishes_once(tmp_path):
    with RunStore(tmp_path, names=["a"]) as store:
        store.add([Request({"a": 0})])
        store.import_runs(Run(Job(0, 0, Request(p)), {"y": np.array([p["a"]])}, None, 0) for p in steps(2))
        with pytest.raises(JaxcalError, match="not waiting"):
            store.finish(store.runs[0])
    assert [(run.job.id, *run.output["y"]) for run in read_store(tmp_path).runs] == [(1, 0), (2, 1)]


def test_long_outputs_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "MEMORY_BYTES", 10**6)
    time = np.arange(20_000.0)

    def simulator(p):
        return {"time": time, "y": time + p["a"]}

    tracemalloc.start()
    run_all(simulator, steps(50), tmp_path)
    runs = run_all(simulator, steps(100), tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # of 32 MB
    assert [run.output["y"][1] for run in runs] == list(range(1, 101))


def test_format_one_opens_and_a_newer_one_is_refused(tmp_path):
    shutil.copytree(Path(__file__).with_name("store-v1"), tmp_path, dirs_exist_ok=True)
    before = (tmp_path / "runs.sqlite").read_bytes()
    assert list(read_store(tmp_path).runs[0].output["y"]) == [0, 1.5]
    with RunStore(tmp_path, names=["a"], conditions=[{"v": 50}], write=False) as reader:
        assert list(reader.runs[0].output["y"]) == [0, 1.5]
    assert (tmp_path / "runs.sqlite").read_bytes() == before
    RunStore(tmp_path, names=["a"], conditions=[{"v": 50}]).close()
    with RunStore(tmp_path, names=["a"], conditions=[{"v": 50}]) as store:
        assert list(store.runs[0].output["y"]) == [0, 1.5]
        assert store.runs[1].failure.kind == "timeout"
        assert [job.request.inputs for job in store.pending] == [{"a": 2}]
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    for open_ in (RunStore, read_store):
        with pytest.raises(JaxcalError, match=r"format 3.*Upgrade"):
            open_(tmp_path)


def test_what_is_not_a_store_is_refused_and_left_alone(tmp_path):
    with pytest.raises(JaxcalError, match="no study in"):
        read_store(tmp_path)
    with closing(sqlite3.connect(file := tmp_path / "runs.sqlite")) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    for content, message in [(file.read_bytes(), "not a jaxcal store"), (b"some text" * 100, "not a database")]:
        file.write_bytes(content)
        with pytest.raises(JaxcalError, match=message):
            run_all(line, steps(1), tmp_path)
        assert file.read_bytes() == content
    with pytest.raises(JaxcalError, match="Name a folder"):
        run_all(line, steps(1), file)


def test_ints_and_texts_come_back_as_they_were(tmp_path):
    with RunStore(tmp_path, names=["n", "tyre", "x"]) as store:
        store.add([Request({"n": np.int64(3), "tyre": "winter", "x": 3.0})])
    assert repr(read_store(tmp_path).pending[0].request.inputs) == "{'n': 3, 'tyre': 'winter', 'x': 3.0}"


def test_later_runs_have_their_own_count_and_the_same_simulator(tmp_path):
    def validate(gain, n):
        simulator, wet = as_simulator(lambda p, conditions: line({"a": gain * p["a"]})), {"wet": True}
        with RunStore(tmp_path, simulator, ["a", "b"], [{}, wet], purpose="validation") as store:
            drive(store, lambda *_: Batch([Request({"a": 9.0}, wet)], "later"), simulator, budget=n)
        return store.runs

    study = run_all(lambda p: line(p), steps(3), tmp_path)
    with pytest.raises(JaxcalError, match="another simulator"):
        validate(2, 1)
    validate(1, 1)
    assert [run.job.id for run in run_all(lambda p: line(p), steps(4), tmp_path)] == [0, 1, 2, 3]
    later, stored = validate(1, 2), read_store(tmp_path)
    assert [run.job.id for run in later] == [0, 1] and later[0].job.seed != study[0].job.seed
    assert [run.output["y"][1] for run in (*stored.runs, *stored.later_runs["validation"])] == [0, 1, 2, 3, 9, 9]
    assert (stored.notes["budget"], stored.memo, stored.names) == (4, None, ["a"])


def test_a_damaged_store_is_named_or_reads_as_it_did(tmp_path):
    def content(path):
        with RunStore(path, names=["a"]) as store:
            return [(run.job, run.seconds, run.output["y"].tobytes()) for run in store.runs]

    run_all(lambda p: {"time": np.arange(200), "y": np.arange(200) + p["a"]}, steps(4), tmp_path / "s")
    raw, expected, named = (tmp_path / "s/runs.sqlite").read_bytes(), content(tmp_path / "s"), 0
    places = np.random.default_rng(0).choice(np.flatnonzero(np.frombuffer(raw, np.uint8)), 60)
    for damaged in [raw[:-5000], *(raw[:at] + bytes([raw[at] ^ 4]) + raw[at + 1 :] for at in places)]:
        (tmp_path / "runs.sqlite").write_bytes(damaged)
        try:
            assert content(tmp_path) == expected
        except JaxcalError as error:
            named += "runs.sqlite" in str(error)
    assert named > 40


def test_a_full_disk_and_too_large_an_output_get_their_own_messages(tmp_path):
    with RunStore(tmp_path, names=["a"]) as store:
        (job,), connection = store.add([Request({"a": 1})]), store._database._connection
        connection.execute("PRAGMA max_page_count = 1")
        with pytest.raises(JaxcalError, match="disk may be full"):
            store.finish(Run(job, {"y": np.ones(10**4)}, None, 2))
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10**4)
        with pytest.raises(JaxcalError, match="fewer channels"):
            store.finish(Run(job, {"y": np.ones(10**4)}, None, 2))
    assert read_store(tmp_path).pending == [job]


def test_a_store_needs_no_shared_memory_and_survives_a_lock_that_does_not_hold(tmp_path):
    with RunStore(tmp_path, names=["a"]) as first:
        first.add([Request({"a": 1})])
        assert {path.name for path in tmp_path.iterdir()} == {"runs.sqlite", "runs.lock"}
        (tmp_path / "runs.lock").unlink()  # as for a computer that the lock does not reach
        with RunStore(tmp_path, names=["a"]) as second:
            with pytest.raises(JaxcalError, match="Another study has begun"):
                first.add([Request({"a": 2})])
            second.add([Request({"a": 3})])
    assert [job.request.inputs["a"] for job in read_store(tmp_path).pending] == [1, 3]


def test_a_store_opens_on_a_windows_share(tmp_path):
    _connect(PureWindowsPath(f"/{tmp_path}/runs.sqlite"), "rwc").close()  # the "server" is a local folder
    assert (tmp_path / "runs.sqlite").exists()


def test_conditions_keep_the_digests_of_format_one():
    plain = {"u": np.arange(3.0), "short": [1, 2.5, "x"], "long": list(range(50)), "nested": {"b": None, "a": (True,)}}
    assert list(describe_conditions(plain).values()) == [
        "#ec2126a86527",
        "#dd141ddd4c4d",
        "#02c1eaf9f199",
        "#679c3e3327b0",
    ]


def test_objects_as_conditions_are_told_apart_by_their_content():
    makers = [
        lambda k: lambda t: k * t,
        lambda k: pd.Series([1.0, 2.0], [0, k]),
        lambda k: CubicSpline([0, 1], [k, 0]),
        lambda k: SimpleNamespace(table={0.5: [k]}, lock=threading.Lock(), stream=sys.__stdin__),
    ]
    for make in makers:
        one, same, other = (describe_conditions({"u": make(k)}) for k in (1, 1, 2))
        assert one == same != other
