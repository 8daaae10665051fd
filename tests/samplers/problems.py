"""Small problems with known answers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpyro import distributions
from scipy import stats


def normal(p, scale=1.0):
    return distributions.Normal(jnp.zeros(p), scale * jnp.ones(p)).to_event(1)


def box(lower, upper):
    return distributions.Uniform(jnp.array(lower, float), jnp.array(upper, float)).to_event(1)


def moments(result):
    draws, weights = np.asarray(result.draws, float), np.asarray(result.weights, float)
    mean = np.average(draws, 0, weights)
    return mean, np.sqrt(np.average((draws - mean) ** 2, 0, weights))


def _regression(design, y, sd, theta):
    return jax.scipy.stats.norm.logpdf(y, design @ theta, sd).sum()


class Linear(NamedTuple):
    """Regression under a standard normal prior."""

    log_likelihood: Partial
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float

    @property
    def sd(self):
        return np.sqrt(np.diag(self.covariance))


def linear(seed=0, p=3, sd=0.2, temperature=1.0):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(2 * p, p)) + 0.5
    y = design @ rng.normal(size=p) + sd * rng.normal(size=2 * p)
    covariance = np.linalg.inv(np.eye(p) + temperature * design.T @ design / sd**2)
    evidence = stats.multivariate_normal.logpdf(y, cov=design @ design.T + sd**2 * np.eye(2 * p))
    function = Partial(_regression, jnp.asarray(design), jnp.asarray(y), sd)
    return Linear(function, temperature * covariance @ design.T @ y / sd**2, covariance, evidence)


def assert_matches(result, mean, sd, tolerance=0.1):
    found_mean, found_sd = moments(result)
    np.testing.assert_allclose((found_mean - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(found_sd / sd, 1, atol=tolerance)
