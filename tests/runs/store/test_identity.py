import dataclasses
import functools
import logging
import re
import subprocess
import sys
import tempfile
import threading
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from jaxcal import JaxcalError, Simulator
from tests.runs.helpers import ENVIRONMENT, kinds, run_all, steps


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

    def simulate(self, p):
        return self(p)


def closure(gain):
    return lambda p: scaled(p, gain)


def default_argument(gain):
    return lambda p, gain=gain: scaled(p, gain)


def large_array(gain):
    table = np.ones(5000)
    table[2500] = gain
    return lambda p: scaled(p, table[2500])


def interpolator(gain):
    curve = CubicSpline([0, 1], [gain, 0])
    return lambda p: scaled(p, curve(0))


def cached_helper(gain):
    helper = functools.cache(lambda: gain)
    return lambda p: scaled(p, helper())


def counting(gain):
    calls, log, state = 0, [], {"gain": gain}
    lock, logger, rng = threading.Lock(), logging.getLogger("model"), np.random.default_rng()

    def simulator(p):
        nonlocal calls
        with lock:
            calls += 1
            log.append((p, rng.random()))
            state["n"] = state.get("n", 0) + 1
        logger.debug("run")
        return scaled(p, state["gain"])

    return simulator


def compiled(gain):
    import jax

    product, folder = jax.jit(lambda a: gain * a), tempfile.TemporaryDirectory()
    work = folder.name
    return lambda p: output(product(p["a"]) if folder and work else 0)


def optional_part(gain):
    extra = None if gain == 2 else {"offset": 1}
    return lambda p: scaled(p, 2 + (extra["offset"] if extra else 0))


def mocked(gain):
    return Mock(side_effect=closure(gain))


def without_source(gain):
    return eval(f"lambda p: output({gain} * p['a'])")


MAKERS = [closure, default_argument, large_array, interpolator, cached_helper, counting, without_source, Model]
MAKERS += [
    compiled,
    optional_part,
    mocked,
    lambda gain: Model(gain).simulate,
    lambda gain: functools.partial(scaled, gain=gain),
]


@pytest.mark.parametrize("make", MAKERS)
def test_the_same_simulator_resumes_and_a_changed_one_is_refused(tmp_path, make):
    used = make(2.0)
    run_all(used, steps(2), tmp_path)
    run_all(used, steps(3), tmp_path)
    assert [run.output["y"][0] for run in run_all(make(2.0), steps(4), tmp_path)] == [0, 2, 4, 6]
    for other in (make(3.0), lambda p: output(0), functools.partial(Model(5.0))):
        with pytest.raises(JaxcalError, match="another simulator"):
            run_all(other, steps(5), tmp_path)


def test_the_refusal_says_what_changed_and_how_to_overrule_it(tmp_path):
    run_all(closure(2.0), steps(1), tmp_path)
    with pytest.raises(JaxcalError, match=r"gain was 2 and is now 2\.5") as refusal:
        run_all(closure(2.5), steps(2), tmp_path)
    version = re.search(r'version="(.+)"', str(refusal.value))[1]
    assert len(run_all(Simulator(closure(2.5), version=version), steps(2), tmp_path)) == 2
    assert len(run_all(closure(2.5), steps(3), tmp_path)) == 3
    with pytest.raises(JaxcalError, match="is now 'v2'"):
        run_all(Simulator(closure(2.5), version="v2"), steps(4), tmp_path)


def test_a_switch_that_only_interrupts_is_no_part_of_the_simulator(tmp_path):
    def make(limit):
        calls = []

        def simulator(p):
            if limit is not None and len(calls) >= limit:
                raise KeyboardInterrupt
            calls.append(p)
            return output(p["a"])

        return simulator

    with pytest.raises(KeyboardInterrupt):
        run_all(make(2), steps(4), tmp_path)
    assert kinds(run_all(make(None), steps(4), tmp_path)) == ["ok"] * 4


def test_a_log_that_only_workers_fill_is_no_part_of_the_simulator(tmp_path):
    calls = []

    def simulator(p):
        calls.append(p)
        return {"time": [0], "y": [p["a"]]}

    run_all(simulator, steps(1), tmp_path, workers=2)
    simulator({"a": 9})
    assert len(run_all(simulator, steps(2), tmp_path)) == 2


def test_text_in_a_closure_is_not_written_to_the_store(tmp_path):
    password = "correct horse"
    run_all(lambda p: output(len(password)), steps(1), tmp_path)
    assert password.encode() not in (tmp_path / "runs.sqlite").read_bytes()


def test_a_mended_simulator_replaces_one_that_never_worked(tmp_path):
    assert kinds(run_all(lambda p: p["b"], steps(2), tmp_path)) == ["exception"] * 2
    assert kinds(run_all(closure(1), steps(2), tmp_path)) == ["ok"] * 2


def test_a_file_edited_during_a_study_is_not_taken_for_a_log(tmp_path):
    (table := tmp_path / "table").write_text("1")

    def simulator(p):
        return output(table.read_text())

    run_all(simulator, steps(2), tmp_path, on_run=lambda run: table.write_text("2"))
    with pytest.raises(JaxcalError, match=r"table \(a file\) changed"):
        run_all(simulator, steps(3), tmp_path)


SCRIPT = '''
from pathlib import Path
import helper
from tests.runs.helpers import run_all, steps
HERE = Path(__file__).parent
TABLE, LOG = HERE / "table.txt", str(HERE / "calls.log")

def simulate(p):
    """One."""
    import late
    with open(LOG, "a") as log:
        log.write("x")
    assert "b" not in {"one", "two", "three"} and HERE.exists()
    return {"time": [0], "y": [helper.f(p["a"]) + late.OFFSET + float(TABLE.read_text())]}

print(sum(run.failure is None for run in run_all(simulate, steps(N), HERE / "store")))
'''


def test_a_moved_script_resumes_in_a_new_process_until_a_helper_changes(tmp_path):
    def start(folder, text, n):
        (folder / "main.py").write_text(text.replace("(N)", f"({n})"))
        command = [sys.executable, "-B", folder / "main.py"]
        return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)

    def write_helpers(folder, value):
        (folder / "helper.py").write_text(f"K = {value}\ndef f(a): return K * a")
        (folder / "late.py").write_text(f"OFFSET = {value}")
        (folder / "table.txt").write_text(f"{value}")

    (old := tmp_path / "old").mkdir()
    write_helpers(old, 1)
    assert start(old, SCRIPT, 2).stdout == "2\n"
    new = old.rename(tmp_path / "new")
    assert start(new, "# A comment.\n" + SCRIPT.replace("One.", "Two."), 3).stdout == "3\n"
    assert (new / "calls.log").read_text() == "xxx"
    write_helpers(new, 2)
    refusal = start(new, SCRIPT, 4).stderr
    for change in ("TABLE (a file) changed", "K was 1 and is now 2", "(imports late) changed"):
        assert change in refusal
