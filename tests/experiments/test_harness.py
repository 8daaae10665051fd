import json
import sys
from pathlib import Path

import pytest

import experiments
from benchmarks import harness as shared
from experiments import harness
from experiments.__main__ import main

SCRIPT = '''"""A title.

A method.
"""
import numpy as np

def run(record):
    record.numbers(n=record.size(2, 200), seed=record.seed(7), odd=np.array([np.nan, 1 / 3], "float32"))
    record.table("t", [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}], "A table.", csv="sample.csv")
    record.figure("line", "A figure.").plot([0, 1])
    record.claim("Source", "holds", np.True_, "seen")
    record.claim("Source", "mended", True, "seen", correction="a sign")
    record.claim("Source", "fails", False, "seen", correction="a sign")
    record.claim("Source", "a tie", None, "seen")
    record.claim("Source", "fails on the stand-in", np.False_, "seen", private=True)
'''


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "sample.py").write_text(SCRIPT)
    (tmp_path / "broken.py").write_text("def run(record):\n    record.numbers(a=1)\n    1 / 0")
    (tmp_path / "needy.py").write_text("def run(record):\n    record.data('growth/absent')")
    monkeypatch.setattr(experiments, "__path__", [str(tmp_path)])
    monkeypatch.setattr(harness, "CACHE", tmp_path / "cache")
    yield tmp_path
    for name in ("sample", "broken", "needy"):
        sys.modules.pop(f"experiments.{name}", None)


def test_a_result_is_strict_json_and_a_quick_run_leaves_it_alone(home):
    assert main(["sample"], home) == main(["--quick", "sample"], home) == 0
    result = json.loads((home / "results/sample.json").read_text(), parse_constant=pytest.fail)
    assert (result["title"], result["method"], result["seeds"]) == ("A title.", "A method.", [7])
    assert result["numbers"] == {"n": 200, "seed": 7, "odd": [None, 0.333333]}
    assert result["tables"]["t"] == {"caption": "A table.", "columns": ["a", "b"], "data": [[1, "x"], [2, "y"]]}
    assert [(c["status"], c["doubt"]) for c in result["claims"]] == [
        ("reproduced", ""),
        ("reproduced after a correction", ""),
        ("not reproduced", ""),
        ("inconclusive", "noise"),
        ("inconclusive", "private data"),
    ]
    assert (home / "results/sample.csv").read_text() == "a,b\n1,x\n2,y\n"
    assert json.loads((home / "quick/sample.json").read_text())["numbers"]["n"] == 2


def test_a_script_runs_again_only_when_its_code_or_files_change(home, capsys, monkeypatch):
    digest = shared.digest  # of this test's files only, so that an edit elsewhere cannot race with it
    monkeypatch.setattr(shared, "digest", lambda files: digest(f for f in files if f.name == "sample.py"))

    def runs(*options):
        main(["sample", *options], home)
        return "wrote" in capsys.readouterr().out

    assert [runs(), runs(), runs("--force")] == [True, False, True]
    (home / "results/sample-line.png").unlink()
    assert runs()
    (home / "sample.py").write_text(SCRIPT + "\n# changed")
    assert [runs(), runs()] == [True, False]


def test_a_failure_or_missing_data_writes_nothing_and_stops_no_other_script(home, capsys):
    assert main([], home) == 1
    assert "needy: skipped" in capsys.readouterr().out
    assert [path.name for path in (home / "results").glob("*.json")] == ["sample.json"]


def test_version_one_opens_and_a_newer_one_is_refused(tmp_path):
    sample = Path(__file__).with_name("result-v1.json")
    assert harness.up_to_date(sample)
    (tmp_path / "new.json").write_text(sample.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(SystemExit, match="newer jaxcal"):
        harness.up_to_date(tmp_path / "new.json")


def test_the_cache_builds_once_and_keeps_no_half_built_folder(home):
    calls = []

    def build(folder, n):
        calls.append(n)
        (folder / "value").write_text(str(1 / (len(calls) - 1)))

    with pytest.raises(ZeroDivisionError):
        harness.cached(build, 1)
    assert [(harness.cached(build, n) / "value").read_text() for n in (1, 1, 2)] == ["1.0", "1.0", "0.5"]
