import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from jaxcal.strategies.history import History
from jaxcal.strategies.search.emulator import ResidualModel
from jaxcal.strategies.search.kernel import RunGeometry, initial_settings, negative_log_posterior
from jaxcal.strategies.search.subproblem import wall_between

TIME = np.linspace(0, 1, 120)


def series(x):
    return np.sin(3 * (x[..., :1] + x[..., 1:2]) * TIME) * (1 + x[..., 2:])


def model_of(points):
    limits = np.zeros(3), np.ones(3), np.full(3, 0.5), np.array([-0.2, np.nan, 3.0])
    return ResidualModel(History(points, (series(points),), points[:0], np.ones((1, 3), bool), *limits), 0, 0, [])


def test_the_gradient_of_the_settings_equals_finite_differences():
    rng = np.random.default_rng(0)
    logs = np.vstack([np.zeros(3), rng.normal(0, 0.4, (9, 3))])
    geometry = RunGeometry(
        logs, rng.normal(0, 0.2, 3), np.ones(3), np.full(3, 0.5), *rng.random((2, 2)), rng.random((2, 9))
    )
    changes = rng.standard_normal((2, 9, 20))
    flat, arguments = rng.normal(0, 0.5, initial_settings(2, 3).size), (geometry, changes)
    expected = approx_fprime(flat, lambda u: negative_log_posterior(u, *arguments)[0], 1e-6)
    np.testing.assert_allclose(negative_log_posterior(flat, *arguments)[1], expected, rtol=1e-3, atol=1e-3)


def test_predictions_are_accurate_and_their_derivatives_are_right():
    model, x = model_of(np.random.default_rng(0).random((25, 3))), np.array([0.4, 0.5, 0.6])
    one, full = model.predict(x), model.expand(x)
    error = np.linalg.norm(full[0] - series(x))
    assert error < 0.01 * np.linalg.norm(series(x))
    assert 0.1 < error / np.sqrt(one.variance.sum()) < 10
    np.testing.assert_allclose(np.linalg.norm(one.mean), np.linalg.norm(full[0]))
    np.testing.assert_allclose(full[1:].T, approx_fprime(x, lambda y: model.expand(y)[0], 1e-5), atol=1e-3)
    slopes = approx_fprime(x, lambda y: model.predict(y).variance, 1e-5)
    np.testing.assert_allclose(one.variance_slopes, slopes, atol=0.01 * np.abs(slopes).max())


def test_a_pending_run_shrinks_the_error_and_keeps_the_mean():
    model, x = model_of(np.random.default_rng(0).random((8, 3))), np.array([0.4, 0.5, 0.6])
    before = model.predict(x)
    model.expect(x[None])
    np.testing.assert_allclose(model.predict(x).mean, before.mean, atol=1e-8)
    assert model.predict(x).variance.sum() < 0.2 * before.variance.sum()


@given(st.integers(1, 6), st.integers(0, 2**31))
def test_a_wall_parts_good_from_failed_points_if_a_plane_can(p, seed):
    rng = np.random.default_rng(seed)
    points = rng.random((20, p))
    good, failed = np.split(points[np.argsort(points @ rng.standard_normal(p))], [14])
    normal, offset = wall_between(good, failed)
    assert (good @ normal + offset).max() < 0 < (failed @ normal + offset).min()
    assert wall_between(good, np.vstack([failed, good.mean(axis=0)])) is None
