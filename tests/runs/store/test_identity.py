import dataclasses
import functools
import importlib.util
import itertools
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import jaxcal
from jaxcal import Executable, JaxcalError, Simulator
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request, Run
from jaxcal.runs.reproduction import reproduces
from jaxcal.runs.store import RunStore, identity
from tests.runs.helpers import kinds, run_all, steps

TIME = np.linspace(0, 4, 60)


def output(value):
    return {"time": [0.0], "y": [float(value)]}


def scaled(p, gain):
    return output(gain * p["a"])


@dataclasses.dataclass(slots=True)
class Model:
    gain: float
    calls: int = 0

    def __call__(self, p):
        self.calls += 1
        return scaled(p, self.gain)


def closure(gain):
    return lambda p: scaled(p, gain)


def interpolator(gain):
    curve = CubicSpline([0, 1], [gain, 0])
    return lambda p: scaled(p, curve(0))


def written_array(gain):
    state = np.array([gain, 0])

    def simulator(p):
        state[1] = p["a"]
        return output(state.prod())

    return simulator


def foreign_object(gain):
    class Matrix:
        def __array__(self, *args, **kwargs):
            raise TypeError("it must not be looked into")

    held = Matrix()
    return lambda p: held and scaled(p, gain)


MAKERS = [closure, interpolator, written_array, foreign_object, Model, lambda k: functools.partial(scaled, gain=k)]


@pytest.mark.parametrize("make", MAKERS)
def test_the_same_simulator_resumes_and_a_changed_one_is_refused(tmp_path, make):
    used = make(2.0)
    run_all(used, steps(2), tmp_path)
    run_all(used, steps(3), tmp_path)
    assert [run.output["y"][0] for run in run_all(make(2.0), steps(4), tmp_path)] == [0, 2, 4, 6]
    for other in (make(2.001), lambda p: output(0)):
        with pytest.raises(JaxcalError, match="another simulator: run 3 now differs in 'y'"):
            run_all(other, steps(5), tmp_path)


def test_the_check_is_one_announced_run_outside_the_budget_and_a_version_skips_it(tmp_path, capsys):
    model = Model(2.0)
    run_all(model, steps(3), tmp_path / "a")
    assert (model.calls, capsys.readouterr().err) == (3, "")
    assert len(run_all(model, steps(5), tmp_path / "a")) == 5
    assert model.calls == 6
    assert "Checking that the simulator still gives run 2" in capsys.readouterr().err
    for n in (3, 5):
        run_all(Simulator(model, version="1"), steps(n), tmp_path / "b")
    assert model.calls == 11


def test_the_refusal_says_how_to_overrule_it(tmp_path):
    run_all(closure(2.0), steps(2), tmp_path)
    with pytest.raises(JaxcalError) as refusal:
        run_all(closure(2.5), steps(3), tmp_path)
    version = re.search(r'version="(.+)"', str(refusal.value))[1]
    assert len(run_all(Simulator(closure(2.5), version=version), steps(3), tmp_path)) == 3
    assert len(run_all(closure(2.5), steps(4), tmp_path)) == 4
    with pytest.raises(JaxcalError, match="is now 'v2'"):
        run_all(Simulator(closure(2.5), version="v2"), steps(5), tmp_path)


def test_an_edit_of_the_source_is_refused_even_where_the_repeated_run_misses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, text):
        (tmp_path / name).write_text(text)
        spec = importlib.util.spec_from_file_location("model", tmp_path / name)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.f

    body = "    return {'time': [0], 'y': [min(p['a'], 7)]}"
    run_all(load("a.py", f"def f(p):\n{body}"), steps(2), tmp_path)
    run_all(load("b.py", f"# Moved.\ndef f(p):\n    'Explained.'\n{body}  # why"), steps(3), tmp_path)
    with pytest.raises(JaxcalError, match="the function's source changed"):
        run_all(load("c.py", f"def f(p):\n{body.replace('7', '8')}"), steps(4), tmp_path)


@pytest.mark.parametrize(("scatter", "size"), [(1e-7, 60), (1e-3, 60), (0.05, 60), (0.05, 1)])
def test_jitter_and_unseeded_randomness_pass_and_a_real_change_does_not(tmp_path, scatter, size):
    rng = np.random.default_rng(1)

    def make(gain):
        return lambda p: {"time": TIME, "y": gain * np.tanh(TIME) + rng.normal(0, scatter, size)}

    for n in range(1, 6):
        run_all(make(2), steps(n), tmp_path)
    with pytest.raises(JaxcalError, match="another simulator"):
        run_all(make(3), steps(6), tmp_path)


