import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy.optimize import lsq_linear

from jaxcal import JaxcalError, samplers

KEY = jax.random.key(0)
OPTIMISERS = {
    "hill_climb": lambda *problem: samplers.hill_climb(KEY, *problem, n_restarts=7),
    "powell": samplers.powell,
    "gradient_descent": lambda *problem: samplers.gradient_descent(KEY, *problem),
}
SCALE = np.array([1, 1e-6, 1e5, 1])


def _squares(design, y, theta):
    return jnp.where(jnp.any(jnp.abs(theta) > SCALE), -1e9, jnp.sum((design @ theta - y) ** 2))


@pytest.mark.parametrize("name", OPTIMISERS)
@given(seed=st.integers(0, 10**6))
def test_bounded_least_squares_equals_scipys(name, seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(8, 4)), 3 * rng.normal(size=8)
    found = OPTIMISERS[name](Partial(_squares, design / SCALE, y), -SCALE, SCALE)
    assert found.value == pytest.approx(
        2 * lsq_linear(design, y, (-1, 1)).cost, rel=1e-2 if name == "hill_climb" else 1e-4
    )


@pytest.mark.parametrize("name", ["powell", "gradient_descent"])
def test_rosenbrocks_valley_beside_a_failing_region_and_a_fixed_coordinate(name):
    def loss(x):
        return jnp.where(x[0] > 1.3, jnp.nan, 100 * (x[1] - x[0] ** 2) ** 2 + (x[2] - x[0]) ** 2)

    found = jax.jit(lambda: OPTIMISERS[name](loss, jnp.array([-3, -2, 1]), jnp.array([2, 2, 1])))()
    np.testing.assert_allclose(found.position, 1, atol=0.01)


def test_restarts_escape_a_local_minimum():
    def loss(x):
        return jnp.minimum(jnp.sum(x**2) + 0.05, 3 * jnp.sum((x - 0.8) ** 2))

    found = samplers.hill_climb(KEY, loss, -np.ones(2), np.ones(2), n_restarts=30)
    np.testing.assert_allclose(found.position, 0.8, atol=1e-3)


def test_a_climb_leaves_a_plateau():
    found = samplers.hill_climb(KEY, lambda x: jnp.minimum(jnp.sum((x - 0.8) ** 2), 0.05), -np.ones(2), np.ones(2))
    np.testing.assert_allclose(found.position, 0.8, atol=1e-3)


@pytest.mark.parametrize("upper", [-1.0, np.inf, np.nan])
def test_a_box_that_is_empty_or_endless_is_refused(upper):
    with pytest.raises(JaxcalError, match="bounds must be finite"):
        samplers.powell(jnp.sum, [0.0], [upper])
