import json
import math
import ntpath
import os
import shlex
import subprocess
import sys
import tomllib

import pytest

import jaxcal
from jaxcal.cli.app import COMMANDS
from jaxcal.cli.study_file import load_study
from jaxcal.data.readers import read_table
from jaxcal.examples import braking
from jaxcal.runs.store import read_store
from tests.cli.decay import MODEL, STUDY, run, write_study


def test_fit_finds_the_truth_and_a_second_start_repeats_only_its_check(tmp_path, capsys):
    counting = MODEL.replace("    time =", '    print("simulating")\n    time =')
    study, out = write_study(tmp_path, model=counting), tmp_path / "out"
    assert run("fit", study, "--out", out) == 0
    result = json.loads((out / "result.json").read_text())
    assert result["best"] == pytest.approx({"size": 10, "rate": 0.7}, rel=1e-3)
    assert capsys.readouterr().out.count("simulating") == result["n_runs"] <= 40
    assert jaxcal.load_result(out / "result.npz").best == result["best"]
    assert "speed (m/s)" in (out / "report.html").read_text("utf-8")
    assert run("fit", study, "--out", out) == 0
    assert capsys.readouterr().out.count("simulating") == 1  # the check of the store


@pytest.mark.parametrize("file", ["model.py", "model 2.1.py"])
@pytest.mark.usefixtures("blank_figures")
def test_workers_find_the_simulator_and_its_helpers(tmp_path, file):
    study = write_study(tmp_path, STUDY.replace("model.py", file))
    (tmp_path / "model.py").unlink()
    (tmp_path / "decay_helper.py").write_text("from numpy import exp")
    (tmp_path / file).write_text("import decay_helper" + MODEL.replace("np.exp", "decay_helper.exp"))
    assert run("fit", study, "--out", tmp_path / "out", "--workers", 2, "--budget", 4) == 0
    assert json.loads((tmp_path / "out/result.json").read_text())["n_failed"] == 0


@pytest.mark.parametrize("command", ["fit", "check"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import numpy as np", "import nmupy", "No module named 'nmupy'"),
        ("import numpy as np", "import sys; sys.exit(0)", "Loading model.py failed"),
        ('p["size"]', 'p["sise"]', "KeyError: 'sise'"),
        ('"speed":', '"sped":', "no channel 'speed'"),
        ('"time": time', '"time": time[1:]', "wrong shape"),
        ("0, 4, 41", "0, 3, 41", "covers times 0 to 3"),
    ],
)
def test_a_broken_simulator_gets_a_message_without_our_traceback(tmp_path, capsys, command, old, new, message):
    assert run(command, write_study(tmp_path, model=MODEL.replace(old, new)), "--out", tmp_path / "out") == 1
    said = capsys.readouterr().err
    assert message in said
    assert jaxcal.__path__[0] not in said
    assert not (tmp_path / "out/result.json").exists()


def test_an_interrupt_keeps_the_finished_runs(tmp_path, capsys):
    impatient = MODEL.replace("    time =", '    if abs(p["rate"] - 1.05) > 1e-6: raise KeyboardInterrupt\n    time =')
    assert run("fit", write_study(tmp_path, model=impatient), "--out", tmp_path / "out") == 130
    assert "Finished runs are kept" in capsys.readouterr().err
    assert read_store(tmp_path / "out").runs


def test_check_points_out_units_and_keeps_names_literal(tmp_path, capsys):
    name = "[bold]size[/x]\x1b[2J"
    text = STUDY.replace("size", json.dumps(name)).replace("units =", "# units =").replace("[5, 20]", "10")
    study = write_study(tmp_path, text, MODEL.replace('"size"', repr(name)))
    assert run("check", study, "--out", tmp_path / "out") == 0
    said = capsys.readouterr().out
    assert "check the units" in said
    assert r"[bold]size[/x]\x1b[2J" in said
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["check.png"]


