"""Choose a channel's noise model from the residual of a good fit."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from jaxcal.model.noise import NoiseLikelihood, Sampling, sampling_of, squares_at
from jaxcal.model.noise_checks import Growth, growth_of, has_events, has_pattern, low_band_power, outliers_in
from jaxcal.model.noise_density import OwnDensity, StudentDensity

N_NODES = 24
_MAX_RHO = 0.995
_RHO_GRID = 1 - np.geomspace(1, 1e-5, 1000)
_SHORT_RHO, _MANY_STRETCHES = 0.975, 100
_MIN_FREEDOM = 4


class StatedNoise(NamedTuple):
    """What is known of a channel's noise, in the units of its residuals. A field that is None is learnt."""

    model: str = "auto"  # or "white", "ar1", "student", "own"
    sd: float | None = None
    rho: float | None = None
    df: float = 4.0
    power: float = 1.0  # the channel's weight, at most 1
    resolution: float = 1e-12  # noise is never taken to be smaller than this
    own: OwnDensity | None = None


class ChannelNoise(NamedTuple):
    """A noise model, fitted to one residual."""

    model: str  # "white", "ar1", "student", "own", or "slow" where the residual is mostly model error
    sd: float  # marginal, as a root mean square over the record; the scale, for Student's t
    rho: float
    freedom: float  # of the t distribution that a new sample follows
    effective_samples: float
    excess: float  # the residual's size over the size that was stated, and 1 if none was
    unit: float  # an innovation of this size costs the log-likelihood one half
    sampling: Sampling
    likelihood: NoiseLikelihood  # exact for Gaussian noise, and otherwise the nearest weighted least squares
    density: Any = None  # the exact log-likelihood of noise that is not Gaussian
    power: float = 1.0  # of that density
    floor: float = 0.0  # the noise's sd is hypot(floor, gain * |reading| ** exponent)
    gain: float = 0.0
    exponent: float = 1.0
    constant: float = 0.0  # what the log-likelihood lacks of the residual's log-density
    n_scored: int = 0  # the samples that this density is of, if it is on the residual's scale

    @property
    def outliers(self) -> np.ndarray:
        """A mask of the samples that are set aside."""
        return self.sampling.weights == 0

    def sd_at(self, readings: np.ndarray) -> np.ndarray:
        return np.hypot(self.floor, self.gain * np.abs(readings) ** self.exponent)

    def log_likelihood(self, residual: Any) -> Any:
        """The log-likelihood of residuals ``(..., n)``, up to a constant. Takes NumPy or traced arrays."""
        if self.density is not None:
            return self.power * self.density(residual)
        return self.likelihood.of_sums(self.sampling.sums(residual))

    def whiten(self, residuals: Any) -> Any:
        """Residuals ``(..., n)`` whose half squared norm follows the negative log-likelihood near the fit."""
        return self.sampling.whiten(residuals, self.rho) / self.unit


def fit_noise(
    residual: np.ndarray,
    times: np.ndarray,
    stated: StatedNoise,
    n_fitted: float = 0.0,
    measured: np.ndarray | None = None,
) -> ChannelNoise:
    """Fit a noise model to the residual ``(n,)`` of a fit that spent ``n_fitted`` parameters on this channel.

    With nothing stated, the noise may grow with the reading, outliers are set aside, and the rest is AR(1) noise of
    unknown scale and correlation. If the residual does not look like that, it holds model error, and whitening would
    make the fit chase derivatives. The fit then stays least squares, and counts only as many samples as the
    residual's low-frequency power allows.

    ``measured`` is on the scale of the residual. Without it the noise cannot grow.
    """
    # Samples that agree exactly, such as the zeros before an onset, say nothing about the noise of the others.
    telling, plain = np.abs(residual) > stated.resolution, sampling_of(times, np.ones(len(times)))
    if stated.model in ("student", "own"):
        return _not_gaussian(residual, plain, stated)
    if stated.model != "auto" or not telling.any():
        return _gaussian(residual, plain, stated, n_fitted)

    simulated = np.zeros(len(residual)) if measured is None else measured + residual
    growth = growth_of(residual[telling], simulated[telling])
    scales, outliers = growth.at(simulated), np.zeros(len(residual), bool)
    outliers[telling] = outliers_in((residual / scales)[telling], (simulated / scales)[telling])
    if outliers.sum() == telling.sum():
        telling = np.ones(len(residual), bool)
    size, kept = np.sqrt(np.mean(scales**2)), telling & ~outliers
    sampling = sampling_of(times, ~outliers * size / scales)
    noise = _gaussian(residual, sampling, stated, n_fitted, kept)
    short = noise.rho <= _SHORT_RHO or noise.effective_samples >= _MANY_STRETCHES
    few = noise.effective_samples < min(_MIN_FREEDOM, kept.sum() / 4)
    standard = (residual * sampling.weights)[kept]
    if standard @ standard > kept.sum() * stated.resolution**2 and (
        few or not short or has_events(standard) or has_pattern(noise.whiten(residual)[kept])
    ):
        slow = _slow(standard, _gaussian(residual, sampling, stated._replace(model="white"), n_fitted, kept), n_fitted)
        # Its likelihood is no density of the data, so at this fit it takes the value of the nearest one that is.
        noise = slow._replace(constant=noise.constant + noise.log_likelihood(residual) - slow.log_likelihood(residual))
    return _growing(noise, growth, size)


