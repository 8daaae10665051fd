import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa import stattools

from jaxcal.analysis import analyse_residual, synthetic_noise
from jaxcal.errors import JaxcalError


def ar1(rho, n, seed=0):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(seed).standard_normal(n))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_trend_and_tests_equal_scipy_and_statsmodels():
    residual = 3 + ar1(0.1, 400)
    found = analyse_residual(residual)
    np.testing.assert_allclose(found.trend, signal.savgol_filter(residual, 31, 3))
    np.testing.assert_allclose(found.raw.acf, stattools.acf(residual, nlags=40))
    np.testing.assert_allclose(found.raw.pacf, stattools.pacf(residual, nlags=40, method="ywm"), atol=1e-10)
    assert found.raw.whiteness_p == pytest.approx(acorr_ljungbox(residual, [10])["lb_pvalue"].item())
    assert found.raw.unit_root_p == pytest.approx(stattools.adfuller(residual, 7, autolag=None)[1], rel=1e-6, abs=0)


def test_a_cubic_is_all_trend_and_its_rounding_is_not_tested():
    cubic = np.polyval([1, -2, 0.5, 4], np.linspace(0, 3, 200))
    found = analyse_residual(cubic)
    np.testing.assert_allclose(found.trend, cubic)
    assert np.isnan(found.detrended.whiteness_p)


def test_ar1_has_a_geometric_acf_and_one_partial_autocorrelation():
    raw = analyse_residual(ar1(0.8, 20_000), lags=10).raw
    np.testing.assert_allclose(raw.acf, 0.8 ** np.arange(11), atol=0.04)
    np.testing.assert_allclose(raw.pacf[1:], [0.8] + [0] * 9, atol=0.025)
    assert raw.whiteness_p < 1e-10


def test_detrending_hides_a_unit_root():
    walks = [analyse_residual(ar1(1.0, 600, seed)) for seed in range(40)]
    assert np.mean([walk.raw.unit_root_p < 0.05 for walk in walks]) <= 0.15
    assert all(walk.detrended.unit_root_p < 0.05 and walk.detrended.whiteness_p < 0.05 for walk in walks)


def test_white_noise_on_a_trend_is_white_once_detrended():
    trend = np.sin(np.linspace(0, 6, 1500))
    found = [analyse_residual(trend + ar1(0.0, 1500, seed)) for seed in range(60)]
    assert all(one.raw.whiteness_p < 1e-6 for one in found)
    assert np.mean([one.detrended.whiteness_p < 0.05 for one in found]) <= 0.15


@given(st.integers(1, 60), st.sampled_from([0.0, 1e-12, 1.0, 1e9]))
def test_any_length_and_scale_splits_exactly_and_blanks_stay_blank(n, scale):
    residual = np.append(scale * ar1(0.5, n), np.nan)
    found = analyse_residual(residual)
    np.testing.assert_allclose(found.trend + found.remainder, residual, atol=1e-12 * scale)
    assert np.isnan(found.raw.whiteness_p) == (n < 8 or scale == 0)


@pytest.mark.parametrize("white", [False, True])
def test_synthetic_noise_has_the_trend_the_variance_and_the_memory(white):
    found = analyse_residual(ar1(0.9, 500))
    noise = np.asarray(synthetic_noise(jax.random.key(0), found, 200, white=white)) - found.trend
    assert noise.std() == pytest.approx(found.detrended.sd, rel=0.02)
    lag_one = np.mean(noise[:, 1:] * noise[:, :-1]) / noise.var()
    assert lag_one == pytest.approx(0 if white else found.detrended.acf[1], abs=0.02)


def test_an_even_window_is_refused():
    with pytest.raises(JaxcalError, match="odd window"):
        analyse_residual(ar1(0, 100), window=30)
