import copy
import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxcal
from benchmarks.made_up_results import as_fit, made_up_calibration
from jaxcal.data.files import write_json
from jaxcal.model.noise.errors import Errors
from jaxcal.workflow.result import files as saving
from jaxcal.workflow.result.migrations import migrate

RESULT = made_up_calibration(["R0 [Ohm]", "=1+1", "v [m/s]"], ["a", "b"], ["one", "two"], samples=20, start=1.7e9)


def assert_same(loaded, result):
    assert type(loaded) is type(result)
    for field in dataclasses.fields(result):
        ours, theirs = getattr(loaded, field.name), getattr(result, field.name)
        if isinstance(theirs, pd.DataFrame):
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
        else:
            assert ours == theirs


@pytest.mark.parametrize("result", [RESULT, as_fit(RESULT), dataclasses.replace(RESULT, rounds=pd.DataFrame())])
def test_a_result_comes_back_exactly(result, tmp_path):
    result.save(tmp_path / "new folder" / "result")
    assert_same(jaxcal.load_result(tmp_path / "new folder" / "result"), result)


@given(st.lists(st.text(), min_size=1, max_size=3, unique=True), st.floats())
def test_any_name_and_any_number_survive(tmp_path_factory, names, value):
    table = pd.DataFrame({name: [value] * len(names) for name in names}, names).assign(**{"all text": names})
    result, path = dataclasses.replace(RESULT, sensitivity=table), tmp_path_factory.mktemp("saved") / "result.npz"
    result.save(path)
    assert_same(jaxcal.load_result(path), result)


def test_the_file_holds_plain_arrays_and_none_of_the_users_objects(tmp_path):
    result = dataclasses.replace(RESULT, simulator=lambda p: p, conditions={"one": {"u": np.ones(3)}})
    result.save(tmp_path / "result.npz")
    with np.load(tmp_path / "result.npz", allow_pickle=False) as archive:
        assert {array.dtype.kind for array in archive.values()} <= set("biuf")
    assert_same(jaxcal.load_result(tmp_path / "result.npz"), RESULT)


def test_version_1_opens():
    result = jaxcal.load_result(Path(__file__).with_name("result-v1.npz"))
    assert result.best == {"gap": 40.2, "mass": 2.6e-12}
    assert list(result.draws) == ["gap", "mass"]
    assert result.series["channel"].tolist() == ["speed"] * 4
    assert result.verdict[0] == "The posterior has settled." and result.findings[0].kind == "note"
    assert list(result.outliers) == ["experiment", "channel", "time", "value"] and np.isnan(result.log_evidence)
    assert result.channels["noise_floor"].equals(result.channels["noise_sd"]) and not result.probabilities


def test_version_2_opens():
    result = jaxcal.load_result(Path(__file__).with_name("result-v2.npz"))
    assert (result.findings[1].kind, result.findings[1].details) == ("determined", {"parameters": ["gap"]})
    assert result.outliers.to_numpy().tolist() == [["track", "speed", 0, 9]] and result.log_evidence == -12.5


def test_a_field_that_a_later_release_added_is_passed_over(tmp_path):
    later = dataclasses.make_dataclass("Later", [("extra", int, 1)], bases=(type(RESULT),), frozen=True)
    later(**vars(RESULT)).save(tmp_path / "result.npz")
    assert_same(jaxcal.load_result(tmp_path / "result.npz"), RESULT)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "VERSION", saving.VERSION + 1)
        RESULT.save(tmp_path / "result.npz")
    with pytest.raises(jaxcal.JaxcalError, match="Upgrade jaxcal"):
        jaxcal.load_result(tmp_path / "result.npz")


