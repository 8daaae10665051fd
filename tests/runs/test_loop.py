import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal import Simulator
from jaxcal.runs.loop import Batch, ask, drive
from jaxcal.runs.records import Request
from jaxcal.runs.store import RunStore, read_store
from tests.runs.helpers import ENVIRONMENT, kinds, run_all, steps, wait_for


def line(p):
    return {"time": [0, 1], "y": [0, p["a"]]}


@given(budget=st.integers(0, 12), batch=st.integers(1, 5), n_threads=st.integers(1, 4))
def test_the_budget_holds_and_every_job_runs_once(budget, batch, n_threads):
    calls = []
    simulator = Simulator(lambda p: calls.append(p["a"]) or line(p))

    def propose(store, idle):
        assert 1 <= idle <= n_threads
        return Batch([] if store.pending else [Request({"a": store.n_jobs + i}) for i in range(batch)])

    with RunStore(None) as store, ThreadPoolExecutor(n_threads) as threads:
        drive(store, propose, simulator, budget=budget, workers=threads)
    assert sorted(calls) == sorted(run.job.id for run in store.runs) == list(range(budget))


def test_ask_gives_what_the_budget_allows():
    with RunStore(None) as store:
        counts = [len(ask(store, lambda store, idle: Batch([Request({"a": 0})]), 3, budget=5)) for _ in range(3)]
    assert counts == [3, 2, 0]


def test_one_slow_run_holds_up_no_other():
    others_done = threading.Event()

    def simulator(p):
        assert p["a"] or others_done.wait(30)
        return line(p)

    def on_run(run):
        if run.job.id == 9:
            others_done.set()

    with ThreadPoolExecutor(2) as threads:
        assert kinds(run_all(simulator, steps(10), workers=threads, on_run=on_run)) == ["ok"] * 10


def test_a_run_that_ends_while_the_strategy_thinks_is_saved_at_once(tmp_path):
    thinking = threading.Event()

    def propose(store, idle):
        if not store.n_jobs:
            return Batch([Request({"a": 1})])
        thinking.set()
        wait_for(lambda: read_store(tmp_path).runs)
        raise ZeroDivisionError

    simulator = Simulator(lambda p: thinking.wait(30) and line(p))
    with RunStore(tmp_path, simulator, ["a"]) as store, ThreadPoolExecutor(2) as threads:  # noqa: SIM117
        with pytest.raises(ZeroDivisionError):
            drive(store, propose, simulator, budget=5, workers=threads)
    assert kinds(store.runs) == ["ok"]


STUDY = """
import os, sys, time
from jaxcal.runs.simulators.function import Simulator
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Request
from jaxcal.runs.store import RunStore
path, budget = sys.argv[1], int(sys.argv[2])

def simulate(p, seed):
    os.write(1, b"%d\\n" % seed)
    time.sleep(0.001)
    return {"time": range(2000), "y": [(p["a"] + seed) % 97] * 2000}

def propose(store, idle):
    total = (store.memo or 0) + sum(run.output["y"][0] for run in store.runs[-3:])
    return Batch([Request({"a": total + i}) for i in range(3)], total)

with RunStore(path, Simulator(simulate, version="1"), ["a"]) as store:
    drive(store, propose, Simulator(simulate), budget=budget)
"""


def test_twenty_kills_lose_no_finished_run_and_repeat_none(tmp_path):
    def start(name, budget):
        command = [sys.executable, "-c", STUDY, tmp_path / name, str(budget)]
        return subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE)

    rng, finished = random.Random(0), []
    for _ in range(20):
        with start("broken", 10**6) as study:
            first = study.stdout.readline()
            time.sleep(rng.uniform(0, 0.02))
            os.kill(study.pid, signal.SIGKILL)
            seeds = [int(seed) for seed in (first, *study.stdout)]
        assert not set(seeds).intersection(finished)
        now = [run.job.seed for run in read_store(tmp_path / "broken").runs]
        assert now in (finished + seeds, finished + seeds[:-1])  # only the run in hand can be cut short
        finished = now
    assert not read_store(tmp_path / "broken").running
    ends = []
    for name in ("broken", "unbroken"):
        start(name, len(finished) + 10).communicate()
        ends.append([(run.job, run.output["y"][0]) for run in read_store(tmp_path / name).runs])
    assert ends[0] == ends[1]
    assert len(ends[0]) == len(finished) + 10
