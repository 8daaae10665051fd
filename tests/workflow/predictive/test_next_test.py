"""The information of candidate tests."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxcal
from tests.workflow.predictive import linear
from tests.workflow.predictive.linear import SD, TIME, calibrated

LOADS = [0, 2, 8, 7.5]
CANDIDATES = [{"load": load} for load in LOADS]


def covariances(load):
    before, rows = linear.exact_posterior(calibrated().experiments.values())[1], linear.design(load)
    return before, np.linalg.inv(np.linalg.inv(before) + rows.T @ rows / SD**2)


def test_information_matches_its_closed_form():
    counting = linear.Counting()
    table = calibrated().next_test(CANDIDATES, simulator=counting)
    exact = np.array([np.log(np.divide(*map(np.linalg.det, covariances(load)))) / 2 for load in LOADS])
    np.testing.assert_allclose(table["information"].sort_index(), exact, rtol=0.06)
    assert table.index.tolist() == np.argsort(-exact).tolist() and counting.calls <= 20 * len(LOADS)
    assert table.sort_values("pick").index[:2].tolist() == [2, 0]  # the second best is much like the best
    assert table["extrapolates"].sort_index().tolist() == [True, False, True, True]


def test_information_about_a_quantity_matches_its_closed_form():
    table, row = calibrated().next_test(CANDIDATES, quantity="y[-1]", conditions={"load": 0}), linear.design(0)[-1]
    exact = [np.log(np.divide(*(row @ one @ row for one in covariances(load)))) / 2 for load in LOADS]
    np.testing.assert_allclose(table["information"].sort_index(), exact, rtol=0.1, atol=0.005)
    assert table.index[0] == 0


def test_scatter_is_not_taken_for_information():
    def scattered(p, conditions, seed):
        output = linear.simulate(p, conditions)
        return output | {"y": np.random.default_rng(seed).normal(output["y"], 5 if conditions["load"] == 2 else 1e-6)}

    information = calibrated().next_test(CANDIDATES, simulator=scattered)["information"]
    assert information.index[-1] == 1
    assert information[2] == pytest.approx(calibrated().next_test(CANDIDATES)["information"][2], rel=0.01)


def test_a_candidate_that_fails_comes_last():
    def fragile(p, conditions):
        return linear.simulate(p, conditions) if conditions["load"] else None

    table = calibrated().next_test(CANDIDATES, simulator=fragile)
    assert table.index[-1] == 0 and np.isnan(table["information"][0]) and "None" in table["failure"][0]


def with_draws(draws, findings=(), settings=(), **columns):
    """The linear calibration, with its channel and its noise, and another posterior."""
    parameters = pd.DataFrame({"log": False, "kind": "real", **columns}, draws.columns)
    posterior = {"draws": draws, "best": draws.to_dict("records")[0], "parameters": parameters}
    return replace(calibrated(), **posterior, findings=findings, settings=calibrated().settings | dict(settings))


def information(result, model, **aim):
    table = result.next_test([{"load": 2}], simulator=lambda p, conditions: {"time": TIME, "y": model(p)}, **aim)
    return table["information"][0]


def test_information_about_many_parameters_matches_its_closed_form():
    rng = np.random.default_rng(0)
    draws, slopes = pd.DataFrame(rng.normal(size=(4000, 30))).add_prefix("x"), rng.normal(0, SD, (len(TIME), 30))
    exact = np.linalg.slogdet(np.eye(30) + slopes.T @ slopes / SD**2)[1] / 2
    assert information(with_draws(draws), lambda p: slopes @ [*p.values()]) == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize(("response", "between"), [(np.positive, np.log(2)), (np.abs, 0.0)])
def test_telling_two_modes_apart_gives_one_bit_and_mirrored_modes_give_none(response, between):
    draws = pd.DataFrame({"a": np.random.default_rng(0).normal(np.resize([-3, 3], 4000), 0.02)})
    result = with_draws(draws, [jaxcal.Finding("multimodal", "", {"parameters": ["a"]})])
    within = np.log1p(0.02**2 * TIME @ TIME / SD**2) / 2
    assert information(result, lambda p: response(p["a"]) * TIME) == pytest.approx(within + between, abs=0.02)


def test_a_choice_gives_no_more_than_its_entropy():
    shares = {10: 0.5, 1: 0.3, 5: 0.2}
    draws = pd.DataFrame({"a": np.repeat([*shares], [2000, 1200, 800])})
    result = with_draws(draws, settings={"choices": {"a": [*shares]}}, kind="choice")
    assert information(result, lambda p: p["a"] * TIME) == pytest.approx(stats.entropy([*shares.values()]))


def test_options_that_a_test_only_partly_tells_apart_match_quadrature():
    result = with_draws(pd.DataFrame({"a": np.resize([-1, 1], 4000)}), kind="integer")
    # Given a = 1, the log-odds are twice these readings, and the posterior mean is their tanh.
    readings = 1 + stats.norm.ppf((np.arange(2000) + 0.5) / 2000)

    def model(p):
        return np.full(len(TIME), p["a"] * SD / np.sqrt(len(TIME)))

    assert information(result, model) == pytest.approx(np.log(2 / (1 + np.exp(-2 * readings))).mean(), rel=0.05)
    exact = -np.log(np.mean(1 - np.tanh(readings) ** 2)) / 2
    assert information(result, model, quantity="a", conditions={"load": 2}) == pytest.approx(exact, rel=0.05)


def test_an_angle_whose_draws_cross_the_end_of_its_period_is_one_mode():
    draws = pd.DataFrame({"a": np.random.default_rng(0).normal(0, 2, 4000) % 360})
    result = with_draws(draws, kind="periodic", lower=0, upper=360, low=-3.3, high=3.3)
    exact = np.log1p(np.radians(2) ** 2 * TIME @ TIME / SD**2) / 2
    assert information(result, lambda p: np.sin(np.radians(p["a"])) * TIME) == pytest.approx(exact, rel=0.04)


def test_nothing_is_left_to_learn_from_a_posterior_of_one_point():
    assert information(with_draws(pd.DataFrame({"a": [3] * 50}), kind="integer"), lambda p: p["a"] * TIME) == 0
