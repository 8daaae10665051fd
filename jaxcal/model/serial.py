"""What is left between a measurement and its simulation: its trend and its memory.

Lags count samples, so read them as times only where the sampling is even.
"""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal, stats

from jaxcal.errors import JaxcalError

MIN_SAMPLES = 8
WHITENESS_LAGS, MAX_UNIT_ROOT_LAGS = 10, 16


class SerialTests(NamedTuple):
    """The memory of one series. A series that is constant or has under 8 samples gets NaN for every test."""

    acf: np.ndarray  #: autocorrelation at lags 0, 1, ...
    pacf: np.ndarray  #: partial autocorrelation at the same lags
    band: float  #: white noise stays within plus or minus this at 95% of the lags
    unit_root_p: float  #: augmented Dickey-Fuller; a small value speaks against a random walk
    whiteness_p: float  #: Ljung-Box; a small value speaks against independent noise
    sd: float  #: standard deviation


class ResidualAnalysis(NamedTuple):
    """A residual as ``trend + remainder``, with the tests before and after the trend is removed."""

    trend: np.ndarray
    remainder: np.ndarray
    raw: SerialTests
    detrended: SerialTests


def analyse_residual(residual: ArrayLike, *, window: int = 31, degree: int = 3, lags: int = 40) -> ResidualAnalysis:
    """Split a residual into a Savitzky-Golay trend and a remainder, and test both for memory.

    The filter makes any series look stationary and gives white noise a memory of its own. So
    ``detrended.unit_root_p`` shows little, and ``detrended.whiteness_p`` tests against filtered white noise.

    Args:
        residual: Measured minus simulated, with its sign, shape ``(n,)``. Blanks are skipped, and stay blank.
        window: Samples in each local polynomial; odd. A shorter series gets one polynomial.
        degree: The degree of the local polynomials.
        lags: The longest lag, cut to under half the series.

    References:
        Carlier (2024), appendix A.
    """
    values = np.asarray(residual, dtype=float)
    if values.ndim != 1:
        raise JaxcalError(f"A residual has one value per time, but its shape is {values.shape}. Pass one channel.")
    if window % 2 == 0 or not 0 <= degree < window - 1:
        raise JaxcalError(
            f"window={window} and degree={degree} do not make a centred smoother. "
            "Choose an odd window that exceeds the degree by 2 or more."
        )
    present = np.isfinite(values)
    kept = values[present]
    if not kept.size:
        raise JaxcalError("The residual has no finite value. Check that the simulation covers the measured times.")
    window = min(window, kept.size - 1 + kept.size % 2)
    degree = max(min(degree, window - 2), 0)
    trend = np.full_like(values, np.nan)
    trend[present] = kept.mean() + signal.savgol_filter(kept - kept.mean(), window, degree)
    remainder = values - trend
    high_pass = signal.unit_impulse(window, "mid") - signal.savgol_coeffs(window, degree)
    rounding = 1e-12 * np.abs(kept).max()
    raw, detrended = _test(kept, lags, rounding), _test(remainder[present], lags, rounding, high_pass)
    return ResidualAnalysis(trend, remainder, raw, detrended)


def _test(values: np.ndarray, lags: int, rounding: float, null_filter: np.ndarray | None = None) -> SerialTests:
    from statsmodels.tsa import stattools

    n, sd = values.size, float(values.std())
    lags = max(min(lags, n // 2 - 1), 1)
    band = float(stats.norm.ppf(0.975) / np.sqrt(n))
    if n < MIN_SAMPLES or sd <= rounding:
        return SerialTests(np.full(lags + 1, np.nan), np.full(lags + 1, np.nan), band, np.nan, np.nan, sd)
    values = (values - values.mean()) / sd
    tested = min(WHITENESS_LAGS, n // 5)
    with warnings.catch_warnings(action="ignore"):  # a noiseless residual makes the regression singular
        acf = stattools.acf(values, nlags=max(lags, tested))
        pacf = stattools.levinson_durbin(acf, nlags=lags, isacov=True)[2]
        # Said and Dickey's lag order takes one regression, where a search by AIC takes dozens.
        order = min(int((n - 1) ** (1 / 3)), MAX_UNIT_ROOT_LAGS)
        unit_root_p = stattools.adfuller(values, maxlag=order, autolag=None)[1]
    whiteness_p = _portmanteau(acf[1 : tested + 1], n, np.ones(1) if null_filter is None else null_filter)
    return SerialTests(acf[: lags + 1], pacf, band, float(unit_root_p), whiteness_p, sd)


def _portmanteau(acf: np.ndarray, n: int, null_filter: np.ndarray) -> float:
    """The p-value of ``acf`` under filtered white noise, by Bartlett's covariance. With no filter it is Ljung-Box."""
    lag = np.arange(1, acf.size + 1)
    reach = np.arange(1, null_filter.size + acf.size)[:, None]
    null = np.correlate(null_filter, null_filter, "full")[null_filter.size - 1 :]
    null = np.pad(null / null[0], (0, 2 * acf.size))
    terms = null[reach + lag] + null[np.abs(reach - lag)] - 2 * null[lag] * null[reach]
    excess = (acf - null[lag]) * np.sqrt(n * (n + 2) / (n - lag))
    return float(stats.chi2.sf(excess @ np.linalg.solve(terms.T @ terms, excess), acf.size))
