"""Choose a channel's noise model from the residual of a good fit."""

from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.special import betaincc

from jaxcal.model.noise import NoiseLikelihood, Sampling, sampling_of, squares_at

N_NODES = 24
_MAX_RHO = 0.995
_RHO_GRID = 1 - np.geomspace(1, 1e-5, 1000)
_SHORT_RHO, _MANY_STRETCHES = 0.975, 100
_FALSE_ALARMS = 0.002
_MIN_FREEDOM = 4


class StatedNoise(NamedTuple):
    """What is known of a channel's noise, in the units of its residuals. None is learnt."""

    model: str = "auto"  # or "white", "ar1", "student"
    sd: float | None = None
    rho: float | None = None
    df: float = 4.0
    power: float = 1.0  # the channel's weight, at most 1
    resolution: float = 1e-12  # noise is never taken to be smaller than this


class ChannelNoise(NamedTuple):
    """A noise model, settled at one residual."""

    model: str  # "white", "ar1", "student", or "slow" where the residual is mostly model error
    sd: float  # marginal; the scale, for Student's t
    rho: float
    freedom: float  # of the t distribution that a new sample follows
    effective_samples: float
    excess: float  # the residual's size over the size that was stated, and 1 if none was
    unit: float  # an innovation of this size costs the log-likelihood one half
    sampling: Sampling
    likelihood: NoiseLikelihood

    def log_likelihood(self, residual: Any) -> Any:
        """Of residuals ``(..., n)``, up to a constant. Takes NumPy or traced arrays."""
        return self.likelihood.of_sums(self.sampling.sums(residual))

    def whiten(self, residuals: Any) -> Any:
        """Residuals ``(..., n)`` whose half squared norm follows the negative log-likelihood near the fit."""
        return self.sampling.whiten(residuals, self.rho) / self.unit


def fit_noise(residual: np.ndarray, times: np.ndarray, stated: StatedNoise, n_fitted: float = 0.0) -> ChannelNoise:
    """Settle a noise model at the residual ``(n,)`` of a fit that spent ``n_fitted`` parameters on this channel.

    The default takes AR(1) noise of unknown scale and correlation when that describes the residual. When slow
    structure is left over, whitening would make the fit chase derivatives. It then keeps least squares, and
    counts only as many samples as the low-frequency power of the residual allows.
    """
    sampling = sampling_of(times)
    if stated.model == "student":
        return _student(residual, sampling, stated)
    noise = _gaussian(residual, sampling, stated, n_fitted)
    if stated.model != "auto" or residual @ residual <= len(residual) * stated.resolution**2:
        return noise
    short = noise.rho <= _SHORT_RHO or noise.effective_samples >= _MANY_STRETCHES
    if short and not _has_slow_power(sampling.whiten(residual, noise.rho)):
        return noise
    return _slow(residual, sampling, stated, n_fitted)


def _gaussian(residual: np.ndarray, sampling: Sampling, stated: StatedNoise, n_fitted: float) -> ChannelNoise:
    n, n_links = len(residual), sampling.linked.sum()
    sums, floor = sampling.sums(residual), n * stated.resolution**2

    def mixture(rho: np.ndarray, log_mass: Any = 0.0) -> NoiseLikelihood:
        if stated.sd is None:
            return NoiseLikelihood(
                rho, log_mass + (n - n_links) / 2 * np.log1p(-(rho**2)), 0 * rho, n, floor, stated.power
            )
        precision = 1 / (stated.sd**2 * (1 - rho**2))
        return NoiseLikelihood(rho, log_mass - n_links / 2 * np.log1p(-(rho**2)), precision, 0, floor, stated.power)

    if stated.model == "white" or stated.rho is not None:
        rho = stated.rho or 0.0
        likelihood = mixture(np.full(N_NODES, rho))
    else:
        rho = float(_RHO_GRID[np.argmax(mixture(_RHO_GRID).at_nodes(sums))])
        likelihood = mixture(*_nodes_around(rho, n, with_white=stated.model == "auto"))

    effective = max(n * (1 - rho) / (1 + rho), 1.0)
    freedom = max(effective - n_fitted, min(_MIN_FREEDOM, effective))
    seen = np.sqrt((sums[0] + floor) / n * (freedom + n_fitted) / freedom)
    if stated.sd is None:
        unit = np.sqrt((squares_at(rho, sums)[0] + floor) / max(n - n_fitted, 1))
        sd, excess = seen, 1.0
    else:
        sd, excess, unit, freedom = stated.sd, np.sqrt(sums[0] / n) / stated.sd, stated.sd * np.sqrt(1 - rho**2), np.inf
    model = "white" if stated.model == "white" or (stated.model == "auto" and rho < 2 / np.sqrt(n)) else "ar1"
    return ChannelNoise(model, sd, rho, freedom, effective, excess, unit / np.sqrt(stated.power), sampling, likelihood)


