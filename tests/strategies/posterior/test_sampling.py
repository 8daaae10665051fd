import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.records import Record, StatedNoise
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.emulator import components_of
from jaxcal.strategies.posterior.reflective_hmc import reflective_hmc
from jaxcal.strategies.posterior.tempering import temper
from jaxcal.strategies.posterior.warp import Warp


def test_tempering_follows_a_thin_curved_ridge_and_finds_its_integral():
    rng, start = np.random.default_rng(0), stats.multivariate_normal(np.zeros(2), 9)

    def banana(x):
        return 3 + stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1] - 0.3 * x[:, 0] ** 2, scale=0.01)

    found = temper(rng, start.rvs(4000, rng), start.logpdf, banana, 400, 3)
    scores = np.column_stack([found.draws[:, 0], (found.draws[:, 1] - 0.3 * found.draws[:, 0] ** 2) / 0.01])
    np.testing.assert_allclose([scores.mean(0), scores.std(0) - 1], 0, atol=0.07)
    assert found.mixed and found.log_ratio == pytest.approx(3, abs=0.3)


def test_bouncing_trajectories_match_rejection_sampling_in_a_box():
    rng, mean = np.random.default_rng(0), np.array([0.9, 0.2, 0.5])
    root = 0.5 * np.array([[1, 0, 0], [-0.9, 0.2, 0], [0.3, 0.3, 1]])
    target, precision = stats.multivariate_normal(mean, root @ root.T), np.linalg.inv(root @ root.T)
    box = np.zeros(3), np.ones(3)
    chains = reflective_hmc(rng, rng.random((300, 3)), target.logpdf, lambda x: (mean - x) @ precision, root, box, 40)
    exact = target.rvs(200_000, rng)
    exact, draws = exact[((exact > 0) & (exact < 1)).all(1)], chains[20:].reshape(-1, 3)
    np.testing.assert_allclose(draws.mean(0), exact.mean(0), atol=0.015)
    np.testing.assert_allclose(np.cov(draws.T), np.cov(exact.T), atol=0.005)


@given(curl=st.floats(1e-6, 1.9), bend=st.floats(0.01, 4), sign=st.sampled_from([-1, 1]), x=st.floats(0.001, 0.999))
def test_a_warp_has_an_inverse_and_a_slope(curl, bend, sign, x):
    warp = Warp(np.array([curl]), np.array([sign * bend]))
    y, slope = warp.forward(np.array([x])), np.diff(warp.forward(x + np.array([[-1e-6], [1e-6]])).ravel()) / 2e-6
    assert warp.back(y) == pytest.approx(x, abs=1e-6)
    assert np.exp(-warp.log_stretch(y)) == pytest.approx(slope, rel=1e-3)


def test_with_too_many_runs_a_bad_one_among_the_good_is_kept_and_far_ones_go():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 50)
    points = np.vstack([[0, 0], rng.normal(0, 0.05, (508, 2)), [[0.1, 0.1]], 3 + rng.random((8, 2))])
    residuals = points @ [np.ones(50), time] + rng.normal(0, 0.1, 50)
    residuals[509] += 500 * np.sin(9 * time)
    errors = ErrorModel(0, [Record(0, slice(0, 50), time, 0 * time, stated=StatedNoise("white"))], [residuals[0]])
    history = History(points, (residuals,), points[:0], np.ones((1, 2), bool), *np.zeros((3, 2)))
    runs = components_of(history, 0, np.ones(2, bool), np.arange(518), 0, errors)
    assert set(range(510)) < set(runs.rows) and len(runs.rows) == 512
    np.testing.assert_allclose(runs.weights @ runs.shapes, residuals[runs.rows], atol=1e-6)