@pytest.mark.parametrize("fault", ["empty", "text", "cut", "flipped", "array", "zip", "missing", "folder"])
def test_another_file_gets_a_message(fault, tmp_path):
    RESULT.save(tmp_path / "good")
    good, path = (tmp_path / "good").read_bytes(), tmp_path / "bad.npy"
    contents = {"empty": b"", "text": b"{}", "cut": good[:5000], "flipped": good[:50_000] + b"oops" + good[50_004:]}
    if fault in contents:
        path.write_bytes(contents[fault])
    elif fault == "array":
        np.save(path, np.ones(3))
    elif fault == "zip":
        zipfile.ZipFile(path, "w").close()
    elif fault == "folder":
        path.mkdir()
    with pytest.raises(jaxcal.JaxcalError, match=r"bad\.npy.*result\.save wrote"):
        jaxcal.load_result(path)


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(file, *arrays, **named):
        file.write(b"half")
        raise KeyboardInterrupt

    RESULT.save(tmp_path / "result.npz")
    monkeypatch.setattr(np, "savez", interrupt)
    with pytest.raises(KeyboardInterrupt):
        as_fit(RESULT).save(tmp_path / "result.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["result.npz"]
    assert_same(jaxcal.load_result(tmp_path / "result.npz"), RESULT)


def test_saving_over_a_folder_gets_a_message(tmp_path):
    with pytest.raises(jaxcal.JaxcalError, match="Cannot write"):
        RESULT.save(tmp_path)


def test_the_json_is_strict_and_keeps_names_and_digits(tmp_path):
    result = dataclasses.replace(RESULT, parameters=RESULT.parameters.assign(upper=np.inf, mean=np.nan))
    write_json(saving.result_json(result), tmp_path / "result.json")
    content = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert content["best"] == RESULT.best and content["log_evidence"] == -12.5
    assert content["findings"][1]["kind"] == "determined"
    assert content["findings"][1]["details"] == {"parameters": ["R0 [Ohm]"]}
    assert (content["n_runs"], content["n_failed"]) == (60, RESULT.run_log["loss"].isna().sum())
    summary = content["parameters"]["=1+1"]
    assert (summary["upper"], summary["mean"], summary["sd"]) == (None, None, RESULT.draws["=1+1"].std())


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_gets_the_draws_the_prior_and_the_data():
    arviz = pytest.importorskip("arviz")
    data = RESULT.to_arviz()
    assert list(data.posterior.data_vars)[:2] == ["R0 [Ohm]", "=1+1"]
    assert list(data.posterior.data_vars)[2] == ("v [m/s]" if arviz.__version__ < "1" else "v [m\u2215s]")
    means = arviz.summary(data, kind="stats", round_to="none")["mean"]
    np.testing.assert_allclose(means.astype(float), RESULT.draws.mean(), rtol=1e-9)
    np.testing.assert_array_equal(data.prior["=1+1"].values[0], RESULT.prior_draws["=1+1"])
    np.testing.assert_array_equal(data.observed_data["b[two]"], RESULT.series["measured"][-20:])
    reserved = made_up_calibration(["draw", "draw_", "chain"])
    for name in reserved.draws:
        np.testing.assert_array_equal(reserved.to_arviz().posterior[f"{name}_"][0], reserved.draws[name])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_summarises_a_choice_and_saves_any_name(tmp_path):
    arviz, roads = pytest.importorskip("arviz"), np.resize(["wet", "dry", "dry", "dry"], len(RESULT.draws))
    data = dataclasses.replace(RESULT, draws=RESULT.draws.assign(road=roads, tyre="a")).to_arviz()
    assert len(arviz.summary(data, kind="stats")) == 3 and (data.posterior["road"][0] == roads).all()
    pytest.importorskip("h5netcdf")
    data.to_netcdf(str(tmp_path / "result.nc"))
    saved = arviz.from_netcdf(tmp_path / "result.nc").posterior["v [m\u2215s]"]
    np.testing.assert_array_equal(saved[0], RESULT.draws["v [m/s]"])


def test_version_3_opens():
    old, new = (jaxcal.load_result(Path(__file__).with_name(f"result-v{n}.npz")) for n in (2, 3))
    assert_same(new, old)
    assert np.sqrt(new.errors["noise_0"].item()) == pytest.approx(new.channels["noise_sd"].item())


@pytest.mark.parametrize(
    ("noise", "rmse", "sd"), [("slow", 0.1, np.hypot(0.1, 0.2 * 3)), ("white", 0.3, 3 * np.hypot(0.1, 0.2 * 3))]
)
def test_a_band_of_format_2_keeps_its_t_distribution(noise, rmse, sd):
    row = {"noise": noise, "noise_sd": 0.1, "noise_floor": 0.1, "noise_gain": 0.2, "noise_exponent": 1.0, "rmse": rmse}
    row |= {
        "noise_rho": 0.0,
        "noise_freedom": 5.0,
        "effective_samples": 7,
        "samples": 50,
        "residual": "more than noise",
    }
    saved = vars(copy.deepcopy(RESULT)) | {"channels": pd.DataFrame([row | {"channel": "a"}])}
    migrate(saved, 2, "calibration")
    errors = Errors.from_columns(saved["errors"], None)
    assert errors.quantiles(np.full((1, 1), 3.0), [0.95]).item() == pytest.approx(stats.t.ppf(0.95, 5, 3, sd), rel=1e-3)


@pytest.mark.parametrize(
    ("version", "bands"),
    [(1, {"y": [0.4289, 0.5145], "z": [4.6886, 5.5416]}), (2, {"y": [0.4284, 0.5126], "z": [4.694, 5.5371]})],
)
def test_a_calibration_of_an_earlier_release_predicts_as_it_did(version, bands, tmp_path):
    """Each file was written by the release of its format, and the bands are those that this release gave from it."""
    time = np.linspace(0, 4, 40)

    def simulator(p):
        return {"time": time, "y": p["a"] * np.exp(-p["k"] * time), "z": p["a"] * time + p["c"]}

    result = jaxcal.load_result(Path(__file__).with_name(f"calibration-v{version}.npz"))
    for channel, band in result.predict(simulator).items():
        np.testing.assert_allclose(band.loc[20, ["low", "high"]], bands[channel], atol=0.02 * np.ptp(bands[channel]))
    result.export(tmp_path)
    assert "more than noise" in (tmp_path / "cautions.txt").read_text() and result.outliers.empty
