"""Draws of a few parameters, by tempering from the Gaussians at the modes. It needs no gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxcal.strategies.curvature.descent import Optimum, Prior
from jaxcal.strategies.posterior.start import Start
from jaxcal.strategies.posterior.tempering import LogDensity, temper

_N_REPLICAS, _MOST_MODES = 4, 24
_PRIOR_SHARE = 0.1
_CHAINS = (64, 256, 1024)
_MOST_ERROR = 0.07  # the standard error of a mean, in sds, and of the logarithm of an sd


class Sample(NamedTuple):
    draws: np.ndarray  # equally weighted and shuffled
    mixed: bool
    method: str
    log_evidence: float = np.nan
    log_evidence_error: float = np.nan


def log_mass(prior: Prior, mode: Optimum) -> float:
    """Laplace's approximation, up to a constant."""
    return float(np.linalg.slogdet(covariance_at(prior, mode))[1] / 2 - mode.cost)


def covariance_at(prior: Prior, mode: Optimum) -> np.ndarray:
    """Of the Gaussian at a mode, which is spread over the cell of each discrete value."""
    precision = mode.information + prior.precision
    covariance = np.linalg.inv(precision + np.diag(1e-12 * precision.diagonal()))
    covariance[prior.domain.choices], covariance[:, prior.domain.choices] = 0.0, 0.0
    return (covariance + covariance.T) / 2 + np.diag(prior.domain.widths(mode.point) ** 2 / 12)


def tempered(
    rng: np.random.Generator,
    prior: Prior,
    prior_draws: Callable[[int], np.ndarray],
    log_likelihood: LogDensity,
    modes: Sequence[Optimum],
) -> Sample:
    """Independent replicas start from the modes and the prior. They grow until their moments agree."""
    modes = modes[:_MOST_MODES]
    centres, roots = [one.point for one in modes], [np.linalg.cholesky(covariance_at(prior, one)) for one in modes]
    shares = softmax([log_mass(prior, one) for one in modes]) * 0.8 + 0.2 / len(modes)
    start = Start(prior_draws, prior.log_density, centres, roots, [_PRIOR_SHARE, *shares * (1 - _PRIOR_SHARE)])

    def target(x: np.ndarray) -> np.ndarray:
        scores = prior.log_density(x)
        if (inside := np.isfinite(scores)).any():
            scores[inside] += log_likelihood(x[inside])
        return scores

    for n in np.multiply(_CHAINS, 1 + len(centres[0]) // 5).tolist():
        replicas = [temper(rng, start.draws(rng, 16 * n), start.log_density, target, n, 3) for _ in range(_N_REPLICAS)]
        draws = np.array([one.draws for one in replicas])
        scaled = (draws - draws.mean((0, 1))) / draws.std((0, 1))
        errors = np.std([scaled.mean(1), np.mean(scaled**2, axis=1) / 2], axis=1, ddof=1) / np.sqrt(_N_REPLICAS)
        ratios = np.array([one.log_ratio for one in replicas])
        if mixed := all(one.mixed for one in replicas) and errors.max() < _MOST_ERROR and ratios.std() < 0.5:
            break
    evidence = logsumexp(ratios) - np.log(_N_REPLICAS), ratios.std(ddof=1) / np.sqrt(_N_REPLICAS)
    return Sample(rng.permutation(np.vstack(list(draws))), bool(mixed), "smc", *evidence)
