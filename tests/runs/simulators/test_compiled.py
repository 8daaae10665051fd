"""A simulator that is declared to be written in JAX."""

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcal import Simulator
from jaxcal.runs.records import Job, Request
from jaxcal.runs.simulators import compiled
from jaxcal.runs.simulators.base import execute
from jaxcal.runs.store import RunStore
from jaxcal.workflow.study.design import run_requests
from tests.runs.helpers import run_all

TIME = 1.7e9 + np.arange(5.0)


def run(simulator, inputs, conditions=None, seed=0):
    return execute(simulator, Job(0, seed, Request(inputs, conditions or {})))


def test_one_trace_serves_all_numbers_and_keeps_the_digits_of_the_times():
    traces = []

    def simulate(p, conditions, seed):
        traces.append(p)
        return {
            "time": TIME,
            "y": p["w"].sum() * p["n"] + conditions["load"] * jnp.arange(5) + seed % 2,
            "top": [p["n"]],
        }

    simulator = Simulator(simulate, jax=True)
    for i in range(3):
        output = run(simulator, {"w": np.full(2, i / 2), "n": i}, {"load": 0.5 * i}, 2**31 - 1 - i).output
        assert output["y"].tolist() == (i * i + 0.5 * i * np.arange(5) + (1 - i) % 2).tolist()
        assert output["time"].tolist() == TIME.tolist() and output["top"] == i
    assert len(traces) == 1
    traces.clear()
    assert (
        run(cloudpickle.loads(cloudpickle.dumps(simulator)), {"w": np.ones(2), "n": 1}, {"load": 0.0}).output["y"][0]
        == 2
    )


def test_what_the_function_needs_in_python_is_built_in():
    traces = []

    def simulate(p, conditions):
        traces.append(p)
        y = sum(p["a"] for _ in range(p["n"])) * {"up": 1, "down": -1}[p["way"]] * np.arange(0, 5, p["step"])
        return {"time": conditions["start"] + np.arange(5.0), "y": y}

    simulator = Simulator(simulate, jax=True)
    for a in (1.0, 2.0, 3.0):
        traces.clear()
        for n, way, sign in [(2, "up", 1), (3, "down", -1)]:
            output = run(simulator, {"a": a, "n": n, "way": way, "step": 1.0}, {"start": 1.7e9}).output
            assert output["y"][1] == sign * n * a and output["time"].tolist() == TIME.tolist()
    assert not traces


def test_a_function_that_cannot_be_traced_still_runs_and_fails_as_itself():
    simulator = Simulator(lambda p: {"time": TIME, "y": np.full(5, 1 / float(p["a"]))}, jax=True)
    assert [run(simulator, {"a": a}).output["y"][0] for a in (2.0, 4.0)] == [0.5, 0.25]
    assert "ZeroDivisionError" in run(simulator, {"a": 0.0}).failure.message


def test_a_value_that_was_changed_between_two_studies_is_seen():
    table = np.ones(5)
    simulator = Simulator(lambda p: {"time": TIME, "y": jax.jit(lambda a: a * table.copy())(p["a"])}, jax=True)
    assert run_all(simulator, [{"a": 2.0}])[0].output["y"][0] == 2
    table[0] = 3
    assert run_all(simulator, [{"a": 2.0}])[0].output["y"][0] == 6


def test_products_run_in_all_their_bits():
    simulator = Simulator(lambda p: {"time": TIME, "y": jnp.ones((5, 2)) @ p["w"]}, jax=True)
    program = simulator.compiled.program(given := compiled.arguments_of({"w": np.ones(2)}, {}, None))
    with program.scope():
        assert "HIGHEST" in program.function.lower(*program.vectors(given)).as_text()


@pytest.mark.parametrize(("threshold", "sizes"), [(1e7, []), (0, [32, 9])])
def test_waiting_runs_are_batched_only_if_they_are_dear(monkeypatch, threshold, sizes):
    seen, batch = [], compiled.Program.batch
    monkeypatch.setattr(compiled, "_WORTH_A_BATCH", threshold)
    monkeypatch.setattr(compiled.Program, "batch", lambda self, *rows: seen.append(len(rows[0])) or batch(self, *rows))
    simulator = Simulator(lambda p: {"time": TIME, "y": p["a"] * jnp.arange(5)}, jax=True)
    with RunStore(None, simulator, ["a"]) as store:
        runs = run_requests(simulator, store, [Request({"a": float(a)}) for a in range(42)], progress=False)
    assert [one.output["y"][2] for one in runs] == list(range(0, 84, 2)) and seen == sizes
