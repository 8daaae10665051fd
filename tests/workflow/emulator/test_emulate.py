import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import jaxcal
from jaxcal import JaxcalError
from jaxcal.surrogates import Auto, Expert, named
from jaxcal.workflow.emulator.file import KEY
from tests.samplers.compiling import quick_compiling  # noqa: F401
from tests.surrogates.toys import TIME, decay, draw, edge, relative_error, runs

SAMPLE = Path(__file__).with_name("emulator-v1.safetensors")
INPUTS, OUTPUTS = runs()
NEW, EXACT = runs(32, seed=1)


@pytest.fixture(scope="module")
def emulator():
    return jaxcal.emulate(INPUTS, OUTPUTS, model="pce")


def test_failed_and_diverged_runs_are_left_out_and_counted():
    speed = OUTPUTS["speed"].copy()
    speed[0], speed[1, 20:], speed[2, 5], speed[3] = np.nan, np.nan, np.inf, 1e9 * speed[3]
    emulator = jaxcal.emulate(INPUTS, {**OUTPUTS, "speed": speed}, model="pce")
    assert (emulator.n_runs, emulator.n_failed) == (56, 4)
    assert relative_error(emulator.predict(NEW), EXACT) < 1e-3


@pytest.mark.parametrize("model", ["gp", "krr", "pca-forest"])
def test_constant_inputs_and_channels_are_exact(model):
    outputs = {"time": TIME, "speed": OUTPUTS["speed"], "flat": np.full((60, 30), 0.1)}
    emulator = jaxcal.emulate({**INPUTS, "mass": np.full(60, 7.0)}, outputs, model=model)
    predicted = emulator.predict(NEW)
    assert (predicted.pop("flat") == 0.1).all() and not emulator.error["flat"].any()
    assert relative_error(predicted, EXACT) < 0.4
    assert emulator.outside({"size": 10, "rate": 1, "mass": [7, 8]}).tolist() == [False, True]


def test_repeated_runs_do_not_flatter_the_error_and_their_scatter_counts():
    once = jaxcal.emulate(INPUTS, OUTPUTS, model="knn")
    inputs = {name: np.tile(values, 3) for name, values in INPUTS.items()}
    outputs = {"time": TIME, **{name: np.tile(OUTPUTS[name], (3, 1)) for name in ("speed", "heat")}}
    np.testing.assert_allclose(jaxcal.emulate(inputs, outputs, model="knn").error["speed"], once.error["speed"])
    outputs["speed"] += np.random.default_rng(0).normal(0, 0.1, (180, 30))
    assert jaxcal.emulate(inputs, outputs, model="pce").error["speed"].mean() == pytest.approx(0.11, abs=0.025)


def test_extreme_units_and_offsets_lose_nothing():
    def convert(inputs):
        return {"size": 1e-12 * inputs["size"], "rate": 1e9 + inputs["rate"]}

    outputs = {"time": 1.7e9 + TIME, "speed": 1e5 + 1e-3 * OUTPUTS["speed"], "heat": 1e-20 * OUTPUTS["heat"]}
    predicted = jaxcal.emulate(convert(INPUTS), outputs, model="gp").predict(convert(NEW))
    assert relative_error({"speed": 1e3 * (predicted["speed"] - 1e5), "heat": 1e20 * predicted["heat"]}, EXACT) < 1e-3


def test_an_input_sampled_over_decades_is_learnt_on_a_log_scale():
    k = np.geomspace(1e-6, 1, 40)
    emulator = jaxcal.emulate({"k": k}, {"time": TIME, "y": np.log(k)[:, None] * TIME}, model="pce")
    np.testing.assert_allclose(emulator.predict({"k": 1e-4})["y"], np.log(1e-4) * TIME, atol=0.01)


@pytest.mark.parametrize("log", ["rate", ["rate"]])
def test_an_input_named_in_log_is_learnt_on_a_log_scale(log):
    rate = np.linspace(1, 100, 12)
    emulator = jaxcal.emulate({"rate": rate}, {"time": TIME, "y": np.log(rate)[:, None] * TIME}, model="pce", log=log)
    np.testing.assert_allclose(emulator.predict({"rate": 3.0})["y"], np.log(3) * TIME, atol=0.01)


