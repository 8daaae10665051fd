import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from jaxcal import Executable, JaxcalError, fit
from jaxcal.data.readers import read_output
from jaxcal.runs.records import Job, Request
from jaxcal.runs.simulators.base import RunFailed
from tests.runs import lag
from tests.runs.helpers import ENVIRONMENT, is_gone, kinds, run_all, steps, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")


def script(folder, body):
    (folder / "sim").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "sim").chmod(0o755)
    return "./sim"


def test_json_goes_in_and_csv_comes_out(tmp_path):
    simulator = Executable(lag.python_command(tmp_path), folder=tmp_path)
    (run,) = run_all(simulator, [{"gain": 2.0}], conditions={"tau": 0.3})
    np.testing.assert_allclose(run.output["y"], lag.simulate({"gain": 2, "tau": 0.3})["y"], atol=1e-14)


def test_fixed_file_names_on_four_workers_never_mix_runs(tmp_path):
    (tmp_path / "deck").write_text("t,y\n0,{a}\n1,{a:.2e}\n")
    command = [script(tmp_path, "test -e out.txt && exit 1; sleep 0.1; cp in.txt out.txt")]
    simulator = Executable(command, templates={"in.txt": "deck"}, output="out.txt", time="t", folder=tmp_path)
    assert [list(run.output["y"]) for run in run_all(simulator, steps(12), workers=4)] == [[a, a] for a in range(12)]


def test_a_template_keeps_its_bytes_and_its_own_braces(tmp_path, in_process):
    (tmp_path / "deck").write_bytes(b"\xb0C {x: 1} {R0 [Ohm]} {{seed}} {u}\r\n")
    command = [script(tmp_path, f"cp in/deck {tmp_path}/seen")]
    simulator = Executable(command, templates={"in/deck": "deck"}, folder=tmp_path)
    (run,) = run_all(simulator, [{"R0 [Ohm]": 1e-12}], conditions={"u": np.array([1.0, 2.5])})
    assert (tmp_path / "seen").read_bytes() == b"\xb0C {x: 1} 1e-12 {%d} 1.0 2.5\r\n" % run.job.seed


def test_a_value_is_one_argument_and_never_shell_code(tmp_path, in_process):
    text = f"a b; touch {tmp_path}/made $(touch {tmp_path}/made) {{a}}"
    command = [script(tmp_path, f'printf %s "$1" > {tmp_path}/seen; echo "time,y\n0,$2"'), "{label}", "{a}"]
    (run,) = run_all(Executable(command, output="stdout", folder=tmp_path), [{"a": 3.0}], conditions={"label": text})
    assert (tmp_path / "seen").read_text() == text
    assert not (tmp_path / "made").exists()
    assert list(run.output["y"]) == [3]


def test_each_kind_of_failure_keeps_stdout_and_stderr(tmp_path):
    body = f"""echo said; echo complained >&2
    case $1 in
      0.0) exit 3;; 1.0) kill -9 $$;; 2.0) ;; 3.0) echo "x,y\n1,2\n3,4" > $2;; 4.0) echo "time,y\n0,nan" > $2;;
      5.0) sleep 600 & echo $! $PWD > {tmp_path}/child; wait;; *) echo "time,y\n0,1" > $2;;
    esac"""
    runs = run_all(Executable([script(tmp_path, body), "{a}", "{output}"], folder=tmp_path), steps(7), timeout=1.5)
    assert kinds(runs) == ["exit code", "crash", "no output", "bad output", "non-finite output", "timeout", "ok"]
    assert "exit code 3" in runs[0].failure.message
    for run in (*runs[:4], runs[5]):
        assert "--- stderr ---\ncomplained\n--- stdout ---\nsaid" in run.failure.detail
    child, folder = (tmp_path / "child").read_text().split()
    wait_for(lambda: is_gone(int(child)))
    assert not (tmp_path / folder).exists()


