from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import Normal
from scipy import stats

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.records import Record, StatedNoise
from jaxcal.samplers import smc
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.emulator import LocalEmulator, components_of
from jaxcal.strategies.posterior.reflective_hmc import reflective_hmc
from jaxcal.strategies.posterior.tempering import temper
from jaxcal.strategies.posterior.warp import Warp


def ridge(x):
    """Under a prior of N(0, 9), a standard normal and a thin parabola. Takes NumPy or traced arrays."""
    scores = x[..., 0], (x[..., 1] - 0.3 * x[..., 0] ** 2) / 0.01
    return scores, 3 - (scores[0] ** 2 + scores[1] ** 2 - (x**2).sum(-1) / 9) / 2 + np.log(9 / 0.01)


def twins(x):
    """The same, for two narrow modes of equal weight."""
    scores = (abs(x[..., 0]) - 2) / 0.1, x[..., 1] / 0.1
    return scores, 3 - (scores[0] ** 2 + scores[1] ** 2 - (x**2).sum(-1) / 9) / 2 + np.log(9 / 0.02)


def in_numpy(target):
    rng, start = np.random.default_rng(0), stats.multivariate_normal(np.zeros(2), 9)
    found = temper(rng, start.rvs(4000, rng), start.logpdf, lambda x: start.logpdf(x) + target(x)[1], 1600, 3)
    return found.draws, None, found.log_ratio, found.mixed


def in_jax(target):
    found = smc(jax.random.key(0), lambda x: target(x)[1], Normal(np.zeros(2), 3), n_chains=400)
    return np.asarray(found.draws), np.asarray(found.weights), found.log_evidence, found.converged


@pytest.mark.parametrize("target", [ridge, twins])
@pytest.mark.parametrize("sampler", [in_numpy, in_jax])
def test_both_tempering_samplers_find_the_moments_and_the_integral(sampler, target):
    draws, weights, log_evidence, mixed = sampler(target)
    scores = np.column_stack(target(draws)[0])
    np.testing.assert_allclose(
        [np.average(scores**k, 0, weights) ** (1 / k) for k in (1, 2)], [[0, 0], [1, 1]], atol=0.07
    )
    assert np.average(draws[:, 0] > 0, weights=weights) == pytest.approx(0.5, abs=0.1)
    assert mixed and log_evidence == pytest.approx(3, abs=0.3)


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


@given(st.floats(10, 100), st.floats(1e3, 1e4))
def test_a_faint_trend_followed_far_from_the_runs_does_not_explain_the_noise(noise, far):
    """One shape follows the parameter. The other is the noise, and seems to vanish at ``far``."""
    gp = SimpleNamespace(predict=lambda x: (x * [1, -noise / far], x[:, 0] ** 4))
    left, scales = np.array([0, noise]), np.array([1e-2, 1e-20])
    emulator = LocalEmulator(np.ones(1, bool), gp, left, left, scales, np.diag(scales), np.eye(2), np.eye(2)[None], [])
    squares, rest = emulator.score(np.array([[0.0], [0.1], [far]]))
    np.testing.assert_allclose(
        squares[:, 0], [noise**2, 0.1**2 + (noise - 0.1 * noise / far) ** 2, noise**2], rtol=1e-6
    )
    assert np.argmin(rest - squares[:, 0] / 2) == 2
