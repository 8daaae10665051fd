import shutil
import sqlite3
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxcal import JaxcalError
from jaxcal.runs import store as store_module
from jaxcal.runs.records import Failure, Job, Request, Run
from jaxcal.runs.store import RunStore, read_store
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


def test_other_names_or_conditions_are_refused_and_nothing_is_lost(tmp_path):
    u = np.arange(5000.0)
    with RunStore(tmp_path, names=["a", "b"], conditions=[{"v": 50, "u": u}, {"v": 60}]) as store:
        store.add([Request({"a": 1, "b": 2}, {"v": 50, "u": u})])
    with pytest.raises(JaxcalError, match="parameters a, b, not a, c"):
        RunStore(tmp_path, names=["a", "c"], conditions=[{"v": 50, "u": u}, {"v": 60}])
    for changed, cause in [
        ({"v": 51, "u": u}, "v was 50.0 and is now 51.0"),
        ({"v": 50, "u": np.where(u == 2500, 0, u)}, "u changed"),
        ({"v": 60}, "they had 2 different sets"),
    ]:
        with pytest.raises(JaxcalError, match=f"other conditions: {cause}"):
            RunStore(tmp_path, names=["a", "b"], conditions=[changed, {"v": 60}])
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
    with RunStore(tmp_path, names=["a"], conditions=[{"v": 50}]) as store:
        assert list(store.runs[0].output["y"]) == [0, 1.5]
        assert store.runs[1].failure.kind == "timeout"
        assert [job.request.inputs for job in store.pending] == [{"a": 2}]
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    for open_ in (RunStore, read_store):
        with pytest.raises(JaxcalError, match=r"format 2.*Upgrade"):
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
