"""Whole calibrations on logs as instruments write them: the truth is held, and the verdict says what was found."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import exp1

import jaxcal
from tests.workflow.toys import calibrate

TIME = np.arange(200) * 0.3
BOUNDS, TRUTH = {"start": (10, 30), "rise": (20, 60), "tau": (4, 16)}, {"start": 18, "rise": 35, "tau": 9}


def heating(p, conditions=None):
    return {"time": TIME, "y": p["start"] - p["rise"] * np.expm1(-TIME / p["tau"])}


def noisy(seed=0, sd=0.5, **changes):
    return np.random.default_rng(seed).normal(heating(TRUTH | changes)["y"], sd)


def found(result, kind):
    (one,) = (one for one in result.findings if one.kind == kind)
    return one


def in_band(result):
    series = result.series
    return series["measured"].between(series["low"], series["high"]).groupby(series["channel"]).mean()


def holds(result, truth=TRUTH):
    return all(abs(result.draws[name].mean() - value) < 3 * result.draws[name].std() for name, value in truth.items())


@pytest.mark.parametrize(
    ("log", "kind", "words"),
    [
        (noisy()[::5].repeat(5), "held_readings", "repeats each reading 5 times"),
        (noisy().clip(max=49.5), "clipped_readings", "clipped at 49.5"),
        (noisy(sd=0.1).round(), "rounded_readings", "steps of 1"),
    ],
)
def test_what_a_logger_did_is_named_and_allowed_for(log, kind, words):
    result = calibrate(heating, BOUNDS, {"time": TIME, "y": log}, budget=100)
    assert words in found(result, kind).text and holds(result) and in_band(result)["y"] > 0.8
    assert result.outliers.empty and not any(one.kind == "model_error" for one in result.findings)


def test_a_held_out_log_that_is_clipped_at_the_same_limit_passes():
    first, second = ({"time": TIME, "y": noisy(seed).clip(max=49.5)} for seed in (0, 1))
    assert calibrate(heating, BOUNDS, first, budget=100).validate(second, progress=False).passed


def test_units_that_differ_are_named_and_widen_the_interval_of_their_mean():
    rises = 35 + np.array([-2, -1, 0.3, 1, 1.7])
    tests = [jaxcal.Experiment({"time": TIME, "y": noisy(i, rise=rise)}) for i, rise in enumerate(rises)]
    result = calibrate(heating, BOUNDS, tests, budget=100)
    assert found(result, "units_differ").details["parameters"] == ["rise"]
    assert result.draws["rise"].std() == pytest.approx(stats.sem(rises), rel=0.6)


def test_a_biased_gauge_is_named_and_does_not_capture_the_posterior():
    time, radii = np.geomspace(0.02, 0.35, 13), {"near": 30, "mid": 60, "far": 120}

    def drawdown(p):
        return {"time": time} | {k: 60 / p["T"] * exp1(r**2 * p["S"] / (4 * p["T"] * time)) for k, r in radii.items()}

    rng, truth = np.random.default_rng(0), {"T": 1700, "S": 0.0017}
    log = drawdown(truth)
    log |= {name: rng.normal(log[name] - 0.014 * (name == "mid"), 0.0015) for name in radii}
    box = {"T": jaxcal.Parameter((200, 8000), log=True), "S": jaxcal.Parameter((1e-4, 3e-2), log=True)}
    result = calibrate(drawdown, box, log, budget=100)
    gauge = found(result, "gauge_error").details
    assert (gauge["channels"], gauge["side"]) == (["mid"], "low") and gauge["size"] == pytest.approx(0.014, abs=0.003)
    assert holds(result, truth) and (in_band(result) > 0.6).all()
    assert not any(text.startswith("The data determine") for text in result.verdict)


def test_a_quantity_holds_the_model_error_of_its_channel_and_warns_of_an_unmeasured_one():
    def model(p):
        return heating(p) | {"power": np.full(TIME.size, p["rise"])}

    wave = 2 * np.sin(TIME / 2.5) * np.cos(TIME / 7)
    result = calibrate(model, BOUNDS, {"time": TIME, "y": noisy(sd=0.05) + wave}, budget=100)
    table = result.quantities({"middle": lambda out: out["y"][100]}, progress=False)
    assert wave.std() < table["middle"].std() < 2.5 * wave.std()  # the parameters may hide as much again
    with pytest.warns(UserWarning, match="No test measured power"):
        result.quantities({"power": "max(power)"}, progress=False)


def test_replicates_in_one_table_give_the_interval_of_all_their_rows(tmp_path):
    time = np.repeat(np.arange(10.0), 4)
    log = {"time": time, "y": np.random.default_rng(0).normal(2 * time, 1)}
    result = calibrate(lambda p: {"time": time[::4], "y": p["k"] * time[::4]}, {"k": (0, 4)}, log, noise=1.0, budget=30)
    assert result.draws["k"].std() == pytest.approx(1 / np.linalg.norm(time), rel=0.1)
    assert result.validate(log, progress=False).passed and result.report(tmp_path / "report.html").exists()


def test_no_shift_is_suggested_where_a_parameter_already_does_the_same():
    x, fine = np.linspace(0, 1, 60), np.linspace(-0.3, 1.3, 1601)
    y = 2 * np.exp(3 * x) + 0.005 * np.sin(12 * x) + np.random.default_rng(0).normal(0, 0.002, x.size)
    y[-4:] += [0.0075, 0.0225, 0.06, 0.15]
    log = {"time": x, "y": y}
    result = calibrate(lambda p: {"time": fine, "y": p["a"] * np.exp(3 * fine)}, {"a": (1, 3)}, log, budget=30)
    assert "shift_suggested" not in {one.kind for one in result.findings}


def test_two_rough_samples_do_not_turn_a_smooth_misfit_into_noise():
    x = np.linspace(0, 1, 86)
    y = 1 + 2 * x + 0.01 * x * np.sin(18 * x**3) + np.random.default_rng(0).normal(0, 2e-4, x.size)
    y[-2:] += [0.014, -0.008]
    box = {"a": (0, 2), "b": (0, 4)}
    result = calibrate(lambda p: {"time": x, "y": p["a"] + p["b"] * x}, box, {"time": x, "y": y}, budget=40)
    assert result.channels["residual"].item() == "more than noise"
