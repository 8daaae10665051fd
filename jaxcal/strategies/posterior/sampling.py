"""Draws from an emulated posterior, in its warped coordinates."""

from functools import partial
from typing import NamedTuple

import numpy as np

from jaxcal.strategies.posterior.density import EmulatedPosterior, Linearised
from jaxcal.strategies.posterior.reflective_hmc import reflective_hmc
from jaxcal.strategies.posterior.start import Start
from jaxcal.strategies.posterior.tempering import LogDensity, temper

MOST_TEMPERED = 32  # parameters; with more, the emulator is sampled through its slopes
_CHAINS, _FEWEST_EFFECTIVE = 128, 100
_SHARES = (0.15, 0.45, 0.4)  # of the first draws: the prior, the linearised posterior, and the near runs


class Sample(NamedTuple):
    draws: np.ndarray  # equally weighted and shuffled
    peak: np.ndarray  # a point of high posterior density
    log_evidence: float
    mixed: bool
    log_likelihood: LogDensity  # that was sampled


def sample(
    rng: np.random.Generator, posterior: EmulatedPosterior, inflation: float = 1.0, final: bool = False
) -> Sample:
    """A ``final`` sample is larger, and follows noise that is not Gaussian exactly."""
    p = len(posterior.lower)
    if p > MOST_TEMPERED:
        return _through_slopes(rng, posterior, inflation, final)
    start, n_chains = _start(rng, posterior), _CHAINS * (1 + p // 12) * (1 + 2 * final)
    target = posterior.density(inflation)
    found = temper(rng, start.draws(rng, 16 * n_chains), start.log_density, target, n_chains, 1 + 3 * final)
    if final and posterior.errors.sites:
        exact = temper(rng, found.draws, target, posterior.density(inflation, exact=True), n_chains, 2)
        found = exact._replace(log_ratio=found.log_ratio + exact.log_ratio, mixed=found.mixed and exact.mixed)
    found = found._replace(draws=posterior.placed(found.draws))
    some = found.draws[:1500]
    scores = posterior.log_likelihood(some)
    peak = some[np.argmax(scores + posterior.prior.log_density(posterior.domain.wrap(posterior.unwarped(some))))]
    return Sample(found.draws, peak, found.log_ratio, found.mixed, posterior.log_likelihood)


def widened(rng: np.random.Generator, posterior: EmulatedPosterior, draws: np.ndarray, inflation: float) -> np.ndarray:
    """The draws, moved on towards the posterior under noise of this many times the variance."""
    return posterior.placed(temper(rng, draws, posterior.density(), posterior.density(inflation), _CHAINS).draws)


def _start(rng: np.random.Generator, posterior: EmulatedPosterior) -> Start:
    best = posterior.runs[posterior.best]
    mean, root = posterior.laplace(posterior.linearised(best, best[None]))
    centre, covariance = posterior.near_moments
    values, vectors = np.linalg.eigh(covariance)
    spread = vectors * np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-24))
    centres = [mean.clip(posterior.lower, posterior.upper), centre]
    roots = [1.1 * posterior.over_cells(root), 1.2 * posterior.over_cells(spread)]
    return Start(partial(posterior.prior_draws, rng), posterior.log_prior, centres, roots, _SHARES)


def _through_slopes(rng: np.random.Generator, posterior: EmulatedPosterior, inflation: float, final: bool) -> Sample:
    """Linearise over the near runs, sample, and do both again over those draws."""
    draws = posterior.runs[np.argsort(-posterior.near)[:64]]
    linear = posterior.linearised(draws.mean(0), posterior.prior_draws(rng, 32), inflation)
    draws = _bounced(rng, posterior, linear, np.resize(draws, (32, draws.shape[1])), 10)[-1]
    linear = posterior.linearised(draws.mean(0), draws, inflation)
    draws = _bounced(rng, posterior, linear, np.tile(draws, (2, 1)), 40 if final else 16)
    # Chains that have mixed have means that differ by less than their draws do.
    mixed = np.all(draws.shape[1] * draws[8:].var((0, 1)) >= _FEWEST_EFFECTIVE * draws[8:].mean(0).var(0))
    draws = rng.permutation(np.vstack(list(draws[8:])))
    level = np.median(posterior.log_likelihood(draws[:64]) - linear.log_likelihood(draws[:64]))
    return Sample(draws, draws.mean(0), np.nan, bool(mixed), lambda y: level + linear.log_likelihood(y))


def _bounced(
    rng: np.random.Generator, posterior: EmulatedPosterior, linear: Linearised, starts: np.ndarray, n: int
) -> np.ndarray:
    box, root = (posterior.lower, posterior.upper), posterior.laplace(linear)[1]
    centre, variance = posterior.prior_moments
    bell = (np.ptp(posterior.limits, axis=0) > 1.01) / variance  # a box pushes only at its walls

    def log_density(y: np.ndarray) -> np.ndarray:
        return posterior.log_prior(y) + linear.log_likelihood(y)

    def gradient(y: np.ndarray) -> np.ndarray:
        warp = posterior.warp
        return (warp.curl - warp.bend) / (1 + warp.bend * y) - bell * (y - centre) - linear.misfits(y) @ linear.slopes.T

    # Far from the bulk a trajectory would be too fast, so the chains first take Gauss-Newton steps within the box.
    allowed = starts
    noise = rng.standard_normal((len(starts), len(linear.misfit)))
    for _ in range(30):
        starts = (starts - (linear.misfits(starts) - noise) @ linear.slopes.T @ root @ root.T).clip(*box)
    margin = 1e-9 * (box[1] - box[0])
    starts = starts.clip(box[0] + margin, box[1] - margin)
    starts = np.where(np.isfinite(posterior.log_prior(starts))[:, None], starts, allowed)
    return reflective_hmc(rng, starts, log_density, gradient, root, box, n)
