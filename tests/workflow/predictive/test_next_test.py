"""The information of candidate tests."""

import numpy as np
import pytest

from tests.workflow.predictive import linear
from tests.workflow.predictive.linear import SD, calibrated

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
