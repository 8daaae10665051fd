import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import brentq
from scipy.special import softmax

from jaxcal import JaxcalError, aggregation
from jaxcal.aggregation.simplex import project, raise_to_floor
from tests.aggregation.oracles import least_squares_weights, mean_squares

KEY = jax.random.key(0)
ERRORS = np.random.default_rng(0).normal(size=(40, 3, 5)) * [1, 1, 1.5, 2, 2] + 0.3
MOMENTS = np.einsum("nti,ntj->tij", ERRORS, ERRORS) / 40
BEST = least_squares_weights(ERRORS)
UNIFORM = np.full((3, 5), 0.2)


@jax.jit
def projections(points):
    ours = project(points), jax.jacrev(project)(points), raise_to_floor(jax.nn.softmax(points), 0.1)
    reference = optax.projections.projection_simplex
    return ours, (reference(points - points.max()), jax.jacfwd(reference)(points - points.max()))


@given(st.integers(0, 10**6), st.floats(-2, 8))
def test_projections_equal_optax_and_root_finding(seed, exponent):
    points = (10**exponent * np.random.default_rng(seed).normal(size=6)).astype("float32")
    (weights, jacobian, floored), expected = projections(points)
    np.testing.assert_allclose(weights, expected[0], atol=1e-6)
    np.testing.assert_allclose(jacobian, expected[1], atol=1e-6)
    factor = brentq(lambda c: np.maximum(0.1, c * softmax(points)).sum() - 1, 0, 2)
    np.testing.assert_allclose(floored, np.maximum(0.1, factor * softmax(points)), atol=1e-5)


def test_mirror_steps_and_every_average_follow_their_definitions():
    gradients = np.random.default_rng(1).normal(size=(6, 3, 5))
    moves = np.cumsum(gradients * (2 / (3 * np.arange(2, 8)))[:, None, None], axis=0)
    iterates = np.concatenate([UNIFORM[None], softmax(-moves, axis=-1)])
    for average, shares in (
        (aggregation.last_iterate, [0, 0, 0, 0, 0, 1]),
        (aggregation.uniform_average, [1] * 6),
        (aggregation.weighted_average, range(1, 7)),
        (aggregation.tail_average(6), [0, 0, 0, 1, 1, 1]),
    ):
        kernel = aggregation.mirror_descent(aggregation.decaying_step(3.0), average=average)
        state, info = jax.jit(lambda g, k=kernel: jax.lax.scan(k.step, k.init(jnp.asarray(UNIFORM)), g))(gradients)
        np.testing.assert_allclose(state.weights, iterates[-1], atol=1e-6)
        np.testing.assert_allclose(state.average, np.average(iterates[:-1], 0, shares), atol=1e-6)
    np.testing.assert_allclose(info.gap, (iterates[:-1] * gradients).sum(-1) - gradients.min(-1), atol=1e-5)


def test_projected_descent_contracts_at_the_rate_of_its_constants():
    constants = jax.tree.map(np.asarray, aggregation.risk_constants(ERRORS))
    plane = null_space(np.ones((1, 5)))
    eigenvalues = np.linalg.eigvalsh(plane.T @ MOMENTS @ plane)
    np.testing.assert_allclose(constants[:2], eigenvalues[:, [0, -1]].T, rtol=1e-4)
    mu, nu = constants.convexity.min(), constants.smoothness.max()
    state = aggregation.descend(aggregation.projected_descent(optax.constant_schedule(1 / nu)), MOMENTS, 20)
    assert np.sum((np.asarray(state.weights) - BEST) ** 2) <= (1 - mu / nu) ** 40 * np.sum((UNIFORM - BEST) ** 2)


def test_sampled_descent_keeps_the_theorems_bounds():
    constants, n_steps = jax.tree.map(np.asarray, aggregation.risk_constants(ERRORS)), 20_000
    mu, b, g = constants.convexity.min(), constants.euclidean_bound.max(), constants.maximum_bound.max()
    start = np.mean(mean_squares(UNIFORM, ERRORS) - mean_squares(BEST, ERRORS)) / 2
    projected = aggregation.projected_descent(aggregation.decaying_step(mu), average=aggregation.weighted_average)
    mirror = aggregation.mirror_descent(
        aggregation.mirror_step(5, n_steps, g), average=aggregation.tail_average(n_steps)
    )
    for kernel, bound in ((projected, 2 * b**2 / (mu * (n_steps + 1))), (mirror, g * np.sqrt(2 * np.log(5) / n_steps))):
        weights = aggregation.descend_sampled(KEY, kernel, ERRORS, n_steps).average
        assert np.mean(mean_squares(weights, ERRORS) - mean_squares(BEST, ERRORS)) / 2 < min(bound, start / 50)


def test_the_path_gradient_does_not_depend_on_the_grid():
    quadrature = np.array([0.001, 0.099, 0.9])

    def risk(weights):
        return jnp.sum(quadrature * aggregation.blend(weights, ERRORS) ** 2) / 80

    def gradients(w):
        by_risk = aggregation.path_gradient(risk, w, quadrature)
        return by_risk, aggregation.sampled_gradient(ERRORS, w), aggregation.exact_gradient(MOMENTS, w)

    for gradient in jax.jit(gradients)(UNIFORM):
        np.testing.assert_allclose(gradient, MOMENTS.mean(axis=-1), rtol=1e-4)


def test_the_kernels_lower_for_accelerators():
    kernels = aggregation.projected_descent(0.1), aggregation.mirror_descent(0.1, floor=0.05)

    def run(errors):
        moments = aggregation.error_moments(errors)
        return [(aggregation.descend(k, moments, 9), aggregation.descend_sampled(KEY, k, errors, 9)) for k in kernels]

    exported = jax.export.export(jax.jit(run), platforms=("cuda", "tpu"))(np.ones((4, 300, 5), "float32"))
    assert "callback" not in exported.mlir_module()


def test_a_floor_that_leaves_no_room_is_refused():
    with pytest.raises(JaxcalError, match="below 1/5"):
        aggregation.descend(aggregation.mirror_descent(0.1, floor=0.2), MOMENTS, 1)


def test_shapes_that_would_broadcast_are_refused():
    errors, weights = jnp.ones((4, 5, 3)), jnp.ones((5, 3)) / 3
    state = (kernel := aggregation.projected_descent(0.1)).init(weights)
    for wrong in (
        lambda: kernel.step(state, weights[:1]),
        lambda: aggregation.error_moments(errors, jnp.ones(1)),
        lambda: aggregation.exact_gradient(aggregation.error_moments(errors), weights[:, :2]),
        lambda: aggregation.path_gradient(jnp.sum, weights, jnp.ones(1)),
    ):
        with pytest.raises(AssertionError, match="Chex"):
            wrong()