def test_a_moved_program_resumes_and_a_changed_file_does_not(tmp_path, in_process):
    (old := tmp_path / "old").mkdir()
    (old / "table.csv").write_text("time,y\n0,1\n")
    (old / "calls.log").touch()
    command = [script(old, 'cp table.csv $1; echo >> "$2"'), "{output}", "calls.log"]
    run_all(Executable(command, files=["table.csv"], folder=old), steps(1), old / "store")
    new = old.rename(tmp_path / "new")
    assert kinds(run_all(Executable(command, files=["table.csv"], folder=new), steps(2), new / "store")) == ["ok"] * 2
    (new / "table.csv").write_text("time,y\n0,2\n")
    script(new, "true")
    with pytest.raises(JaxcalError, match=r"the program changed; table\.csv changed"):
        run_all(Executable(command, files=["table.csv"], folder=new), steps(3), new / "store")


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("./sim {input}", {}, "must be a list"),
        (["./absent"], {}, "neither in .* nor on the PATH"),
        (["./deck"], {}, "chmod"),
        (["./sim"], {"files": ["absent"]}, "does not exist"),
        (["./sim"], {"output": "../out.csv"}, "outside the run's own folder"),
        (["./sim", "{a:1.2.3f}"], {}, "wrong format"),
        (["./sim"], {"templates": {"in": "deck"}}, "never gets a"),
    ],
)
def test_a_bad_set_up_is_refused_before_any_run(tmp_path, command, options, message):
    script(tmp_path, "true")
    (tmp_path / "deck").write_text("{A}")
    with pytest.raises(JaxcalError, match=message):
        run_all(Executable(command, folder=tmp_path, **options), steps(1))


def test_the_time_column_of_an_output_may_have_a_unit_and_another_name_gets_the_option(tmp_path):
    (tmp_path / "out.csv").write_text("y,Time [s]\n5,0\n6,2\n")
    assert read_output(tmp_path / "out.csv")["time"].tolist() == [0, 2]
    with pytest.raises(JaxcalError, match="--time"):
        read_output(tmp_path / "out.csv", "t")


def test_an_old_output_among_the_files_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "case").mkdir()
    (tmp_path / "case/out.csv").write_text("time,y\n0,1\n")
    simulator = Executable([script(tmp_path, "true")], files=["case"], output="case/out.csv", folder=tmp_path)
    with pytest.raises(RunFailed, match="wrote no case"):
        simulator.run(Job(0, 0, Request({"a": 1.0})))
    assert (tmp_path / "case/out.csv").exists()


@pytest.fixture
def in_process(monkeypatch):
    """It saves the start of a worker."""
    monkeypatch.setattr(Executable, "needs_own_process", False)


def test_results_hold_the_values_that_the_program_received(tmp_path, in_process):
    body = f'echo $1 >> {tmp_path}/seen; echo "time,y\n0,$1\n1,$2"'
    simulator = Executable([script(tmp_path, body), "{k:8.3f}", "{k}"], output="stdout", folder=tmp_path)
    result = fit(simulator, {"k": (0.0006, 0.02)}, {"time": [0, 1], "y": [0.0071, 0.0069]}, budget=8, progress=False)
    assert list(result.runs["k"]) == [float(word) for word in (tmp_path / "seen").read_text().split()]
    assert list(result.series["best"]) == [result.best["k"]] * 2


