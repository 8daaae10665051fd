import copy
import ctypes
import importlib.util
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import loky
import numpy as np
import pytest
import threadpoolctl

from jaxcal import JaxcalError
from jaxcal.runs.store import read_store
from tests.runs.helpers import ENVIRONMENT, is_gone, kinds, run_all, steps, wait_for


def test_closures_are_seeded_by_run_and_not_forked_after_jax_has_started():
    import jax.numpy as jnp

    scale = float(jnp.ones(3).sum())

    def simulator(p, seed):
        draw = scale * np.random.default_rng(seed).normal()
        return {"time": [0], "y": [draw], "pid": [os.getpid()], "has_jax": ["jax" in sys.modules]}

    alone, shared = run_all(simulator, steps(8)), run_all(simulator, steps(8), workers=4)
    assert [run.output["y"] for run in alone] == [run.output["y"] for run in shared]
    assert {run.output["pid"][0] for run in alone} == {os.getpid()}
    assert len(pids := {int(run.output["pid"][0]) for run in shared}) > 1
    assert all(map(is_gone, pids))
    assert not any(run.output["has_jax"][0] for run in shared)


def test_workers_draw_their_own_numbers_but_keep_what_is_drawn_once():
    new, old, plain = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    parent = np.random.SeedSequence(0)
    once, frozen, kept = np.random.default_rng(1), np.random.default_rng(2), []

    def simulator(p):
        kept[:] = kept or [once.random()]
        child = np.random.default_rng(parent.spawn(1)[0])
        draws = {"new": new, "old": old, "plain": plain, "child": child, "frozen": copy.deepcopy(frozen)}
        return {"time": [0], "once": kept, "pid": [os.getpid()]} | {name: [one.random()] for name, one in draws.items()}

    runs = run_all(simulator, steps(4), workers=2)
    drawn = {name: {run.output[name][0] for run in runs} for name in runs[0].output}
    assert len(drawn["pid"]) == 2
    assert [len(drawn[name]) for name in ("new", "old", "plain", "child")] == [4] * 4
    assert (drawn["once"], drawn["frozen"]) == ({once.random()}, {frozen.random()})


def test_seeds_that_a_module_sets_on_import_are_not_repeated_in_an_executor(tmp_path, monkeypatch):
    (tmp_path / "my_dice.py").write_text(
        "import os, threading, numpy as np\nLOCK, RNG = threading.Lock(), np.random.default_rng(0)\nnp.random.seed(0)\n"
        "def f(p):\n    with LOCK: return {'time': [0], 'own': [RNG.random()], 'global': [np.random.random()],"
        "'shares': [os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE') == 'false']}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    simulator, outputs = importlib.import_module("my_dice").f, []
    for _ in range(2):
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as executor:
            outputs += [run.output for run in run_all(simulator, steps(2), workers=executor)]
    assert [len({one[name][0] for one in outputs}) for name in ("own", "global")] == [4, 4]
    assert all(one["shares"] for one in outputs)


def test_a_gpu_is_shared_in_an_executors_children_and_the_caller_is_left_alone(monkeypatch):
    monkeypatch.delenv(name := "XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    with ThreadPoolExecutor(1) as executor:
        runs = run_all(
            lambda p: {"time": [0], "y": [os.environ[name] == "false"]}, steps(1), workers=executor, timeout=60
        )
    assert runs[0].output["y"] == 1 and name not in os.environ


def test_workers_share_the_cores_between_threaded_simulators(monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "64")

    def simulator(p):
        threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        return {"time": [0], "y": [max(int(os.environ["OMP_NUM_THREADS"]), *threads)]}

    assert run_all(simulator, steps(1), workers=4)[0].output["y"] == max(1, loky.cpu_count() // 4)


def test_a_hang_with_children_and_a_native_crash_each_cost_one_run(tmp_path):
    def simulator(p):
        if p["a"] == 0:
            detached = subprocess.Popen(["sleep", "600"], start_new_session=True)
            subprocess.run(f"sleep 600 & echo $! {detached.pid} {os.getpid()} > {tmp_path}/pids", shell=True)
            time.sleep(600)
        if p["a"] == 2:
            ctypes.string_at(0)
        return {"time": [0], "y": [p["a"]]}

    def on_run(run):
        wait_for(lambda: all(is_gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()))

    runs = run_all(simulator, steps(4), timeout=1, on_run=on_run)
    assert kinds(runs) == ["timeout", "ok", "crash", "ok"]
    assert "in simulator" in runs[0].failure.detail
    assert "Segmentation fault" in runs[2].failure.detail


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_study_and_their_jobs_stay_pending(tmp_path, how):
    code = f"""
import os, signal, subprocess
from tests.runs.helpers import run_all, steps
signal.signal(signal.SIGINT, signal.default_int_handler)
def simulator(p):
    if p["a"]:
        child = subprocess.Popen(["sleep", "600"])
        os.write(1, b"%d %d\\n" % (os.getpid(), child.pid))
        child.wait()
    return dict(time=[0], y=[1])
run_all(simulator, steps(9), {str(tmp_path)!r}, workers=2)
"""
    with subprocess.Popen([sys.executable, "-c", code], env=ENVIRONMENT, stdout=subprocess.PIPE) as study:
        pids = [int(pid) for _ in range(2) for pid in study.stdout.readline().split()]
        study.send_signal(how)
    wait_for(lambda: all(map(is_gone, pids)))
    stored = read_store(tmp_path)
    assert (len(pids), kinds(stored.runs), [job.id for job in stored.pending]) == (4, ["ok"], [1, 2])


def test_a_module_loaded_by_its_path_reaches_the_workers(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text("K = 3\ndef f(p): return {'time': [0], 'y': [K]}")
    spec = importlib.util.spec_from_file_location("my_model", tmp_path / "model.py")
    monkeypatch.setitem(sys.modules, "my_model", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert run_all(module.f, steps(1), workers=2)[0].output["y"] == 3


def test_workers_run_a_module_as_it_is_in_memory(tmp_path, monkeypatch):
    (tmp_path / "my_settings.py").write_text("K = 3")
    (tmp_path / "my_plant.py").write_text(
        "import my_settings\ndef f(p): return {'time': [0], 'y': [my_settings.K / p['a']]}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plant = importlib.import_module("my_plant")
    assert "my_settings.K / p" in run_all(plant.f, steps(1), workers=2)[0].failure.detail
    plant.my_settings.K = 4
    assert run_all(plant.f, [{"a": 1.0}], workers=2)[0].output["y"] == 4


def test_a_users_process_pool_takes_closures_and_timeouts_and_stays_open():
    def simulator(p):
        time.sleep(600 * (p["a"] == 1))
        return {"time": [0], "y": [1]} if p["a"] < 3 else os._exit(1)

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert kinds(run_all(simulator, steps(4), workers=pool, timeout=1)) == ["ok", "timeout", "ok", "crash"]
        with pytest.raises(JaxcalError, match="Set a timeout"):
            run_all(simulator, [{"a": 3}], workers=pool)


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1.5}, {"workers": "four"}, {"timeout": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(JaxcalError, match="must be"):
        run_all(lambda p: None, steps(1), **options)


def test_a_simulator_that_cannot_travel_is_refused():
    lock = threading.Lock()
    with pytest.raises(JaxcalError, match="cannot be sent to a worker"):
        run_all(lambda p: lock, steps(1), workers=2)
