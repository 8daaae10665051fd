"""Where the sampler starts: near the good runs.

Tempering from the prior can miss a narrow posterior, since a local emulator says little about the way there.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from jaxcal.model.prior import TabulatedPrior

_FREEDOM = 3
_PRIOR_SHARE = 0.2
_WIDENING = 1.2


class Springboard(NamedTuple):
    """A mixture of a heavy-tailed ellipsoid and the prior. Weighting by :meth:`log_ratio` gives the prior back."""

    prior: TabulatedPrior
    centre: Any  # (p,)
    root: Any  # (p, p)
    inverse_root: Any
    log_peak: Any

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        near_key, prior_key = jax.random.split(key)
        p, (n,) = len(self.centre), sample_shape
        normal = jax.random.normal(near_key, (n, p + _FREEDOM))
        near = self.centre + normal[:, :p] @ self.root.T / jnp.sqrt(jnp.mean(normal[:, p:] ** 2, 1, keepdims=True))
        from_prior = jnp.arange(n) % round(1 / _PRIOR_SHARE) == 0
        return jnp.where(from_prior[:, None], self.prior.sample(prior_key, sample_shape), near)

    def log_prob(self, x: Array) -> Array:
        squared = jnp.sum((self.inverse_root @ (x - self.centre)) ** 2)
        near = self.log_peak - (_FREEDOM + len(x)) / 2 * jnp.log1p(squared / _FREEDOM)
        return jnp.logaddexp(np.log1p(-_PRIOR_SHARE) + near, np.log(_PRIOR_SHARE) + self.prior.log_prob(x))

    def log_ratio(self, x: Array) -> Array:
        return self.prior.log_prob(x) - self.log_prob(x)


def springboard(prior: TabulatedPrior, points: np.ndarray, weights: np.ndarray) -> Springboard:
    """Around ``points`` ``(n, p)``, whose ``weights`` sum to one."""
    centre, p = weights @ points, points.shape[1]
    covariance = (points - centre).T * weights @ (points - centre)
    values, vectors = np.linalg.eigh(covariance)
    sds = _WIDENING * np.sqrt(np.maximum(values, 1e-12 * values[-1] + 1e-24))
    log_peak = (
        gammaln((_FREEDOM + p) / 2) - gammaln(_FREEDOM / 2) - p / 2 * np.log(_FREEDOM * np.pi) - np.log(sds).sum()
    )
    return Springboard(prior, centre, vectors * sds, (vectors / sds).T, log_peak)
