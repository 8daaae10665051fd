import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter

from jaxcal.model.noise_checks import outliers_in
from jaxcal.model.noise_fit import StatedNoise, fit_noise


def ar1(rho, n, seed):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(seed).standard_normal(n + 200))[200:]


@given(rho=st.floats(-0.9, 0.95), sd=st.floats(0.1, 10), before_gap=st.integers(1, 11), seed=st.integers(0, 99))
def test_known_ar1_noise_equals_the_dense_gaussian_on_each_side_of_a_gap(rho, sd, before_gap, seed):
    times = np.arange(12.0) + 50 * (np.arange(12) >= before_gap)
    covariance = sd**2 * block_diag(*(toeplitz(rho ** np.arange(n)) for n in (before_gap, 12 - before_gap)))
    residuals = np.random.default_rng(seed).standard_normal((2, 12))
    noise = fit_noise(residuals[0], times, StatedNoise("ar1", sd, rho))
    exact = stats.multivariate_normal(np.zeros(12), covariance).logpdf(residuals)
    assert np.diff(noise.log_likelihood(residuals)) == pytest.approx(np.diff(exact))
    assert np.diff(-np.sum(noise.whiten(residuals) ** 2, axis=1) / 2) == pytest.approx(np.diff(exact))


def test_the_likelihood_is_the_same_under_jit_and_has_the_whitened_slope():
    residual = ar1(0.8, 2000, 0)
    noise = fit_noise(residual, np.arange(2000.0), StatedNoise())
    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(noise.log_likelihood))(jnp.asarray(residual))
        whitened = jax.grad(lambda r: -jnp.sum(noise.whiten(r) ** 2) / 2)(jnp.asarray(residual))
    assert float(value) == pytest.approx(noise.log_likelihood(residual))
    np.testing.assert_allclose(slope, whitened, atol=0.02 * np.abs(whitened).max())


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.9])
def test_true_ar1_noise_is_rarely_taken_for_model_error(rho):
    fits = [fit_noise(ar1(rho, 600, seed), np.arange(600.0), StatedNoise()) for seed in range(200)]
    assert sum(noise.model == "slow" for noise in fits) <= 2
    assert np.mean([noise.rho for noise in fits]) == pytest.approx(rho, abs=0.03)


def test_a_faint_slow_error_under_white_noise_is_found_and_counted():
    n, rng = 20_000, np.random.default_rng(0)
    residuals = [rng.standard_normal(n) + 0.2 * np.repeat(rng.standard_normal(100), n // 100) for _ in range(20)]
    fits = [fit_noise(residual, np.arange(float(n)), StatedNoise()) for residual in residuals]
    assert all(noise.model == "slow" for noise in fits)
    variance_of_the_mean = 1 / n + 0.2**2 / 100
    assert np.mean([noise.sd**2 / noise.effective_samples for noise in fits]) == pytest.approx(
        variance_of_the_mean, rel=0.3
    )


def test_the_student_scale_is_the_maximum_likelihood_one():
    residual = 2 * np.random.default_rng(0).standard_t(3, 500)
    noise = fit_noise(residual, np.arange(500.0), StatedNoise("student", df=3))
    assert noise.sd == pytest.approx(stats.t.fit(residual, f0=3, floc=0)[2], rel=1e-3)


DECAY = np.exp(-np.linspace(0, 5, 200))


def learnt(residual, simulated=DECAY):
    return fit_noise(residual, np.arange(float(len(residual))), StatedNoise(), 2, simulated - residual)


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_clean_noise_is_rarely_given_outliers_growth_or_model_error(rho):
    fits = [learnt(0.01 * ar1(rho, 200, seed)) for seed in range(200)]
    assert sum(noise.model == "slow" or noise.gain > 0 or noise.outliers.any() for noise in fits) <= 6


@given(power=st.sampled_from([0.5, 1.0]), size=st.floats(0.01, 0.1), seed=st.integers(0, 999))
def test_noise_that_grows_with_the_reading_is_followed_over_two_decades(power, size, seed):
    noise = learnt(size * DECAY**power * ar1(0, 200, seed))
    np.testing.assert_allclose(np.log(noise.sd_at(DECAY) / (size * DECAY**power)), 0, atol=0.7)


@given(rows=st.sets(st.integers(0, 199), min_size=1, max_size=12), code=st.sampled_from([-0.5, 655.35, -9999, 3e38]))
def test_exactly_the_spoilt_samples_are_set_aside_and_the_rest_keep_their_likelihood(rows, code):
    residual, rows = 0.01 * ar1(0, 200, 1), sorted(rows)
    residual[rows] = DECAY[rows] - code
    noise = learnt(residual)
    assert np.flatnonzero(noise.outliers).tolist() == rows
    assert noise.sd == pytest.approx(np.delete(residual, rows).std(), rel=0.05)


@pytest.mark.parametrize("width", [1.0, 1.5, 4.0])
def test_a_missed_peak_is_model_error_and_a_stuck_sensor_is_not(width):
    since, noise = np.maximum(np.arange(200) - 90, 0) / width, 0.01 * ar1(0, 200, 2)
    missed, stuck = learnt(noise - since * np.exp(-since)), learnt(noise - 0.4 * (np.abs(np.arange(200) - 95) < 6))
    assert missed.model == "slow" and not missed.outliers.any()
    assert stuck.model != "slow" and stuck.outliers.sum() == 11


def test_a_step_that_the_simulation_takes_one_sample_late_is_no_outlier():
    simulated, measured = (1.0 * (np.arange(200) >= at) for at in (101, 100))
    assert not learnt(simulated - measured + 0.01 * ar1(0, 200, 3), simulated).outliers.any()


def test_student_noise_has_its_exact_density():
    residuals = 2 * np.random.default_rng(0).standard_t(3, (2, 50))
    noise = fit_noise(residuals[0], np.arange(50.0), StatedNoise("student", 2.0, df=3))
    assert np.diff(noise.log_likelihood(residuals)) == pytest.approx(np.diff(stats.t.logpdf(residuals / 2, 3).sum(1)))


@pytest.mark.parametrize("place", [5, 100, 150, 400])
def test_a_spike_is_an_outlier_even_where_the_fit_is_poor(place):
    time = np.arange(600)
    residual = np.random.default_rng(place).normal(0, 0.02, 600) + 2 * np.exp(-(((time - 120) / 40) ** 2))
    residual[place] = -655.35
    assert np.flatnonzero(outliers_in(residual, np.zeros(600))).tolist() == [place]