@pytest.mark.parametrize("edited_in", [0, 2])
def test_a_program_that_is_edited_stops_its_study_and_its_own_log_does_not(tmp_path, in_process, edited_in):
    (tmp_path / "gain").write_text("1")
    (tmp_path / "log").write_text("old")
    body = f"""echo $1 > $3; echo $1 >> $4
    if [ $1 = {edited_in}.0 ] && rm {tmp_path}/once; then echo 2 > {tmp_path}/gain; fi
    echo "time,y\n0,$(cat ${{2#*=}})" """
    command = [script(tmp_path, body), "{a}", f"--gain={tmp_path}/gain", "log", tmp_path / "new log"]
    (tmp_path / "once").touch()
    with pytest.raises(JaxcalError, match="edited while the study ran: the file in argument 2 changed"):
        run_all(Executable(command, output="stdout", folder=tmp_path), steps(4), tmp_path / "s")
    (tmp_path / "gain").write_text("1")
    runs = run_all(Executable(command, output="stdout", folder=tmp_path), steps(4), tmp_path / "s")
    assert [run.output["y"][0] for run in runs] == [1] * 4


def test_a_changed_solver_behind_a_wrapper_is_refused(tmp_path, in_process):
    simulator = Executable([script(tmp_path, f"cat {tmp_path}/hidden")], output="stdout", folder=tmp_path)
    (tmp_path / "hidden").write_text("time,y\n0,1\n")
    run_all(simulator, steps(1), tmp_path / "s")
    (tmp_path / "hidden").write_text("time,y\n0,2\n")
    with pytest.raises(JaxcalError, match="another simulator"):
        run_all(simulator, steps(1), tmp_path / "s")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_ending_jaxcal_ends_its_program_and_removes_its_folder(tmp_path, how):
    program = script(tmp_path, f"echo $$ $PWD > {tmp_path}/x; mv {tmp_path}/x {tmp_path}/child; sleep 600")
    code = f"import jaxcal, tests.runs.helpers as h; h.run_all(jaxcal.Executable([{program!r}]), h.steps(1))"
    with subprocess.Popen([sys.executable, "-c", code], env=ENVIRONMENT, cwd=tmp_path) as study:
        wait_for((tmp_path / "child").exists)
        study.send_signal(how)
    child, folder = (tmp_path / "child").read_text().split()
    wait_for(lambda: is_gone(int(child)) and not (tmp_path / folder).exists())


def test_a_template_takes_expressions_and_a_program_can_be_called_once(tmp_path):
    (tmp_path / "deck").write_text("{0.013 * n:.5f} {2 * cells} {cells:3d}|{tyre:7s}|{`R0 [Ohm]` / load} { n } {n + z}")
    command = [script(tmp_path, f'cp deck {tmp_path}/seen; echo "time,y\n0,$1"'), "{max(n, 3) + seed}"]
    program = Executable(command, templates={"deck": "deck"}, output="stdout", folder=tmp_path)
    output = program({"n": 2.0, "cells": 4, "tyre": "wet", "R0 [Ohm]": 1.0}, conditions={"load": 8}, seed=2)
    assert (tmp_path / "seen").read_text() == "0.02600 8   4|wet    |0.125 { n } {n + z}"
    assert list(output["y"]) == [5]
    assert program.takes_seed
    with pytest.raises(JaxcalError, match="never gets z"):
        Executable(["sh", "{z * bsae}", "{a}"])({"a": 1.0, "z": 1.0}, conditions={"base": 2})


def test_a_second_command_or_a_function_makes_the_table(tmp_path):
    def read(folder):
        return {"time": [0.0], "y": [float((folder / "own.rpt").read_text().split("=")[1])]}

    command = [script(tmp_path, 'echo "peak = $1" > own.rpt'), "{a}"]
    convert = ["sh", "-c", "echo time,y; sed s/peak.=./0,/ own.rpt"]
    for options in ({"postprocess": read}, {"postprocess": convert, "output": "stdout"}):
        program = Executable(command, folder=tmp_path, **options)
        assert list(program({"a": 2.5})["y"]) == [2.5]
        assert program.identity != Executable(command, folder=tmp_path).identity
    with pytest.raises(JaxcalError, match=r"(?s)postprocess command ended with exit code 3.*no licence"):
        Executable(command, postprocess=["sh", "-c", "echo no licence; exit 3"], folder=tmp_path)({"a": 1.0})