def test_init_writes_a_study_that_runs_once_it_has_bounds(tmp_path, capsys):
    write_study(tmp_path, model=MODEL + 'BOUNDS = {"size": (5, 20), "rate": None}')
    draft = tmp_path / "new/draft.toml"
    assert run("init", tmp_path / "log.csv", tmp_path / "model.py", "--out", draft) == 0
    assert run("check", draft, "--out", tmp_path) == 1
    assert "parameters.rate.bounds: give two numbers" in capsys.readouterr().err
    draft.write_text(edited := draft.read_text().replace("[]", "[0.1, 50]") + 'speed = "speed_ego"')
    setup = load_study(draft)
    assert (list(setup.parameters), setup.experiments[0].channels) == (["size", "rate"], ["speed"])
    assert run("init", tmp_path / "log.csv", "--out", draft) == 1
    assert draft.read_text() == edited


def test_init_names_a_log_on_another_drive_by_its_full_path(tmp_path, monkeypatch):
    write_study(tmp_path)
    monkeypatch.setattr("jaxcal.cli.study_file.outline.relpath", lambda *_: ntpath.relpath("D:/log.csv", "C:/"))
    assert run("init", tmp_path / "log.csv", "--out", tmp_path / "new") == 0
    (experiment,) = tomllib.loads((tmp_path / "new/study.toml").read_text())["experiment"]
    assert experiment["file"] == (tmp_path / "log.csv").resolve().as_posix()


def test_init_lets_no_column_name_write_a_key(tmp_path):
    (tmp_path / "log.csv").write_text('time,"x\n[evil]\n","y [a\nb = 1]"\n0,1,2\n1,2,3\n')
    assert run("init", tmp_path / "log.csv", "--out", tmp_path / "study.toml") == 0
    assert tomllib.loads((tmp_path / "study.toml").read_text()) == {
        "budget": 200,
        "simulator": {"manual": True},
        "parameters": {},
        "experiment": [{"file": "log.csv", "time": "time", "channels": {}}],
    }


def test_the_demo_calibrates_and_leaves_an_edited_study_alone(tmp_path):
    assert run("demo", "--out", tmp_path, "--budget", 50) == 0
    result, draws = json.loads((tmp_path / "result.json").read_text()), read_table(tmp_path / "draws.csv")
    assert result["n_runs"] <= 50
    for name in ("ego_speed0", "target_speed0", "target_braking", "gap0"):
        assert draws[name].mean() == pytest.approx(braking.TRACK_INPUTS[name], abs=0.3)
    assert read_table(tmp_path / "validation.csv")["in_band"].min() > 0.8
    assert json.loads((tmp_path / "calibrated/parameters.json").read_text()) == result["best"]
    (tmp_path / "study.toml").write_text("# mine")
    assert run("demo", "--out", tmp_path) == 1
    assert (tmp_path / "study.toml").read_text() == "# mine"


def in_new_process(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("JAX_")}
    return subprocess.check_output([sys.executable, "-c", code], env=inherited | environment, text=True)


def test_help_lists_every_command_and_imports_nothing_heavy():
    said = in_new_process(
        "import atexit, sys; from jaxcal.cli.app import main\n"
        "atexit.register(lambda: print({'numpy', 'pandas', 'jax', 'pydantic'} & set(sys.modules))); main(['--help'])"
    )
    assert all(f"  {name} " in said for name in COMMANDS)
    assert said.endswith("set()\n")


@pytest.mark.parametrize(("alias", "name"), [("suggest", "next-test"), ("compare", "losses")])
def test_an_alias_has_the_options_of_its_command(capsys, alias, name):
    assert run(alias, "--help") == 0
    said = capsys.readouterr().out
    assert run(name, "--help") == 0
    assert said.replace(f"jaxcal {alias}", f"jaxcal {name}") == capsys.readouterr().out