def _growing(noise: ChannelNoise, growth: Growth, size: float) -> ChannelNoise:
    floor = noise.sd / size
    return noise._replace(floor=floor, gain=floor / growth.knee**growth.power, exponent=growth.power)


def _gaussian(
    residual: np.ndarray, sampling: Sampling, stated: StatedNoise, n_fitted: float, kept: np.ndarray | None = None
) -> ChannelNoise:
    kept = np.full(len(residual), True) if kept is None else kept
    n, n_links = int(kept.sum()), sampling.linked @ (kept[1:] & kept[:-1])
    sums, floor = sampling.sums(residual), n * stated.resolution**2

    def mixture(rho: np.ndarray, log_mass: Any = 0.0) -> NoiseLikelihood:
        if stated.sd is None:
            return NoiseLikelihood(
                rho, log_mass + (n - n_links) / 2 * np.log1p(-(rho**2)), 0 * rho, n, floor, stated.power
            )
        precision = 1 / (stated.sd**2 * (1 - rho**2))
        return NoiseLikelihood(rho, log_mass - n_links / 2 * np.log1p(-(rho**2)), precision, 0, floor, stated.power)

    if stated.model == "white" or stated.rho is not None or not n_links:
        rho = stated.rho or 0.0
        likelihood = mixture(np.array([rho]))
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
    unit /= np.sqrt(stated.power)
    constant = gammaln(n / 2) - np.log(2) if stated.sd is None else -n / 2 * np.log(2 * stated.sd**2)
    constant += np.log(sampling.weights[kept].clip(1e-300)).sum() - n / 2 * np.log(np.pi)
    constant -= np.log(2) * (stated.model == "auto" and len(likelihood.rho) > 1)  # each half of the prior has mass 1
    noise = ChannelNoise(model, sd, rho, freedom, effective, excess, unit, sampling, likelihood, None, stated.power, sd)
    return noise._replace(constant=stated.power * constant, n_scored=n)


def _nodes_around(rho: float, n: int, with_white: bool) -> tuple[np.ndarray, np.ndarray]:
    """Quadrature for a uniform prior on the correlation; ``with_white`` moves half of the mass to exactly zero."""
    reach = 6 * np.sqrt((1 - rho**2) / n) + 10 / n
    edges = np.linspace(max(rho - reach, 0), min(rho + reach, max(_MAX_RHO, (1 + rho) / 2)), N_NODES)
    return np.r_[0, (edges[1:] + edges[:-1]) / 2], np.r_[0 if with_white else -np.inf, np.log(np.diff(edges))]


def _slow(residual: np.ndarray, white: ChannelNoise, n_fitted: float) -> ChannelNoise:
    # The fit has emptied about n_fitted of the low frequencies, so the others tell the level there.
    counts, shares = low_band_power(residual, min(2 * (n_fitted + _MIN_FREEDOM), len(residual) / 2))
    freedom = max(float(np.min((counts - n_fitted) / shares, initial=len(residual) - n_fitted)), 1.0)
    effective, squares = min(freedom + n_fitted, len(residual)), residual @ residual
    return white._replace(
        model="slow",
        sd=np.sqrt(squares / len(residual) * effective / freedom),
        freedom=freedom,
        effective_samples=effective,
        unit=np.sqrt(squares / freedom / white.power),
        likelihood=white.likelihood._replace(count=effective),
    )


def _not_gaussian(residual: np.ndarray, sampling: Sampling, stated: StatedNoise) -> ChannelNoise:
    """The exact density, with the weighted least squares that has its slope here and its Fisher information."""
    density = stated.own or StudentDensity.fitted(residual, stated.df, stated.sd, stated.resolution)
    weights, information = density.slopes(residual)
    if isinstance(density, StudentDensity):
        sd, freedom, n = density.scale, stated.df, len(residual)
        constant = n * (gammaln((freedom + 1) / 2) - gammaln(freedom / 2) - np.log(freedom * np.pi) / 2)
        constant += np.log(np.diff(np.log(density.scales[:2]))).sum()  # the step of the quadrature, if there is one
    else:
        sd, freedom, n, constant = float(np.sqrt(np.mean(density.errors(residual) ** 2))), np.inf, 0, 0.0
    white = stated._replace(model="white", sd=sd, power=stated.power * information)
    noise = _gaussian(residual, sampling._replace(weights=sd * np.sqrt(weights)), white, 0.0)
    noise = noise._replace(constant=stated.power * constant, n_scored=n)
    return noise._replace(model=stated.model, freedom=freedom, density=density, power=stated.power)