def test_three_ways_to_give_channels_of_different_lengths_agree(emulator):
    padded = {**OUTPUTS, "heat": np.pad(OUTPUTS["heat"], ((0, 0), (0, 9)), constant_values=np.nan)}
    for outputs in (padded, {**OUTPUTS, "time": {"speed": TIME, "heat": TIME[:21]}}):
        other = jaxcal.emulate(pd.DataFrame(INPUTS), outputs, model="pce")
        np.testing.assert_allclose(other.predict(NEW)["heat"], emulator.predict(NEW)["heat"], atol=1e-12)
    assert np.isnan(emulator({"size": 9, "rate": 1})["heat"]).tolist() == [False] * 21 + [True] * 9


@pytest.mark.parametrize("model", ["gp", "knn"])
def test_intervals_hold_their_share_of_unseen_values(model):
    emulator = jaxcal.emulate(*runs(simulator=edge), model=model)
    inputs, exact = runs(250, seed=2, simulator=edge)
    for level, least, most in ((0.5, 0.4, 0.7), (0.9, 0.85, 0.97)):
        low, high = emulator.interval(inputs, level)["speed"]
        assert least < np.mean((low <= exact["speed"]) & (exact["speed"] <= high)) < most


def test_inputs_outside_the_runs_are_flagged_and_far_ones_warned_of(emulator):
    assert emulator.outside({"size": [10, 20.1, 10], "rate": [1, 1, 0.29]}).tolist() == [False, True, True]
    with pytest.warns(UserWarning, match="extrapolating.*: rate"):
        emulator.predict({"size": 10, "rate": 3})


@pytest.mark.filterwarnings("error")
def test_one_function_serves_both_precisions():
    emulator, theta = jaxcal.emulate(INPUTS, OUTPUTS, model="gp"), [12.0, 0.8]
    slopes = jax.vmap(jax.jit(jax.grad(lambda x: emulator.function(x)["speed"][-1])))
    exact = np.exp(-2.4) * np.array([[1, -36]])
    np.testing.assert_allclose(slopes(np.array([theta])), exact, rtol=1e-3)
    with jax.enable_x64(True):
        np.testing.assert_allclose(slopes(np.array([theta])), exact, rtol=1e-3)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (*runs(5), "Too few runs: 5 .* at least 8"),
        ({name: np.tile(v[:3], 20) for name, v in INPUTS.items()}, OUTPUTS, "Too few runs: 3"),
        ({**INPUTS, "rate": INPUTS["rate"][1:]}, OUTPUTS, "one value per run"),
        ({**INPUTS, "rate": ["fast"] * 60}, OUTPUTS, "Input 'rate' must be"),
        (np.ones((60, 2)), OUTPUTS, "inputs must be a DataFrame"),
        (INPUTS, {"speed": OUTPUTS["speed"]}, 'dict with "time"'),
        (INPUTS, {**OUTPUTS, "time": TIME[::-1]}, "increasing"),
        (INPUTS, {**OUTPUTS, "speed": OUTPUTS["speed"].T}, r"'speed' has shape \(30, 60\)"),
        (INPUTS, {**OUTPUTS, "speed": 1j * OUTPUTS["speed"]}, "complex"),
        (INPUTS, {**OUTPUTS, "speed": np.nan * OUTPUTS["speed"]}, "'speed' is blank"),
        (INPUTS, {**OUTPUTS, "speed": np.inf * OUTPUTS["speed"]}, r"All 60 runs failed.*\['speed'\]"),
        (INPUTS, None, "as inputs and outputs"),
    ],
)
def test_bad_runs_get_a_message(inputs, outputs, message):
    with pytest.raises(JaxcalError, match=message):
        jaxcal.emulate(inputs, outputs, model="pce")


def test_bad_requests_get_a_message(emulator):
    for request, message in (
        (lambda: jaxcal.emulate(INPUTS, OUTPUTS, model="timeshift"), "Did you mean 'time-shift'"),
        (lambda: jaxcal.emulate(INPUTS, OUTPUTS, log=["Rate"]), "Did you mean 'rate'"),
        (lambda: jaxcal.emulate(INPUTS, OUTPUTS, model=Auto((Expert("gp", named("gp"), 99),))), "min_runs"),
        (lambda: emulator.predict({"size": 9, "Rate": 1}), "lack the parameter 'rate'"),
        (lambda: emulator.predict({"size": np.nan, "rate": 1}), "not finite"),
        (lambda: emulator.predict({"size": [9, 9, 9], "rate": [1, 1]}), "one length"),
        (lambda: emulator.interval(NEW, 90), "between 0 and 1"),
    ):
        with pytest.raises(JaxcalError, match=message):
            request()


