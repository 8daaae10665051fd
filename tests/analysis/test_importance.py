from itertools import permutations

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import qmc
from sklearn import inspection
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from jaxcal.analysis import forest_importance, permutation_importance, shapley
from jaxcal.errors import JaxcalError
from tests.analysis.ishigami import FIRST, SECOND_13, ishigami

KEY = jax.random.key(0)


def test_shapley_values_of_a_linear_model_of_15_inputs():
    slopes, (points, background) = np.arange(15.0), np.random.default_rng(0).normal(size=(2, 3, 15))
    found = shapley(lambda x: x @ slopes, points, background)
    np.testing.assert_allclose(found.values, slopes * (points - background.mean(axis=0)), atol=1e-9)
    with pytest.raises(JaxcalError, match="up to 15"):
        shapley(np.sum, np.zeros((1, 16)), np.zeros((1, 16)))


@given(st.integers(0, 1000))
def test_shapley_values_are_the_mean_over_orders_and_sum_to_the_excess(seed):
    points, background = np.random.default_rng(seed).random((2, 5, 3))
    expected = np.zeros(3)
    for order in permutations(range(3)):
        mixed = background.copy()
        for column in order:
            before, mixed[:, column] = ishigami(mixed).mean(), points[0, column]
            expected[column] += (ishigami(mixed).mean() - before) / 6
    values = shapley(ishigami, points, background).values
    np.testing.assert_allclose(values[0], expected, atol=1e-10)
    np.testing.assert_allclose(values.sum(axis=1), ishigami(points) - ishigami(background).mean(), atol=1e-10)


def test_shapley_effects_split_an_interaction_evenly():
    variances = shapley(ishigami, *np.split(qmc.Sobol(6, rng=0).random(256), 2, axis=1)).variances
    np.testing.assert_allclose(
        variances / variances.sum(), np.add(FIRST, [SECOND_13 / 2, 0, SECOND_13 / 2]), atol=0.015
    )


def test_shapley_values_are_traceable():
    points = jnp.array([[2.0, 3.0]])
    found = jax.jit(lambda x: shapley(lambda rows: rows.prod(axis=1), x, jnp.zeros((1, 2))))(points)
    np.testing.assert_allclose(found.values, [[3, 3]])


def test_permutation_importance_of_a_linear_model_is_twice_each_variance():
    x = np.random.default_rng(0).normal(size=(4000, 3)) * [1, 2, 1]
    y = x @ [3, 1, 0]
    model = LinearRegression().fit(x, y)
    peer = inspection.permutation_importance(model, x, y, scoring="neg_mean_squared_error", random_state=0)
    found = permutation_importance(KEY, model.predict, x, y)
    np.testing.assert_allclose(found, 2 * np.array([9, 1, 0]) * x.var(axis=0), rtol=0.03, atol=1e-9)
    np.testing.assert_allclose(found, peer.importances_mean, rtol=0.03, atol=1e-9)


def test_forest_importance_equals_that_of_a_forest_on_the_whole_series_in_any_units():
    x, time = np.random.default_rng(0).random((400, 3)), np.linspace(0, np.pi, 30)
    series = 2 * x[:, :1] * np.sin(time) + x[:, 1:2] * np.cos(time)
    peer = RandomForestRegressor(30, random_state=0).fit(x, series)
    found = forest_importance(KEY, 1e-12 * x, 1e-12 * series, n_trees=30)
    np.testing.assert_allclose(found.impurity, peer.feature_importances_, atol=0.02)
    np.testing.assert_allclose(1e24 * found.permutation, [4 / 12, 1 / 12, 0], rtol=0.25, atol=0.002)
