"""The worked examples on public records. Each is skipped without its simulator or its data."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from markdown_it import MarkdownIt

import jaxcal

EXAMPLES = Path(__file__).resolve().parents[1] / "docs/examples"


def set_up(name, logs, folder):
    for source in (EXAMPLES / name, logs):
        shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        folder.chmod(0o700)


def test_the_battery_says_where_it_extrapolates(data, tmp_path, monkeypatch, request):
    request.addfinalizer(partial(jax.config.update, "jax_enable_x64", jax.enable_x64.value))  # PyBaMM turns it on
    monkeypatch.setenv("PYBAMM_DISABLE_TELEMETRY", "true")
    pytest.importorskip("pybamm")
    set_up("battery", data / "battery-lgm50", tmp_path)
    study = jaxcal.load_study(tmp_path / "spm.toml")
    result = study.calibrate(progress=False)
    assert result.loss < 1.3 * result.run_log["loss"].min()
    table = result.validate(study.held_out, n_runs=16).table
    assert table["extrapolates"].tolist() == [False, True] and table["rmse"][0] < 0.7 * table["rmse_before"][0]


@pytest.mark.skipif(not shutil.which("sumo"), reason="SUMO is not installed")
def test_sumo_is_calibrated_and_exported(data, tmp_path):
    set_up("sumo", data / "openacc-astazero", tmp_path)
    blocks = MarkdownIt().parse((EXAMPLES / "sumo.md").read_text("utf-8"))
    subprocess.run(next(one.content for one in blocks if one.info == "sh"), shell=True, cwd=tmp_path, check=True)
    result = jaxcal.load_study(tmp_path / "study.toml").fit(budget=15, progress=False)
    assert result.channels["rmse"].item() < 3  # the starting values give 6.7 m
    result.export(tmp_path / "calibrated")
    assert f'tau="{result.best["headway"]}"' in (tmp_path / "calibrated/cars.rou.xml").read_text("utf-8")


def test_the_catchment_warms_up_by_date(data, tmp_path):
    set_up("catchment", data / "catchment", tmp_path)
    result = jaxcal.load_study(tmp_path / "study.toml").fit(budget=25, loss="nse", progress=False)
    assert result.series["date"].iloc[[0, -1]].astype(str).tolist() == ["2013-01-01", "2014-12-31"]
    assert result.scores["nse"].item() > 0.5


def test_the_steel_is_drawn_as_its_loops(data, tmp_path):
    set_up("steel", data / "steel-coupons", tmp_path)
    study = jaxcal.load_study(tmp_path / "study.toml")
    result = study.fit(budget=20, progress=False)
    assert result.scores["nse"].item() > 0.95 and result.plot("fit", x=study.x).axes[0].get_xlabel() == "strain"


def test_theophylline_gives_the_published_centres(data, tmp_path):
    set_up("theophylline", data / "theophylline", tmp_path)
    result = jaxcal.load_study(tmp_path / "study.toml").calibrate(noise=0.7, progress=False)
    # Pinheiro and Bates (2000), section 8.2: the logarithms of the uptake, the loss and the clearance.
    uptake, loss, volume = np.log([result.best[name] for name in ("uptake", "loss", "volume")])
    assert result.converged and [uptake, loss, loss + volume] == pytest.approx([0.466, -2.455, -3.227], abs=0.05)