def test_a_saved_forest_predicts_the_same_in_a_new_process_without_scikit_learn(tmp_path):
    names = {"size": "R0 [Ohm]", "rate": "a/b.ü"}
    emulator = jaxcal.emulate(pd.DataFrame(INPUTS).rename(columns=names), OUTPUTS, model="forest-joint")
    emulator.save(tmp_path / "forest")
    point = {"R0 [Ohm]": 9.0, "a/b.ü": 1.0}
    script = f"""import jaxcal, sys
print(jaxcal.load_emulator(sys.argv[1]).predict({point!a})["speed"].tolist())
assert not {{"sklearn", "flax"}} & set(sys.modules)"""
    output = subprocess.run([sys.executable, "-c", script, tmp_path / "forest"], capture_output=True, check=True).stdout
    np.testing.assert_allclose(json.loads(output), emulator.predict(point)["speed"], rtol=1e-6)


def test_a_saved_emulator_of_dated_runs_is_aligned_with_data_that_start_later(tmp_path):
    dates = pd.Timestamp("2024-03-01 12:00", tz="UTC") + pd.to_timedelta(TIME, "s")
    jaxcal.emulate(INPUTS, {"time": dates, "speed": OUTPUTS["speed"]}, model="pce").save(tmp_path / "dated")
    emulator = jaxcal.load_emulator(tmp_path / "dated")
    assert emulator.origin.date == dates[0]
    truth, bounds = {"size": 12.0, "rate": 0.8}, {"size": (6, 19), "rate": (0.4, 1.4)}
    measured = {"time": dates[5:25].tz_convert("Europe/Paris"), "speed": decay(truth)["speed"][5:25]}
    options = {"progress": False, "noise": jaxcal.Noise(sd=0.01)}
    results = [
        jaxcal.fit(emulator, bounds, measured, budget=30, progress=False),
        jaxcal.calibrate(None, bounds, measured, emulator=emulator, method="gradient", **options),
        jaxcal.calibrate(
            jaxcal.Simulator(emulator, jax=True), bounds, measured, budget=None, method="gradient", **options
        ),
    ]
    for result in results:
        assert result.best == pytest.approx(truth, rel=0.01)


def test_channels_with_dates_of_their_own_share_one_origin():
    dates = np.datetime64("2024-03-01") + np.arange(30) * np.timedelta64(1, "m")
    emulator = jaxcal.emulate(INPUTS, {**OUTPUTS, "time": {"speed": dates, "heat": dates[9:]}}, model="pce")
    np.testing.assert_array_equal(emulator.times["heat"], 60 * np.arange(9, 30))


def test_a_file_of_version_one_opens():
    inputs = draw(32, seed=1)
    emulator = jaxcal.load_emulator(SAMPLE)
    assert set(emulator.params["experts"]) == {"gp", "time-shift"} and emulator.origin is None
    assert relative_error(emulator.predict(inputs), edge(inputs)) < 0.1
    np.testing.assert_allclose(emulator.predict(inputs)["heat"], decay(inputs)["heat"], atol=1e-5)


@pytest.mark.parametrize("version", [2, 3])
def test_a_file_with_dates_opens(version):
    emulator = jaxcal.load_emulator(SAMPLE.with_name(f"emulator-v{version}.safetensors"))
    assert emulator.axis.dates(emulator.times["y"]).equals(pd.date_range("2024-03-01", periods=3, tz="UTC"))
    np.testing.assert_allclose(emulator.predict({"a": 1.5})["y"], [1.5, 3, 4.5], rtol=1e-3)


def test_newer_foreign_and_damaged_files_are_refused(tmp_path):
    foreign = {"version": 1, "emulator": {"model": "named", "settings": {"dict": {"name": "gp"}}}}
    for content, message in (
        (safetensors.numpy.save({}, {KEY: '{"version": 4}'}), "format 4.*Upgrade jaxcal"),
        (safetensors.numpy.save({}, {KEY: json.dumps(foreign)}), "unknown model"),
        (safetensors.numpy.save({"w": np.ones(2)}), "not a jaxcal emulator"),
        (SAMPLE.read_bytes()[:-100], "damaged"),
    ):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(JaxcalError, match=message):
            jaxcal.load_emulator(tmp_path / "file")
    with pytest.raises(JaxcalError, match="no file"):
        jaxcal.load_emulator(tmp_path / "absent")
