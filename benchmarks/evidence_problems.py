"""Posteriors on which moves without gradients mix slowly, each with its exact log evidence."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.distributions import Distribution, Exponential, Normal, Uniform
from scipy import integrate, stats


class Task(NamedTuple):
    log_likelihood: Partial
    prior: Distribution
    log_evidence: float


def _bent(sd: Array, centre: Array, bend: Array, theta: Array) -> Array:
    return -jnp.sum(((theta - centre - bend * (jnp.roll(theta, 1) ** 2 - 1)) / sd) ** 2) / 2


def curved_ridges(p: int, n_ridges: int, width: float, bend: float, other_sd: float) -> Task:
    """Under a standard normal prior, each ridge ties one parameter to the square of another."""
    sd, bends = np.full(p, other_sd), np.zeros(p)
    sd[: 2 * n_ridges], bends[1 : 2 * n_ridges : 2] = [np.inf, width] * n_ridges, bend
    along = integrate.quad(
        lambda x: stats.norm.pdf(x) * stats.norm.pdf(bend * (x * x - 1), 0, np.hypot(1, width)), -8, 8
    )
    exact = n_ridges * np.log(along[0] * width * np.sqrt(2 * np.pi)) - (p / 2 - n_ridges) * np.log(1 + other_sd**-2)
    return Task(Partial(_bent, sd, np.zeros(p), bends), Normal(jnp.zeros(p), jnp.ones(p)), exact)


def ridge_sds(width: float, bend: float) -> np.ndarray:
    """The exact posterior standard deviations of the two parameters of one of the ``curved_ridges``."""
    x, shrinkage = np.linspace(-8, 8, 4001), 1 / (1 + width**2)
    centre = bend * (x * x - 1)
    weights = stats.norm.pdf(x) * stats.norm.pdf(centre, 0, np.hypot(1, width))
    variances = np.diag(np.cov([x, shrinkage * centre], aweights=weights, ddof=0))
    return np.sqrt(variances + np.array([0, shrinkage * width**2]))


def corner(p: int, n_pressed: int, sd: float) -> Task:
    """A Gaussian in the unit cube, centred on a lower or an upper bound in its first coordinates."""
    centre = np.where(np.arange(p) < n_pressed, np.arange(p) % 2, 0.5)
    exact = p * np.log(sd * np.sqrt(2 * np.pi)) - n_pressed * np.log(2)
    return Task(Partial(_bent, np.full(p, sd), centre, np.zeros(p)), Uniform(jnp.zeros(p), jnp.ones(p)), exact)


def near_zero(p: int, sd: float) -> Task:
    """Positive parameters, all pressed against zero."""
    exact = p * (np.log(sd * np.sqrt(2 * np.pi)) + sd**2 / 2 + stats.norm.logsf(sd))
    return Task(Partial(_bent, np.full(p, sd), np.zeros(p), np.zeros(p)), Exponential(jnp.ones(p)), exact)
