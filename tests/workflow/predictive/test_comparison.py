"""The evidence, and rival models."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxcal
from tests.workflow.predictive import linear
from tests.workflow.predictive.linear import PRIORS, SD, TIME, calibrate, logged

TEST = logged(3)
Y, ROWS = TEST.measured["y"], linear.design(3)
SDS = np.geomspace(0.03, 0.4, 60)


def gaussian(sd, rho=0.0):
    lags = np.abs(np.subtract.outer(*[np.arange(len(TIME))] * 2))
    return stats.multivariate_normal(None, 4 * ROWS @ ROWS.T + sd**2 * rho**lags).logpdf(Y)


def over_scales(logs):
    """Under Jeffreys' prior."""
    return logsumexp(logs, axis=0) + np.log(np.log(SDS[1] / SDS[0]))


def correlated():
    """The correlation's prior is half at 0 and half uniform. The scale's is that of the innovations."""
    white, *others = (over_scales([gaussian(sd, rho) for sd in SDS]) for rho in (0, *np.arange(0.05, 1, 0.1)))
    return np.logaddexp(white, logsumexp(others) - np.log(10)) - np.log(2)


@pytest.mark.parametrize(
    ("noise", "exact"),
    [
        (SD, lambda: gaussian(SD)),
        ({"sd": SD, "rho": 0.3}, lambda: gaussian(SD, 0.3)),
        ("white", lambda: over_scales([*map(gaussian, SDS)])),
        (None, correlated),
    ],
)
def test_the_evidence_matches_its_closed_form(noise, exact):
    result = calibrate(TEST, noise=noise)
    assert result.log_evidence == pytest.approx(exact(), abs=0.25) and 0 < result.log_evidence_error < 0.25


@pytest.mark.parametrize("model", ["lognormal", "student"])
def test_the_evidence_is_a_density_of_the_measurements_under_other_noise(model):
    y, levels = 50 * np.random.default_rng(0).lognormal(0, 0.002, 40), np.linspace(49.8, 50.2, 201)[:, None, None]
    density = stats.t(4, levels, SDS[:, None]) if model == "student" else stats.lognorm(SDS[:, None] / 50, scale=levels)
    exact = logsumexp(over_scales(density.logpdf(y).sum(-1).T)) + np.log(0.002 / 20)
    result = calibrate(
        {"time": TIME, "y": y},
        lambda p: {"time": TIME, "y": p["a"] + 0 * TIME},
        {"a": (40, 60)},
        noise=model,
        budget=15,
    )
    assert result.log_evidence == pytest.approx(exact, abs=0.25)


def test_rivals_are_ranked_with_words():
    def padded(p, conditions):
        return {"time": TIME, "y": linear.simulate(p, conditions)["y"] + p["d"] * np.sin(9 * TIME)}

    test = logged(6)
    results = {
        "too simple": calibrate(test, priors={"a": PRIORS["a"], "b": PRIORS["b"]}),
        "padded": calibrate(test, padded, PRIORS | {"d": PRIORS["a"]}),
        "right": calibrate(test),
    }
    table = jaxcal.compare_models(results)
    assert table.index.tolist() == ["right", "padded", "too simple"] and table["probability"].iloc[0] > 0.9
    assert "decisively favours right" in table.loc["too simple", "verdict"]
    tested = jaxcal.compare_models(results, logged(5.9, 7))
    assert tested.index[-1] == "too simple" and "clearly worse" in tested["verdict"].iloc[-1]
    assert "does not differ clearly" in tested["verdict"].iloc[1]

    unlike = jaxcal.compare_models({"learnt": results["right"], "stated": calibrate(test, noise=SD)})
    assert unlike["probability"].isna().all() and "cannot be compared" in unlike["verdict"].iloc[0]
    with pytest.raises(jaxcal.JaxcalError, match="different data"):
        jaxcal.compare_models({"right": results["right"], "other": linear.calibrated()})


@pytest.mark.parametrize("held_out", [False, True])
def test_a_model_that_misses_a_short_event_loses(held_out):
    pulse = 4.0 * np.isin(np.arange(len(TIME)), [20, 21])

    def pulsing(p, conditions):
        return {"time": TIME, "y": linear.simulate(p, conditions)["y"] + pulse * (conditions["load"] > 2)}

    pulsed = jaxcal.Experiment({"time": TIME, "y": Y + pulse}, {"load": 3})
    test = logged(1, 1) if held_out else pulsed
    results = {"calm": calibrate(test), "pulsing": calibrate(test, pulsing)}
    table = jaxcal.compare_models(results, pulsed if held_out else None)
    assert table.index[0] == "pulsing" and "worse" in table.loc["calm", "verdict"]


def test_random_simulators_are_not_ranked_by_the_fit_of_one_run():
    def count(p, seed):
        return {"count": np.random.default_rng(seed).normal(p["mean"], 5)}

    result = jaxcal.calibrate(count, {"mean": (20, 80)}, {"count": 50.0}, budget=30, progress=False)
    with pytest.raises(jaxcal.JaxcalError, match=r"'a' has a random simulator.*Give held_out"):
        jaxcal.compare_models({"a": result, "b": result})