def _nodes_around(rho: float, n: int, with_white: bool) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature for a uniform prior on the correlation; ``with_white`` moves half of the mass to exactly zero."""
    reach = 6 * np.sqrt((1 - rho**2) / n) + 10 / n
    edges = np.linspace(max(rho - reach, 0), min(rho + reach, max(_MAX_RHO, (1 + rho) / 2)), N_NODES)
    return np.r_[0, (edges[1:] + edges[:-1]) / 2], np.r_[0 if with_white else -np.inf, np.log(np.diff(edges))]


def _low_band_power(series: np.ndarray, narrowest: float) -> tuple[np.ndarray, np.ndarray]:
    """Doubling counts of the lowest cosine frequencies, and the share of the series' power in each band."""
    power = np.cumsum(dct(series, norm="ortho") ** 2)
    counts = np.ceil(narrowest * 2.0 ** np.arange(40))
    counts = counts[counts <= len(series) / 2].astype(int)
    return counts, power[counts - 1] / power[-1]


def _has_slow_power(innovations: np.ndarray) -> bool:
    counts, shares = _low_band_power(innovations, 2)
    chances = betaincc(counts / 2, (len(innovations) - counts) / 2, shares)
    return bool((chances * len(counts) < _FALSE_ALARMS).any())


def _slow(residual: np.ndarray, sampling: Sampling, stated: StatedNoise, n_fitted: float) -> ChannelNoise:
    # The fit has emptied about n_fitted of the low frequencies, so the others tell the level there.
    counts, shares = _low_band_power(residual, min(2 * (n_fitted + _MIN_FREEDOM), len(residual) / 2))
    freedom = float(np.min((counts - n_fitted) / shares, initial=max(len(residual) - n_fitted, 1)))
    effective = min(freedom + n_fitted, len(residual))
    white = _gaussian(residual, sampling, stated._replace(model="white"), n_fitted)
    squares = residual @ residual
    return white._replace(
        model="slow",
        sd=np.sqrt(squares / len(residual) * effective / freedom),
        freedom=freedom,
        effective_samples=effective,
        unit=np.sqrt(squares / freedom / stated.power),
        likelihood=white.likelihood._replace(count=effective),
    )


def _student(residual: np.ndarray, sampling: Sampling, stated: StatedNoise) -> ChannelNoise:
    """The weighted least squares that has the t likelihood's slope at this residual, and its Fisher information."""
    df, squares = stated.df, residual**2 + stated.resolution**2
    variance = np.median(squares) if stated.sd is None else stated.sd**2
    for _ in range(50 if stated.sd is None else 0):
        variance = np.mean((df + 1) / (df + squares / variance) * squares)
    weighted = sampling._replace(weights=np.sqrt((df + 1) / (df + squares / variance)))
    white = stated._replace(model="white", power=stated.power * (df + 1) / (df + 3))
    return _gaussian(residual, weighted, white, 0.0)._replace(model="student", freedom=df)
