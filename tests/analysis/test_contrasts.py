from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from sklearn.metrics import brier_score_loss, mean_pinball_loss

from jaxcal import analysis
from jaxcal.errors import JaxcalError
from jaxcal.examples import toy

KEY = jax.random.key(0)
ONE_START = {"n_starts": 1, "n_bootstrap": 0}
RNG = np.random.default_rng(0)
SIMULATED, OBSERVED = RNG.standard_t(2, 200), RNG.normal(size=20)


def normal_grid(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def location_scale(x, theta):
    return theta[0] + theta[1] * x


@given(st.floats(0.02, 3))
def test_density_contrasts_equal_scipy_and_quadrature(bandwidth):
    peer = stats.gaussian_kde(SIMULATED, bandwidth / SIMULATED.std(ddof=1))
    grid = np.arange(SIMULATED.min() - 20, SIMULATED.max() + 20, 0.01)
    log, l2 = (jax.jit(f)(SIMULATED, OBSERVED, bandwidth) for f in (analysis.log_contrast, analysis.l2_contrast))
    np.testing.assert_allclose(log, -peer.logpdf(OBSERVED), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(l2, integrate.trapezoid(peer(grid) ** 2, grid) - 2 * peer(OBSERVED), atol=2e-5)


def test_the_l2_gradient_equals_that_of_the_sum_over_pairs():
    def over_pairs(h):
        pdf = jax.scipy.stats.norm.pdf
        return pdf(h[:, None] - h, scale=0.3 * 2**0.5).mean() - 2 * pdf(OBSERVED[:, None] - h, scale=0.3).mean()

    gradient = jax.jit(jax.grad(lambda h: analysis.l2_contrast(h, OBSERVED, 0.3).mean()))(SIMULATED)
    np.testing.assert_allclose(gradient, jax.jit(jax.grad(over_pairs))(SIMULATED), atol=1e-6)


def test_quantile_and_probability_contrasts_equal_scikit_learn():
    pinball = mean_pinball_loss(OBSERVED, np.full(20, np.quantile(SIMULATED, 0.8)), alpha=0.8)
    brier = brier_score_loss(OBSERVED > 0.5, np.full(20, np.mean(SIMULATED > 0.5)))
    assert jax.jit(analysis.quantile_contrast)(SIMULATED, OBSERVED, 0.8).mean() == pytest.approx(pinball, rel=1e-5)
    assert jax.jit(analysis.probability_contrast)(SIMULATED, OBSERVED, 0.5, 1e-6).mean() == pytest.approx(brier, 1e-5)


def test_the_mean_contrast_gives_the_difference_of_means_and_its_standard_error():
    x, y = RNG.normal(size=100), RNG.normal(3, 1, 100)
    fit = analysis.fit_contrast(KEY, location_scale, x, y, [(0, 5), (1, 1)], contrast="mean")
    assert fit.theta[0] == pytest.approx(y.mean() - x.mean(), abs=1e-3)
    assert fit.high[0] - fit.low[0] == pytest.approx(2 * 1.96 * np.sqrt((x.var() + y.var()) / 100), rel=0.2)


def test_a_parameter_that_the_contrast_leaves_free_gets_a_wide_interval():
    x, y = normal_grid(100), RNG.normal(3, 1, 100)
    fit = analysis.fit_contrast(KEY, location_scale, x, y, [(0, 5), (0, 1)], contrast="mean", n_bootstrap=40)
    assert fit.high[1] - fit.low[1] > 0.5


@pytest.mark.parametrize("contrast", ["log", "l2", "quantile", "probability"])
def test_each_contrast_finds_a_location_and_a_scale_in_small_units(contrast):
    observed = 1e-6 * (3 + 2 * normal_grid(200))
    bounds = [(-1e-5, 1e-5), (0, 1e-5)]
    fit = analysis.fit_contrast(
        KEY, location_scale, normal_grid(1000), observed, bounds, contrast=contrast, n_starts=2, n_bootstrap=0
    )
    np.testing.assert_allclose(fit.theta, [3e-6, 2e-6], rtol=0.008)


def test_regression_on_the_toy_finds_the_hermite_projection():
    x = normal_grid(200_000)
    y = np.sin(x) + toy.NOISE * RNG.normal(size=x.size)
    fit = analysis.fit_contrast(KEY, toy.model, x, y, toy.BOUNDS, contrast="regression", n_starts=2, n_bootstrap=0)
    np.testing.assert_allclose(fit.theta, np.exp(-0.5) * np.array([0, 3 / 2, -1 / 6]), atol=1e-3)
    assert fit.risk == pytest.approx(0.00324, rel=0.03)


def toy_population(n):
    return np.quantile(np.sin(normal_grid(4000))[:, None] + toy.NOISE * normal_grid(50), (np.arange(n) + 0.5) / n)


def log_contrast_by_quadrature(weights, bandwidth, simulated, observed):
    return -analysis.output_density(simulated, bandwidth)._replace(weights=weights).log_prob(observed[:, None])


@pytest.mark.parametrize(
    ("bandwidth", "pseudo_true"), [(0.01, (0, 0.982, -0.140)), (0.110, (0, 1.012, -0.167)), (0.175, (0, 1.007, -0.175))]
)
def test_the_log_contrast_on_the_toy_has_its_pseudo_true_values(bandwidth, pseudo_true):
    x = np.linspace(-3.6, 3.6, 1501)
    contrast = jax.tree_util.Partial(log_contrast_by_quadrature, stats.norm.pdf(x) * (x[1] - x[0]), bandwidth)
    fit = analysis.fit_contrast(KEY, toy.model, x, toy_population(170), toy.BOUNDS, contrast=contrast, **ONE_START)
    np.testing.assert_allclose(fit.theta, pseudo_true, atol=0.003)


def test_a_given_bandwidth_on_the_toy_gives_its_pseudo_true_value():
    contrast = jax.tree_util.Partial(analysis.log_contrast, bandwidth=0.175)
    draws, observed = normal_grid(1000), toy_population(200)
    fit = analysis.fit_contrast(KEY, toy.model, draws, observed, toy.BOUNDS, contrast=contrast, **ONE_START)
    np.testing.assert_allclose(fit.theta, (0, 1.007, -0.175), atol=0.005)  # 1,000 inputs thin the tails


@pytest.mark.parametrize("contrast", ["log", "l2", "probability"])
def test_the_default_kernel_does_not_bias_a_skewed_model(contrast):
    draws = stats.expon.ppf((np.arange(200) + 0.5) / 200)
    fit = analysis.fit_contrast(
        KEY, location_scale, draws, 3 + 2 * draws, [(0, 5), (0, 5)], contrast=contrast, **ONE_START
    )
    np.testing.assert_allclose(fit.theta, (3, 2), rtol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"contrast": "logg"}, "Did you mean 'log'"),
        ({"contrast": "regression"}, "input of each observation"),
        ({"observed": [1.0, np.nan]}, "blanks"),
        ({"observed": [1.0, 1.0]}, "no spread"),
        ({"bounds": [(0, np.inf), (0, 1)]}, "finite"),
        ({"model": lambda x, theta: x * theta}, "one number"),
        ({"model": lambda x, theta: jnp.nan * theta[0] + x, "contrast": "mean"}, "not finite"),
    ],
)
def test_bad_input_is_refused(change, message):
    fit = partial(analysis.fit_contrast, KEY, model=location_scale, inputs=SIMULATED, observed=OBSERVED)
    with pytest.raises(JaxcalError, match=message):
        fit(**{"bounds": [(0, 1), (0, 1)], **change})


def test_the_bootstrap_of_one_parameter_has_the_closed_form_spread():
    observed = np.random.default_rng(0).normal(3, 1, 200)
    options = {"contrast": "mean", "n_bootstrap": 300}
    fit = analysis.fit_contrast(
        jax.random.key(0), lambda x, t: x + t[0] ** 2, np.zeros(4), observed, [(0.1, 4)], **options
    )
    assert np.std(fit.replicates**2) == pytest.approx(observed.std() / np.sqrt(200), rel=0.12)
