"""Dates, sweeps and loops, from the file to the tables and plots."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.dates import num2date

import jaxcal
from jaxcal import Experiment, JaxcalError, read_series
from jaxcal.data.axis import axis_named, axis_of
from jaxcal.data.readers import read_output
from jaxcal.data.series import as_output
from jaxcal.problem import Problem
from jaxcal.problem.identity import changes, identity_of
from jaxcal.problem.tracing import call_traced
from jaxcal.report.axis import grows_in_proportion, is_logarithmic
from jaxcal.workflow.methods.curvature.cheap import JaxSimulator

pytestmark = pytest.mark.filterwarnings("ignore:The (prediction extrapolates|calibration had not)")

HOURS = pd.date_range("2025-03-29", periods=72, freq="h", tz="Europe/Paris")  # into summer time
VOLTS = np.linspace(1, 0, 21)


def fit(*args, budget=12, **options):
    return jaxcal.fit(*args, budget=budget, progress=False, **options)


def ramp(p):
    return {"time": HOURS, "y": p["rise"] * np.arange(72)}


def cell(p):
    return {"I": p["g"] * (VOLTS - 1), "V": VOLTS}


def noisy(output, channel, sd):
    return output | {channel: output[channel] + np.random.default_rng(0).normal(0, sd, len(output[channel]))}


@pytest.fixture(scope="module")
def dated():
    log = noisy(ramp({"rise": 2}), "y", 0.1)
    log["y"][40] = 999
    return jaxcal.calibrate(ramp, {"rise": (0, 5)}, log, budget=20, progress=False)


@pytest.fixture(scope="module")
def swept():
    log = Experiment(noisy(cell({"g": 2}), "I", 0.01), time="V [mV]")
    return jaxcal.calibrate(cell, {"g": (1, 4)}, log, budget=20, progress=False)


def test_dates_keep_their_zone_in_every_table_and_after_saving(dated, tmp_path):
    dated.save(tmp_path / "result.npz")
    again = jaxcal.load_result(tmp_path / "result.npz")
    check = dated.validate(dated.experiments["1"], n_runs=4)
    for table in (dated.series, again.series, again.predict(ramp, n_runs=4)["y"], check.series):
        assert table["date"].tolist() == HOURS.tolist() and str(table["date"].dt.tz) == "Europe/Paris"
        assert table["time"].tolist() == (3600.0 * np.arange(72)).tolist()
    assert again.outliers["date"].tolist() == [HOURS[40]] and f"999 at {HOURS[40]}" in " ".join(check.verdict)
    panel = again.plot("fit").axes[0]
    assert panel.get_xlabel() == "date (Europe/Paris)" and num2date(panel.lines[0].get_xdata()[0]) == HOURS[0]


def test_arviz_has_the_dates_and_the_sweep(dated, swept):
    pytest.importorskip("arviz")
    assert (dated.to_arviz().observed_data["y date"].values == HOURS.tz_convert(None)).all()
    assert swept.to_arviz().observed_data["I V"].attrs["units"] == "mV"


def test_a_quantity_takes_dates(dated):
    formulas = {"a": "sum(date >= '2025-03-31')", "b": "interp('2025-03-30 03:00', time, y) / rise"}
    assert dated.quantities(formulas, n_runs=2).iloc[0].tolist() == pytest.approx([25, 26])
    with pytest.raises(JaxcalError, match="quotation marks"):
        dated.quantities({"a": "max(y[date > 2025-10-10])"}, n_runs=2)


def test_a_scenario_has_the_dates_of_its_own_log(tmp_path):
    def model(p, conditions):
        return {"time": np.arange(9) * 86400.0, "y": p["k"] * np.asarray(conditions["u"])}

    days, u = pd.date_range("2020-01-01", periods=9), np.arange(9.0)
    log = Experiment(noisy({"date": days, "y": 2 * u}, "y", 0.1), {"time": days, "u": u})
    result = jaxcal.calibrate(model, {"k": (1, 4)}, log, budget=15, progress=False)
    later = pd.DataFrame({"time": days + pd.Timedelta(days=400), "u": u})
    later.to_csv(tmp_path / "later.csv", index=False)
    for conditions in (dict(later), read_series(tmp_path / "later.csv")):
        assert result.predict(conditions=conditions, n_runs=2)["y"]["date"].tolist() == later["time"].tolist()
        total = result.quantities({"sum": "sum(u[date > '2021-02-10'])"}, conditions, n_runs=2)["sum"][0]
        assert total == 7 + 8


@given(first=st.integers(1, 70), length=st.integers(0, 40), form=st.sampled_from([str, pd.Timestamp.to_pydatetime]))
def test_ignoring_by_date_blanks_what_pandas_would_select(first, length, form):
    ends = HOURS[first], HOURS[min(first + length, 71)].tz_convert("UTC")
    kept = Experiment(ramp({"rise": 1}), ignore=[tuple(map(form, ends))]).measured["y"]
    assert (np.isnan(kept) == ((ends[0] <= HOURS) & (ends[1] >= HOURS))).all()


@pytest.mark.parametrize("day", ["2025-03-30", "30.03.2025", datetime.date(2025, 3, 30), np.datetime64("2025-03-30")])
def test_a_day_to_ignore_is_whole(day):
    blank = np.isnan(Experiment(ramp({"rise": 1}), ignore=[(day, day)]).measured["y"])
    assert (blank == (HOURS.day == 30)).all() and blank.sum() == 23


def test_a_date_is_refused_where_there_are_none():
    with pytest.raises(JaxcalError, match="is not a time of this log"):
        Experiment({"time": [0, 1], "y": [1, 2]}, ignore=[("2025-03-30", None)])


def test_a_falling_sweep_goes_by_its_own_name(swept):
    assert swept.best["g"] == pytest.approx(2, abs=0.02)
    assert swept.quantities({"power": "max(-I * V) / g"}, {}, n_runs=2)["power"].tolist() == pytest.approx([0.25] * 2)
    for table in (swept.series, swept.predict(n_runs=2)["I"]):
        assert table["V"].tolist() == table["time"].tolist() == VOLTS[::-1].tolist()
    assert swept.plot("residuals").axes[0].get_xlabel() == "V (mV)"


def test_a_program_and_a_traced_function_may_return_a_falling_sweep(swept, tmp_path):
    test = swept.experiments["1"]
    pd.DataFrame({"time": np.arange(21), **cell({"g": 2})}).to_csv(tmp_path / "out.csv", index=False)
    simulator = jaxcal.Simulator(lambda p: cell(p) | {"V": jnp.asarray(VOLTS) + 0 * p["g"]}, jax=True)
    traced = jax.jit(lambda g: call_traced(simulator, {"g": g}, test.conditions))(2.0)
    for output in (read_output(tmp_path / "out.csv", wanted=test.axis), traced):
        assert np.allclose(output["time"], VOLTS[::-1]) and np.allclose(output["I"], 2 * (VOLTS[::-1] - 1))


def test_the_slopes_of_a_compiled_simulator_follow_a_falling_sweep(swept):
    problem = Problem({"g": (1, 4)}, swept.experiments["1"])
    model, x = JaxSimulator(problem, jaxcal.Simulator(cell, jax=True), np.array([0.5])), np.array([[0.5]])
    exact = problem.factors[problem.channels[0]] * 3 * (VOLTS[::-1] - 1)
    assert np.allclose(model.slopes(x[0])[0], exact, atol=1e-4)
    assert model.gradients(x, lambda _: np.arange(21.0)[None])[1].item() == pytest.approx(exact @ np.arange(21), 1e-4)


def test_an_emulator_keeps_the_axis(swept, tmp_path):
    for name, model, axis in (("g", cell, swept.axes["1"]), ("rise", ramp, axis_of(as_output(ramp({"rise": 1}))))):
        with jaxcal.Study({name: (1, 4)}, Experiment(model({name: 2}), time=axis.label), goal="fit") as study:
            study.add_runs([({name: value}, model({name: value})) for value in np.linspace(1, 4, 12)])
            jaxcal.emulate(study.store.runs, model="knn").save(tmp_path / "emulator.safetensors")
        assert jaxcal.load_emulator(tmp_path / "emulator.safetensors").axis == axis
    assert axis.zone == "Europe/Paris"


def test_only_a_time_gets_advice_about_clocks():
    x = np.linspace(0, 1, 80)
    log = noisy({"x": x, "y": np.exp(-(((x - 0.52) / 0.1) ** 2))}, "y", 0.001)

    def model(p):
        return {"time": x, "y": p["a"] * np.exp(-(((x - 0.5) / 0.1) ** 2))}

    for axis, advised in (("x [s]", True), ("x [nm]", False)):
        found = fit(model, {"a": (0, 2)}, Experiment(log, time=axis)).findings
        assert any(one.kind == "shift_suggested" for one in found) == advised


@pytest.mark.parametrize(
    ("header", "label", "is_time"),
    [
        ("Time [ms]", "time (ms)", True),
        ("Test_Time(s)", "Test_Time (s)", True),
        ("t", "t", True),
        ("column1", "time", True),
        ("run.t", "t", True),
        ("age (days)", "age (days)", True),
        ("T (°C)", "T (°C)", False),
        ("freq/Hz", "freq (Hz)", False),
        ("v(out)", "v(out)", False),
        ("Temperature", "Temperature", False),
    ],
)
def test_a_header_names_the_axis(header, label, is_time):
    assert (axis_named(header).label, axis_named(header).is_time) == (label, is_time)


def test_a_sweep_is_read_as_it_was_saved(tmp_path):
    (tmp_path / "sweep.csv").write_text("Bias;I;Sense\nmV;A;V\n200;3;7\n100;2;8\n0;1;9\n")
    log = read_series(tmp_path / "sweep.csv", "bias", ["I"], units={"bias": "V"}, window=(0.2, 0.1))
    assert axis_of(log).label == "bias (V)" and log["bias"].tolist() == [0.1, 0.2] and log["I"].tolist() == [2, 3]
    namesake = Experiment(read_series(tmp_path / "sweep.csv", "bias", {"bias": "Sense"})).measured
    assert namesake["time"].tolist() == [0, 100, 200] and namesake["bias"].tolist() == [9, 8, 7]


def test_labels_change_neither_the_identity_nor_what_jax_sees(tmp_path):
    logs = []
    for header in ("time", "Zeit [s]"):
        (tmp_path / "log.csv").write_text(f"{header},y\n0,1\n1,2\n")
        logs.append(read_series(tmp_path / "log.csv"))
    assert not changes(*(identity_of(Problem({"a": (0, 1)}, Experiment(log, {"u": 1})).statement) for log in logs))
    assert jax.jit(lambda log: log["y"].sum())(logs[1]) == 3


def test_log_scales():
    rng, doses = np.random.default_rng(0), [0.1, 0.3, 1, 3, 10, 30, 100]
    assert all(is_logarithmic(np.array(one)) for one in (np.geomspace(0.02, 0.35, 13), doses, [0, *doses]))
    assert not any(is_logarithmic(one) for one in (np.arange(1.0, 1000), np.arange(6.0), np.geomspace(1, 3, 20)))
    values = np.geomspace(1, 1e4, 50)
    assert grows_in_proportion(values, 0.05 * values * rng.normal(size=50))
    assert not grows_in_proportion(values, 0.05 * rng.normal(size=50))

    def decay(p):
        return {"time": values, "y": p["a"] / values}

    log = {"time": values, "y": 2 / values * rng.lognormal(0, 0.05, 50)}
    panel = fit(decay, {"a": (1, 4)}, log).plot("fit").axes[0]
    assert panel.get_xscale() == panel.get_yscale() == "log"


def test_a_loop_is_drawn_against_an_input_or_a_channel(tmp_path):
    time = np.linspace(0, 12, 100)

    def model(p, conditions):
        return {"time": time, "force": p["k"] * np.cos(time), "gap": p["k"] * conditions["stroke"]}

    drive = {"time": time, "stroke": np.sin(time)}
    log = model({"k": 2}, drive) | {"gap": 3 * np.sin(time)}
    fit(model, {"k": (1, 4)}, Experiment(log, drive)).save(tmp_path / "fit.npz")
    result = jaxcal.load_result(tmp_path / "fit.npz")
    for x, sizes in (("stroke", (1, 1)), ("gap", (3, result.best["k"]))):
        panel = result.plot("fit", x=x).axes[0]
        assert panel.get_xlabel() == x
        assert np.allclose([line.get_xdata() for line in panel.lines], np.outer(sizes, np.sin(time)))
    assert "Loops" in result.report(tmp_path / "report.html", x={"force": "stroke"}).read_text("utf-8")
    with pytest.raises(JaxcalError, match="Did you mean 'stroke'"):
        result.plot("fit", x="strok")


@pytest.mark.parametrize("name", ["strain", "time"])
def test_an_axis_that_goes_back_and_forth_is_not_to_be_sorted(name):
    with pytest.raises(JaxcalError, match=r"back and forth, and first turns in row 6.*logged input.*x=") as error:
        Experiment({name: np.sin(np.arange(40) * np.pi / 10), "stress": np.ones(40)}, time=name)
    assert "sort" not in str(error.value).lower()


@pytest.mark.parametrize("loss", ["nse", "KGE", "max_error", "nmbe", "cv_rmse"])
def test_fit_reaches_the_best_score_of_a_grid(loss):
    time = np.linspace(0, 1, 30)
    y, gains = 1 + time**2, np.linspace(0.5, 3, 20001)[:, None]
    z = gains * (0.3 + time)
    errors, r = z - y, np.corrcoef(time, y)[0, 1]
    shortfall = {
        "nse": (errors**2).sum(1),
        "KGE": (r - 1) ** 2 + (z.std(1) / y.std() - 1) ** 2 + (z.mean(1) / y.mean() - 1) ** 2,
        "max_error": np.abs(errors).max(1),
        "nmbe": np.abs(errors.sum(1)),
        "cv_rmse": (errors**2).sum(1),
    }[loss]

    def model(p):
        return {"time": time, "y": p["a"] * (0.3 + time)}

    result = fit(model, {"a": (0.5, 3)}, {"time": time, "y": y}, loss=loss, budget=25)
    assert result.best["a"] == pytest.approx(gains[shortfall.argmin(), 0], rel=0.01)


def test_a_score_that_a_fit_cannot_have_is_refused_before_any_run():
    for loss, message in (("in_band", "a fit has none"), ("kge", "a mean of 0"), ("nes", "Did you mean 'nse'")):
        with pytest.raises(JaxcalError, match=message):
            fit(lambda p: pytest.fail("ran"), {"a": (0, 1)}, {"time": [0, 1, 2], "y": [-1, 0, 1]}, loss=loss)


def test_a_calibration_has_the_scores_that_a_validation_gives_its_best_run(swept):
    table = swept.validate(swept.experiments["1"], n_runs=4).table
    for score in swept.scores.columns[2:]:
        assert swept.scores[score][0] == pytest.approx(table[f"{score}_best"][0])
