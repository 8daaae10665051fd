import numpy as np
import pandas as pd

import jaxcal
from jaxcal.runs.store import read_store
from tests.cli.decay import run, write_study
from tests.samplers.compiling import quick_compiling  # noqa: F401
from tests.surrogates.toys import TIME, runs


def test_a_study_file_and_then_its_store_give_the_best_emulator(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert run("emulate", write_study(tmp_path), "--out", first, "--model", "knn", "--model", "pce") == 0
    assert len(read_store(first).runs) == 40
    assert run("emulate", first, "--out", second, "--model", "pce") == 0
    for folder in (first, second):
        emulator = jaxcal.load_emulator(folder / "emulator.safetensors")
        output = emulator({"size": 10, "rate": 0.7})
        assert emulator.name == "pce"
        np.testing.assert_allclose(output["speed"], 10 * np.exp(-0.7 * output["time"]), atol=0.05)


def test_the_page_of_a_table_compares_the_models_and_keeps_names_as_text(tmp_path, capsys):
    inputs, outputs = runs()
    outputs["speed"][0] = np.nan
    columns = {f"<b>$v^$@{time}": outputs["speed"][:, k] for k, time in enumerate(TIME)}
    pd.DataFrame(inputs | columns).to_csv(tmp_path / "runs.csv", index=False)
    assert run("emulate", tmp_path / "runs.csv", "--out", tmp_path) == 0
    assert "59 runs, 1 left out" in capsys.readouterr().out
    page = (tmp_path / "emulator.html").read_text("utf-8")
    assert "&lt;b&gt;$v^$" in page and "<b>$v" not in page
    assert all(f">{model}<" in page for model in ("auto", "pce", "krr", "knn", "forest"))


def test_a_misspelt_model_is_refused_before_any_run(tmp_path, capsys):
    assert run("emulate", write_study(tmp_path), "--out", tmp_path / "out", "--model", "forrest") == 1
    assert "Did you mean 'forest'" in capsys.readouterr().err and not (tmp_path / "out").exists()
