"""An emulated synthetic likelihood: the mean and covariance of summaries, as smooth functions of the parameters."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from jaxcal.errors import JaxcalError
from jaxcal.model.regression import Polynomials, polynomials, regress

_FREEDOMS = np.array([3.0, 5.0, 8.0, 14.0, 30.0, 1000.0])
_MEAN_TERMS, _SCALE_TERMS = 84, 36
_LEAST_VARIANCE = 1e-8  # of a summary's variance over all runs


class Moments(NamedTuple):
    r"""The density of ``d`` summaries given ``p`` parameters. It is a pytree, and takes NumPy or traced arrays.

    .. math:: (s - \mu(\theta))\,U = \sigma(\theta) \odot \varepsilon

    The mean :math:`\mu` and :math:`\log \sigma` are polynomials. :math:`U` is triangular with a unit diagonal, so it
    takes from each summary what the earlier ones predict. The innovations :math:`\varepsilon` are independent and
    follow Student's t, which is Gaussian unless the runs show heavier tails.
    """

    basis: Polynomials
    means: Any  # (k, d)
    decorrelation: Any  # (d, d)
    log_scales: Any  # (k, d)
    log_scale_limits: Any  # (2, d): the range over the runs
    freedoms: Any  # (d,)
    constant: Any

    def mean(self, point: Any) -> Any:
        """The expected summaries ``(..., d)`` at points ``(..., p)``."""
        return self.basis(point) @ self.means

    def innovations(self, point: Any, summaries: Any) -> tuple[Any, Any]:
        """The standardised innovations and the logarithms of their scales, each ``(..., d)``."""
        xp, terms = point.__array_namespace__(), self.basis(point)
        log_scales = xp.clip(terms @ self.log_scales, *self.log_scale_limits)
        errors = summaries @ self.decorrelation - terms @ self.means @ self.decorrelation
        return errors * xp.exp(-log_scales), log_scales

    def log_prob(self, point: Any, summaries: Any) -> Any:
        """The log-density of summaries ``(..., d)`` at points ``(..., p)``. The leading axes broadcast."""
        innovations, log_scales = self.innovations(point, summaries)
        tails = point.__array_namespace__().log1p(innovations**2 / self.freedoms)
        return self.constant - log_scales.sum(-1) - tails @ ((self.freedoms + 1) / 2)


def fit_moments(points: Any, summaries: Any) -> Moments:
    """Emulate a random simulator's summaries from one run at each point. Replicates are just further rows.

    Each degree of each polynomial, and the correlations, are shrunk as far as the evidence says. The scales are fitted
    to leave-one-out errors, so they include the error of the mean. The fit itself runs in NumPy.

    Args:
        points: Shape ``(n, p)``.
        summaries: Shape ``(n, d)``.

    References:
        Meeds and Welling (2014), GPS-ABC. Pourahmadi (1999), Joint mean-covariance models.
    """
    points, summaries = checked_runs(points, summaries)
    (n, p), d = points.shape, summaries.shape[1]
    basis = polynomials(points, max(min(n // 4, _MEAN_TERMS), min(n, 300, (p + 1) * (p + 2) // 2)))
    terms, degrees, k = basis(points), basis.degrees, len(basis.factors)
    n_scale_terms = max(
        size for size in np.bincount(degrees).cumsum() if size <= max(min(n // 12, _SCALE_TERMS), p + 1)
    )
    centre, spread = summaries.mean(0), summaries.std(0)
    means, log_scales, decorrelation = np.zeros((k, d)), np.zeros((k, d)), np.eye(d)
    residuals, sizes, freedoms = np.zeros((n, d)), np.ones(d), np.zeros(d)
    for j, target in enumerate(((summaries - centre) / spread).T):
        design = np.hstack([terms, residuals[:, :j] / sizes[:j]])
        # In a series, the value just before often matters when no other does.
        groups = np.concatenate([degrees, degrees[-1] + 1 + (np.arange(j) < j - 1)])
        fitted, log_scales[:n_scale_terms, j], freedoms[j] = _fit_one(design, target, groups, n_scale_terms)
        means[:, j], decorrelation[:j, j] = fitted[:k], -fitted[k:] / sizes[:j]
        residuals[:, j] = target - terms @ means[:, j]
        sizes[j] = np.sqrt(np.mean(residuals[:, j] ** 2) + _LEAST_VARIANCE)
    means *= spread
    means[0] += centre / terms[0, 0]
    log_scales[0] += np.log(spread) / terms[0, 0]
    seen = terms @ log_scales
    limits, decorrelation = np.array([seen.min(0), seen.max(0)]), decorrelation * spread / spread[:, None]
    return Moments(basis, means, decorrelation, log_scales, limits, freedoms, _log_peak(freedoms).sum())


def checked_runs(points: Any, summaries: Any) -> tuple[np.ndarray, np.ndarray]:
    """The runs as float64 arrays, if a density can be learnt from them."""
    points, summaries = np.asarray(points, float), np.asarray(summaries, float)
    if points.ndim != 2 or summaries.ndim < 2 or len(points) != len(summaries):
        raise JaxcalError(
            f"Give one row per run in both arrays. Their shapes are {points.shape} and {summaries.shape}."
        )
    if len(points) < points.shape[1] + 4:
        raise JaxcalError(f"{len(points)} runs are too few for {points.shape[1]} parameters. Make more.")
    if not (np.isfinite(points).all() and np.isfinite(summaries).all()):
        raise JaxcalError("Some runs hold NaN or infinity. Leave them out.")
    if not np.ptp(summaries, axis=0).all():
        raise JaxcalError("A summary is the same in every run, so it has no density. Leave it out.")
    return points, summaries


def _fit_one(
    design: np.ndarray, target: np.ndarray, groups: np.ndarray, n_scale_terms: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Alternate between one summary's mean, its scale (by Fisher scoring) and the weight of its tails."""
    terms, degrees = design[:, :n_scale_terms], groups[:n_scale_terms]
    mean = regress(design, target, groups)
    squares = mean.errors**2 + _LEAST_VARIANCE
    variance = regress(terms, np.log(squares + 0.02 * np.median(squares)) + 1.0, degrees)
    for n_left in (2, 1, 0):
        for _ in range(2):
            log_variances = np.maximum(terms @ variance.coefficients, np.log(_LEAST_VARIANCE))
            ratios = squares * np.exp(-log_variances)
            freedom, trust = _tails(ratios)
            working = log_variances + (trust * ratios - 1).clip(max=12) * (freedom + 3) / freedom
            variance = regress(terms, working, degrees)
        if n_left:
            precisions = trust * np.exp(-np.maximum(terms @ variance.coefficients, np.log(_LEAST_VARIANCE)))
            mean = regress(design, target, groups, precisions)
            squares = mean.errors**2 + _LEAST_VARIANCE
    return mean.coefficients, variance.coefficients / 2, freedom


def _tails(ratios: np.ndarray) -> tuple[float, np.ndarray]:
    """The likeliest degrees of freedom for these squared errors, at any scale, and each row's weight under them."""
    freedoms, scales = _FREEDOMS[:, None], np.ones((len(_FREEDOMS), 1))
    for _ in range(4):
        scales = np.mean((freedoms + 1) * ratios / (freedoms + ratios / scales), axis=1, keepdims=True)
    costs = np.mean((freedoms + 1) * np.log1p(ratios / scales / freedoms) + np.log(scales), axis=1) / 2
    scores = _log_peak(_FREEDOMS) - costs
    scores[-1] += 1.5 / len(ratios)  # heavy tails must earn their parameter
    freedom = float(_FREEDOMS[np.argmax(scores)])
    return freedom, (freedom + 1) / (freedom + ratios)


def _log_peak(freedoms: np.ndarray) -> np.ndarray:
    """The log-density of Student's t at 0."""
    return -betaln(freedoms / 2, 0.5) - np.log(freedoms) / 2
