"""Conditional densities of summaries, against the densities that made the runs."""

from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxcal.errors import JaxcalError
from jaxcal.model.regression import polynomials, regress
from jaxcal.surrogates import fit_moments, fit_neural_density


def curved(n, seed):
    """Runs with a curved mean, a changing scale and a correlation, and their exact log-densities."""
    rng = np.random.default_rng(seed)
    a, b = (points := rng.uniform(-1, 1, (n, 2))).T
    first, second = stats.norm(np.sin(2 * a) + b, 0.1 * np.exp(b)), stats.norm(a * b, 0.05)
    x, y = first.rvs(random_state=rng), second.rvs(random_state=rng)
    return points, np.column_stack([x, y + x - first.mean()]), first.logpdf(x) + second.logpdf(y)


@pytest.fixture(scope="module")
def moments():
    return fit_moments(*curved(800, 0)[:2])


def test_moments_come_within_a_small_divergence_of_the_truth(moments):
    points, summaries, exact = curved(4000, 1)
    assert 0 < np.mean(exact - moments.log_prob(points, summaries)) < 0.05


def test_moments_pass_through_jit_vmap_and_grad(moments):
    points, summaries, _ = curved(5, 2)
    traced = jax.jit(jax.vmap(jax.value_and_grad(type(moments).log_prob, 1), (None, 0, 0)))
    values, gradients = traced(moments, points, summaries)
    np.testing.assert_allclose(values, moments.log_prob(points, summaries), atol=1e-3)
    step = np.array([1e-6, 0])
    slopes = (moments.log_prob(points + step, summaries) - moments.log_prob(points - step, summaries)) / 2e-6
    np.testing.assert_allclose(gradients[:, 0], slopes, rtol=1e-2, atol=1e-2)


def test_rare_odd_runs_do_not_move_the_mean():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 1))
    summaries = points + 5.0 * (rng.random((2000, 1)) < 0.1) + 0.3 * rng.normal(size=(2000, 1))
    assert fit_moments(points, summaries).mean(np.zeros(1)) == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("summaries", "message"),
    [(np.ones((20, 1)), "the same in every run"), (np.full((20, 1), np.nan), "NaN"), (np.eye(3), "one row per run")],
)
def test_runs_without_a_density_are_refused(summaries, message):
    with pytest.raises(JaxcalError, match=message):
        fit_moments(np.arange(20.0)[:, None], summaries)


@given(st.integers(1, 4), st.integers(0, 1000))
def test_polynomials_are_orthonormal_and_leave_one_out_errors_equal_refits(p, seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(size=(60, p)) * 10.0 ** rng.integers(-6, 6, p)
    terms, target = polynomials(points, 6)(points), rng.normal(size=60)
    np.testing.assert_allclose(terms.T @ terms / 60, np.eye(terms.shape[1]), atol=1e-2)
    refit = np.linalg.lstsq(terms[1:], target[1:])[0]
    unshrunk = regress(terms, target, np.zeros(terms.shape[1], int))
    assert unshrunk.errors[0] == pytest.approx(target[0] - terms[0] @ refit, abs=1e-6)


def test_a_neural_density_learns_two_humps_that_moments_cannot():
    def humps(n, seed):
        rng = np.random.default_rng(seed)
        points = rng.uniform(-1, 1, (n, 1))
        noise = rng.choice([-0.5, 0.5], (n, 1)) + rng.normal(0, 0.1, (n, 1))
        density = partial(stats.norm.pdf, noise[:, 0], scale=0.1)
        return points, 2 * points + noise, np.log((density(loc=-0.5) + density(loc=0.5)) / 2)

    runs, (points, summaries, exact) = humps(500, 0)[:2], humps(2000, 1)
    network = fit_neural_density(jax.random.key(0), *runs, n_steps=300)
    assert -0.01 < np.mean(exact - network.log_prob(points, summaries)) < 0.1
    assert np.mean(exact - fit_moments(*runs).log_prob(points, summaries)) > 0.7
