r"""The covariance of the search's emulator, and how it is learnt from the runs.

The emulator models changes from one run, the *centre*, so its covariance follows from a variogram:

.. math:: k(x, y) = \gamma(x, c) + \gamma(y, c) - \gamma(x, y)

Unlike a correlation near 1, that stays accurate for runs very close to the centre. The variogram is linear plus
Matérn 5/2, in a full metric, after a Box-Cox warp of each parameter. The residual vector is cut into segments,
each with its own settings, which a hierarchical prior holds together.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from jaxcal.model.gaussian_process import gradient_in_places, profiled_likelihood, squared_gaps
from jaxcal.numerics.quasi_newton import minimise

# The normal prior of each setting: its mean, the sd common to all segments, and the sd between segments.
_PRIOR = {
    "reach": (0.5, 1.0, 0.3),  # log of the inverse length scale
    "linear": (-0.3, 0.9, 0.25),  # log weight in the variogram, beside the smooth term's 1
    "noise": (-9.0, 4.0, 0.5),  # log variance, roughly as a share of the centre's squared residual
    "remote": (-7.0, 3.0, 0.5),  # log variance that discounts runs with far larger residuals
    "scales": (0.0, 0.7, 0.4),  # for each parameter, in logs
    "powers": (0.0, 0.4, 0.07),  # for each parameter, added to the geometry's
    "mixing": (0.0, 1.15, 0.95),  # for each pair of parameters, times the square root of their number
}
_NOISY = -4.0  # the noise setting of a clearly noisy simulator
_EVIDENCE = 14.0  # how many independent outputs the whole residual vector is worth
_JITTER = 1e-10
_EVALUATIONS = 25  # few are enough, since each proposal starts from the last one's settings
_MOST_MIXED = 50  # with more parameters the metric is diagonal


class RunGeometry(NamedTuple):
    """Where the runs lie, the centre first, and how large their changes are."""

    logs: np.ndarray  # (n + 1, p): log of the distance from the warp's pole, less the centre's
    centre_logs: np.ndarray  # (p,): the same for the centre, less the middle of the box's
    spans: np.ndarray  # (p,): from the pole to the middle of the box
    powers: np.ndarray  # (p,): the prior mean of the Box-Cox powers
    noise: np.ndarray  # (segments,): the unit of the noise variance
    shares: np.ndarray  # (segments,): of the changes, so that a segment which hardly moves has little say
    remote: np.ndarray  # (segments, n): the unit of each run's discount


class Covariance:
    """The covariance at one choice of settings. Arrays have the segment as their first axis."""

    def __init__(self, settings: np.ndarray, geometry: RunGeometry) -> None:
        p = len(geometry.spans)
        mean, common, between = _prior(p)
        values = mean + common * settings[0] + between * settings[1:]
        self.linear, noise, remote = np.exp(values[:, 1:4].T[..., None].clip(-40, 20))
        self.scales = np.exp((values[:, :1] + values[:, 4 : 4 + p]).clip(-12, 12))[..., None]
        self.powers = (geometry.powers + values[:, None, 4 + p : 4 + 2 * p]).clip(-4, 4) + 1e-9
        mixing = values[:, 4 + 2 * p :].reshape(-1, p, p) if p <= _MOST_MIXED else 0.0
        self.metric = self.scales * (np.eye(p) + mixing)
        self.gains = geometry.spans * np.exp(self.powers * geometry.centre_logs)
        self.noise = noise * (1 + self.linear) * geometry.noise[:, None]
        self.remote = remote * (1 + self.linear) * geometry.remote

        self.warped, self.warp_slopes = self.warp(geometry.logs)
        self.places = self.warped @ self.metric
        self.squares = squared_gaps(self.places)
        self.gamma, self.gamma_slopes = self.variogram(self.squares)

    def warp(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Warped offsets from the centre, and their derivatives in ``logs``."""
        grown = self.gains * np.expm1(self.powers * logs)
        return grown / self.powers, grown + self.gains

    def variogram(self, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variogram at squared distances ``(segments, i, j)``, and its derivative in them."""
        linear, distance = self.linear[..., None], np.sqrt(squares)
        fall = -np.expm1(-distance)
        decay = 1 - fall
        return (linear - 2 * decay) * squares + 6 * (fall - distance * decay), linear + (1 + distance) * decay

    def of_changes(self) -> np.ndarray:
        """The covariance between the runs' changes, ``(segments, n, n)``."""
        covariance = self.gamma[:, 1:, :1] + self.gamma[:, :1, 1:] - self.gamma[:, 1:, 1:] + self.noise[..., None]
        diagonal = np.einsum("sii->si", covariance)
        diagonal += _JITTER * diagonal + self.noise + self.remote
        return covariance


def initial_settings(n_segments: int, p: int) -> np.ndarray:
    """The prior's mode. Settings are standard normal scores: one common row, then one row per segment."""
    return np.zeros((n_segments + 1, len(_prior(p)[0])))


def learn(settings: np.ndarray, geometry: RunGeometry, changes: np.ndarray) -> np.ndarray:
    """Move the settings towards the posterior's mode, given the runs' changes ``(segments, n, k)``."""
    segments, n, _ = changes.shape
    p = len(geometry.spans)
    _, common, between = _prior(p)
    # Each setting's curvature is roughly known, and L-BFGS is faster when they are alike.
    information = _EVIDENCE * n * np.repeat([1, 0.1, 0.02, 0.02, 1 / p], [1, 1, 1, 1, len(common) - 4])
    units = (1 + information * np.vstack([segments * common**2, *[between**2] * segments])).ravel() ** -0.5

    def scaled(scores: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = negative_log_posterior(units * scores, geometry, changes)
        return value, units * gradient

    # The likelihood is flat in a noise far below the true one, so a gradient alone would never find it.
    noisy = settings.copy()
    noisy[0, 2] = (_NOISY - _PRIOR["noise"][0]) / _PRIOR["noise"][1]
    start = min(settings.ravel() / units, noisy.ravel() / units, key=lambda scores: scaled(scores)[0])
    found, _ = minimise(scaled, start, maxfun=_EVALUATIONS, maxiter=_EVALUATIONS, ftol=1e-6)
    return (units * found).reshape(settings.shape)


def negative_log_posterior(flat: np.ndarray, geometry: RunGeometry, changes: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log posterior of the settings, with a variance of its own for each segment, and its gradient."""
    segments, p = len(changes), len(geometry.spans)
    kernel, counts = Covariance(flat.reshape(segments + 1, -1), geometry), _EVIDENCE * geometry.shares
    values, by_covariance = profiled_likelihood(kernel.of_changes(), changes)
    by_covariance *= counts[:, None, None]
    by_gamma = np.zeros_like(kernel.gamma)
    by_gamma[:, 1:, 1:] = -by_covariance
    by_gamma[:, 0, 1:] = by_gamma[:, 1:, 0] = by_covariance.sum(axis=1)
    by_places = gradient_in_places(by_gamma * kernel.gamma_slopes, kernel.places)
    by_warped = by_places @ kernel.metric.mT
    by_scales = np.sum(by_warped * kernel.warped, axis=1)
    warp_by_power = (
        kernel.warped * geometry.centre_logs + (kernel.warp_slopes * geometry.logs - kernel.warped) / kernel.powers
    )
    by_diagonal = np.einsum("sii->si", by_covariance)
    by_noise = kernel.noise[:, 0] * (by_gamma[:, 0].sum(axis=1) + by_diagonal.sum(axis=1))
    by_remote = np.sum(by_diagonal * kernel.remote, axis=1)
    linear = kernel.linear[:, 0]
    columns = [
        by_scales.sum(axis=1),
        linear * (np.einsum("sij,sij->s", by_gamma, kernel.squares) + (by_noise + by_remote) / (1 + linear)),
        by_noise,
        by_remote,
        by_scales,
        np.sum(by_warped * warp_by_power, axis=1),
    ]
    if p <= _MOST_MIXED:
        columns.append((kernel.scales * (kernel.warped.mT @ by_places)).reshape(segments, -1))
    by_values = np.column_stack(columns)
    _, common, between = _prior(p)
    gradient = np.vstack([common * by_values.sum(axis=0), between * by_values]).ravel()
    return counts @ values + flat @ flat / 2, gradient + flat


@cache
def _prior(p: int) -> np.ndarray:
    table = np.array(list(_PRIOR.values()))
    table[-1] /= np.sqrt(p)
    return np.repeat(table, [1, 1, 1, 1, p, p, p * p * (p <= _MOST_MIXED)], axis=0).T
