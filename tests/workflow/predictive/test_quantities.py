"""Quantities, reach, and the runs behind them."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcal
from jaxcal.workflow.predictive.extrapolation import conditions_beyond
from tests.workflow.predictive import linear
from tests.workflow.predictive.linear import TIME, calibrate, calibrated, logged


def test_quantities_match_their_closed_forms():
    result, row = calibrated(), linear.design(2)[-1]
    mean, covariance = linear.exact_posterior(result.experiments.values())
    end = stats.norm(row @ mean, np.sqrt(row @ covariance @ row))
    table = result.quantities({"end": lambda out: out["y"][-1], "over": f"end > {end.ppf(0.8)}"}, {"load": 2})
    assert len(table) == 100
    assert table["end"].mean() == pytest.approx(end.mean(), abs=0.1 * end.std())
    assert table["end"].std() == pytest.approx(end.std(), rel=0.1)
    summary = jaxcal.summarise_quantities(table)
    assert summary.loc["end", "high"] - summary.loc["end", "low"] == pytest.approx(3.29 * end.std(), rel=0.1)
    assert summary.loc["over", "low"] < 0.2 < summary.loc["over", "high"] < 0.35


def test_quantities_hold_the_model_error_that_contradicts_a_stated_noise():
    wrong = calibrate([logged(1, bias=0.5 * np.sin(12 * TIME))], noise=linear.SD)
    with warnings.catch_warnings(action="error"):
        spreads = [
            one.quantities({"y0": lambda out: out["y"][0]}, {"load": 1})["y0"].std() for one in (wrong, calibrated())
        ]
    assert 0.25 < spreads[0] < 1 and spreads[1] < linear.SD


def test_the_error_from_few_runs_is_the_scatter_of_repeated_summaries():
    summary = jaxcal.summarise_quantities(pd.DataFrame(np.random.default_rng(0).gamma(3, size=(100, 150))))
    for column in ("mean", "low", "high"):
        assert summary[f"{column}_error"].mean() == pytest.approx(summary[column].std(), rel=0.25)
    never = jaxcal.summarise_quantities(pd.DataFrame({"spills": [False] * 100})).iloc[0]
    assert never["mean"] == never["low"] == 0 and 0.01 < never["high"] < 0.03


@pytest.mark.parametrize(
    ("quantity", "message"), [("y", "Reduce it"), ("max(z)", "unknown name"), (lambda out: out["Y"], "mean 'y'")]
)
def test_a_bad_quantity_is_explained(quantity, message):
    with pytest.raises(jaxcal.JaxcalError, match=message):
        calibrated().quantities({"q": quantity}, {"load": 2}, n_runs=2)


def test_a_faulty_quantity_stops_at_the_first_run():
    counting = linear.Counting()
    with pytest.raises(jaxcal.JaxcalError, match="mean 'y'"):
        calibrated().quantities({"q": "max(yy)"}, {"load": 2}, simulator=counting)
    with pytest.raises(jaxcal.JaxcalError, match="Reduce it"):
        calibrated().next_test([{"load": 1}], quantity="y", conditions={"load": 2}, simulator=counting)
    assert counting.calls == 2


def test_a_formula_finds_each_channel_by_its_measured_name():
    def shouting(p, conditions):
        return {"time": TIME, "Y [m]": 1 + TIME}

    formulas = {"y": "max(y)", "least": "min(y)", "last": lambda out: out["y"][-1]}
    table = calibrated().quantities(formulas, {"load": 2}, simulator=shouting, n_runs=2)
    assert table.iloc[0].tolist() == pytest.approx([2, 1, 2])


@pytest.mark.filterwarnings("ignore:.*extrapolates")
@pytest.mark.parametrize("n_logged", [len(TIME), 7])
def test_a_logged_input_keeps_its_own_times(n_logged):
    logged_at = 2 * np.linspace(0, 1, n_logged) ** 2

    def first(formula):
        conditions = {"time": logged_at, "rain": 3 * logged_at}
        table = calibrated().quantities(
            {"q": formula}, conditions, simulator=lambda p, conditions: {"time": TIME, "y": 1 + 0 * TIME}, n_runs=2
        )
        return table["q"][0]

    assert first("integral(rain, time)") == pytest.approx(6) and first("time[argmax(rain)]") == 2
    assert first("integral(y * interp(time, input_time, rain), time)") == pytest.approx(1.5)
    with pytest.raises(jaxcal.JaxcalError, match="whose times differ"):
        first("integral(y, time) / integral(rain, time)")


@pytest.mark.parametrize("fate", ["failed", "no value"])
def test_a_chance_allows_for_either_outcome_of_the_runs_that_do_not_tell(fate):
    limit = calibrated().draws["a"].quantile(0.8)

    def spilling(p):
        if p["a"] > limit and fate == "failed":
            raise OverflowError
        return {"time": TIME, "y": TIME, "level": np.full(len(TIME), np.nan if p["a"] > limit else p["a"])}

    with pytest.warns(match=fate):
        table = calibrated().quantities({"top": "max(level)", "spills": f"top > {limit}"}, {}, simulator=spilling)
    row = jaxcal.summarise_quantities(table).loc["spills"]
    assert row["runs"] == pytest.approx(80, abs=2) and row["low"] == 0
    assert row["high"] == pytest.approx(stats.beta.ppf(0.95, 100.5 - row["runs"], row["runs"] + 0.5))


def test_stored_runs_are_made_anew_where_the_simulator_has_changed(tmp_path):
    edits = {"extra": 1.0, "fails above": calibrated().draws["b"].quantile(0.8)}

    def edited(p, conditions):
        if conditions["load"] == 2 and p["b"] > edits["fails above"]:
            raise OverflowError
        return linear.simulate(p, conditions) | {"unmeasured": edits["extra"] + TIME}

    result = calibrate([logged(1), logged(3, 1)], edited, noise=linear.SD, store=tmp_path)
    with pytest.warns(match="of the 10 runs of the prediction failed"):
        assert len(result.simulate({"load": 2}, n_runs=10)) < 10
    edits["fails above"] = np.inf
    assert len(result.simulate({"load": 2}, n_runs=10)) == 10
    edits["extra"] = 5.0
    assert {one["unmeasured"][0] for one in result.simulate({"load": 2}, n_runs=10)} == {5}


def test_only_a_prediction_beyond_the_calibration_warns(tmp_path):
    calibrated().save(tmp_path / "result")
    for result in (calibrated(), jaxcal.load_result(tmp_path / "result")):
        with warnings.catch_warnings(action="error"):
            result.predict(linear.simulate, conditions={"load": 2.5})
        with pytest.warns(match="extrapolates.*load is 6, and the calibration covers 1 to 3; y reaches -1.[345]"):
            result.predict(linear.simulate, conditions={"load": 6})


def test_logged_inputs_are_judged_by_their_range_and_an_odometer_by_its_rise():
    result = replace(calibrated(), conditions={"1": {"distance": 100 * TIME, "pedal": np.sin(9 * TIME), "tyre": "a"}})
    assert not conditions_beyond(result, {"distance": 100 + 50 * TIME, "pedal": np.cos(5 * TIME), "tyre": "a"})
    assert len(conditions_beyond(result, {"distance": 200 * TIME, "pedal": 1 + np.sin(9 * TIME), "tyre": "b"})) == 3


@pytest.mark.filterwarnings("ignore:.*extrapolates")
def test_model_error_grows_with_the_signal():
    time = np.linspace(0, 10, 200)

    def storm(p, conditions):
        return {"time": time, "y": conditions["rain"] * p["a"] * np.sin(time)}

    def real(rain):
        return rain * (np.sin(time) + 0.2 * np.sin(2.7 * time)) + np.random.default_rng(0).normal(0, 0.01, 200)

    result = calibrate(jaxcal.Experiment({"time": time, "y": real(1)}, {"rain": 1}), storm, {"a": (0, 2)})
    small, large = (result.predict(conditions={"rain": rain})["y"] for rain in (1, 5))
    assert pd.Series(real(5)).between(large["low"], large["high"]).mean() > 0.85
    assert (large["high"] - large["low"]).mean() == pytest.approx(5 * (small["high"] - small["low"]).mean(), rel=0.05)


def test_a_prediction_is_what_the_experiments_logger_would_record():
    test = jaxcal.Experiment(logged(3, bias=5).measured, {"load": 3}, offset=(0, 10))
    result = calibrate([logged(1), test], noise=linear.SD)
    assert result.predict(experiment=1)["y"]["mean"].mean() == pytest.approx(test.measured["y"].mean(), abs=0.03)
    assert result.predict(conditions={"load": 3})["y"]["mean"][0] == pytest.approx(linear.TRUTH[0], abs=0.1)


def test_later_runs_are_stored_and_cost_no_budget(tmp_path):
    counting = linear.Counting()
    result = calibrate(logged(1), counting, store=tmp_path)
    first, calls = result.simulate(n_runs=12), counting.calls
    again = result.simulate(n_runs=12)
    assert counting.calls == calls + 1  # the check that the simulator is the same
    assert all(np.array_equal(one["y"], other["y"]) for one, other in zip(first, again, strict=True))
    assert calibrate(logged(1), counting, store=tmp_path).runs.equals(result.runs)


def test_later_runs_can_be_made_by_hand(tmp_path):
    with jaxcal.Study(linear.PRIORS, logged(1), budget=30, store=tmp_path) as study:
        while jobs := study.ask(4):
            for job in jobs:
                study.tell(job.id, linear.simulate(job.request.inputs, job.request.conditions))
        result = study.result()
    with pytest.raises(jaxcal.RunsWanted) as wanted:
        result.predict(n_runs=5)
    for job in wanted.value.jobs:
        result.tell(job.id, linear.simulate(job.request.inputs, job.request.conditions))
    automatic = replace(result, simulator=linear.simulate, store=None)
    pd.testing.assert_frame_equal(result.predict(n_runs=5)["y"], automatic.predict(n_runs=5)["y"])


def test_a_scalar_output_has_a_band_of_one_row():
    bands = calibrated().predict(lambda p: {"time": TIME, "y": 0 * TIME + 1, "level": p["a"]})
    assert bands["level"][["low", "high"]].to_numpy()[0] == pytest.approx(
        calibrated().draws["a"].quantile([0.05, 0.95]), abs=0.01
    )