def test_a_fit_and_its_report_need_no_jax(tmp_path):
    arguments = ["fit", str(write_study(tmp_path)), "--out", str(tmp_path / "out")]
    code = f"import sys; from jaxcal.cli.app import app; app({arguments}, standalone_mode=False)\n"
    said = in_new_process(code + "print('jax' in sys.modules)", JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert said.endswith("False\n") and (tmp_path / "out/report.html").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is found through XDG_CACHE_HOME")
def test_compiled_code_is_kept_in_a_private_folder(tmp_path):
    said = in_new_process(
        "from jaxcal.cli.app import app; app.command('show')(lambda: print(__import__('jax').config"
        ".jax_compilation_cache_dir)); app(['show'])",
        XDG_CACHE_HOME=str(tmp_path),
    )
    assert said.strip() == str(tmp_path / "jaxcal/compiled")
    assert (tmp_path / "jaxcal/compiled").stat().st_mode & 0o777 == 0o700


def test_a_command_leaves_the_gpu_to_its_workers(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    code = (
        "import os; from jaxcal.cli.app import app; app.command('show')(lambda: print(dict(os.environ))); app(['show'])"
    )
    assert "'XLA_PYTHON_CLIENT_PREALLOCATE': 'false'" in in_new_process(code, JAX_COMPILATION_CACHE_DIR=str(tmp_path))


def test_a_typo_in_the_study_file_is_reported_before_anything_heavy_is_imported(tmp_path):
    (tmp_path / "study.toml").write_text("buget = 3")
    code = f"""
import sys
from jaxcal.cli.app import main
for command in ("check", "fit", "calibrate", "ask"):
    try:
        main([command, {str(tmp_path / "study.toml")!r}])
    except SystemExit as stop:
        print(stop.code, end=" ")
print(sorted({{"jax", "scipy", "pandas"}} & set(sys.modules)))
"""
    assert in_new_process(code, JAX_COMPILATION_CACHE_DIR=str(tmp_path)).strip() == "1 1 1 1 []"


def test_a_suggested_command_can_be_pasted_when_its_path_has_a_space(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("time,y\n0,1\n1,2\n")
    run("init", tmp_path / "log.csv", "--out", tmp_path / "my study.toml")
    suggested = capsys.readouterr().out.partition("then run:")[2]
    assert shlex.split(suggested) == ["jaxcal", "check", str(tmp_path / "my study.toml")]


@pytest.mark.usefixtures("blank_figures")
def test_a_sensitivity_analysis_in_a_study_folder_loses_no_result(tmp_path):
    study, out = write_study(tmp_path), tmp_path / "out"
    assert run("fit", study, "--out", out) == 0
    fitted = {name: (out / name).read_bytes() for name in ("result.json", "report.html", "result.npz")}
    assert run("sensitivity", study, "--out", out, "--model", "pce") == 0
    assert json.loads((out / "result.json").read_text())["kind"] == "sensitivity"
    assert {name: (out / "fit" / name).read_bytes() for name in fitted} == fitted


def test_a_study_file_states_the_logger_a_window_and_a_target(tmp_path):
    model = MODEL.replace('{"time": time,', '{"life": 1 / p["rate"], "time": time,').replace("4, 41", "5, 501")
    stated = "shift = -0.5\noffset = { speed = [-1, 1] }\nignore = [[3, inf]]\ntargets = { life = 1.4285714 }\n"
    assert run("fit", write_study(tmp_path, STUDY + stated, model), "--out", tmp_path / "out") == 0
    result = json.loads((tmp_path / "out/result.json").read_text())
    expected = {"size": 10 * math.exp(0.35), "rate": 0.7, "shift[log]": -0.5, "offset.speed[log]": 0}
    assert result["best"] == pytest.approx(expected, abs=0.01)
    assert [row["samples"] for row in result["channels"]] == [15, 1]
    assert result["targets"][0]["best"] == pytest.approx(1 / 0.7, rel=1e-3)


def test_told_results_may_be_one_row_of_scalars_or_end_at_an_event(tmp_path, capsys):
    manual = STUDY.replace('python = "model.py:simulate"', "manual = true")
    scalar = manual[: manual.index("file =")] + "targets = { peak = 3.0 }"
    for name, text, table in (("a", scalar, "peak\n2.5\n"), ("b", manual, "time,speed\n0,9\n3,1\n")):
        study, out = write_study(tmp_path, "noise = 0.1" + text), tmp_path / name
        (tmp_path / "run-0.csv").write_text(table)
        assert run("ask", study, "--out", out) == 0
        if name == "b":
            assert run("tell", study, tmp_path / "run-0.csv", "--out", out) == 1
            assert "--ended-early" in capsys.readouterr().err
        assert run("tell", study, tmp_path / "run-0.csv", "--out", out, *["--ended-early"] * (name == "b")) == 0
        said = capsys.readouterr().out
        assert "1 stored" in said and "failed" not in said