@pytest.mark.parametrize("size", [1, 60])
def test_a_random_simulator_is_rarely_taken_for_another(size):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(200):
        stored, *again = ({"time": TIME, "y": np.tanh(TIME) + rng.normal(0, 0.1, size)} for _ in range(9))
        refused += not any(reproduces(stored, again[:n], "y") for n in range(1, 9))
    assert refused <= 2


def test_another_grid_of_times_passes_and_another_span_does_not():
    stored = {"time": TIME, "y": 2 * TIME}
    finer, shorter = ({"time": time, "y": 2 * time} for time in (np.linspace(0, 4, 77), TIME[:-5]))
    assert reproduces(stored, [finer], "y") and reproduces(stored, [finer], "time")
    assert not reproduces(stored, [shorter], "time")


def test_a_simulator_that_fails_now_and_then_passes_the_check(tmp_path):
    calls = itertools.count()
    for n in (2, 3):
        runs = run_all(lambda p: None if next(calls) == 2 else output(p["a"]), steps(n), tmp_path)
    assert kinds(runs) == ["ok"] * 3


def test_an_edit_that_keeps_the_size_of_a_large_file_is_refused(tmp_path, monkeypatch):
    def open_store(mesh):
        (tmp_path / "mesh").write_text(mesh)
        return RunStore(tmp_path / "store", Executable([sys.executable], files=[tmp_path / "mesh"]), ["a"])

    monkeypatch.setattr(identity, "_LARGE_BYTES", 10)
    monkeypatch.setattr(identity, "file_stamp", lambda path: path.read_bytes()[:20])  # whatever the clock's resolution
    with open_store("1" * 20) as store:
        store.finish(Run(*store.add([Request({"a": 0.0})]), {"time": np.zeros(1), "y": np.ones(1)}, None, 1.0))
    with open_store("1" * 20) as store:
        assert len(store.runs) == 1
    with pytest.raises(JaxcalError, match="another simulator: mesh changed"):
        open_store("1" * 19 + "2")


def test_a_folder_whose_name_only_starts_like_a_librarys_is_the_users():
    package = Path(jaxcal.__file__).parent
    assert identity.is_library(str(package)) and identity.is_library(np.__file__)
    assert not identity.is_library(f"{package}_studies/model.py")


def test_text_in_a_closure_is_not_written_to_the_store(tmp_path):
    password = "correct horse"
    run_all(lambda p: output(len(password)), steps(1), tmp_path)
    assert password.encode() not in (tmp_path / "runs.sqlite").read_bytes()


def test_failures_are_dropped_if_the_simulator_never_worked(tmp_path):
    assert kinds(run_all(lambda p: p["b"], steps(2), tmp_path)) == ["exception"] * 2
    assert kinds(run_all(closure(1), steps(2), tmp_path)) == ["ok"] * 2


def test_an_edit_that_touches_one_experiment_is_refused_unless_the_study_was_cut_short(tmp_path):
    roads, grips, calls = [{"road": "wet"}, {"road": "dry"}], {"wet": 1.0, "dry": 2.0}, []
    simulator = Simulator(lambda p, conditions: calls.append(1) or output(grips[conditions["road"]]))

    def resume(n_waiting=0):
        with RunStore(tmp_path, simulator, ["a"], roads) as store:
            store.add(Request({"a": 0}, road) for road in roads[: n_waiting if store.runs else 2])
            calls.clear()
            drive(store, lambda *_: Batch([]), simulator, budget=store.n_jobs)
        return len(calls) - n_waiting

    assert [resume(), resume(), resume(n_waiting=2)] == [2, 2, 1]
    grips["wet"] = 1.5
    with pytest.raises(JaxcalError, match="run 2 now differs"):
        resume()


def test_many_experiments_of_a_random_simulator_pass_the_check(tmp_path):
    rng, tests = np.random.default_rng(0), [{"load": load} for load in range(60)]
    simulator = Simulator(lambda p, conditions: output(rng.exponential()))
    for _ in range(4):
        with RunStore(tmp_path, simulator, ["a"], tests) as store:
            store.add(Request({"a": 0}, test) for test in ([] if store.runs else tests * 2))
            drive(store, lambda *_: Batch([]), simulator, budget=store.n_jobs)
    assert len(store.runs) == 120
