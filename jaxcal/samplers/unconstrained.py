"""A target in coordinates where its prior has no bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxcal.samplers.target import Target, draw_prior, log_prior

_FAR = 17.0  # stands in for a draw exactly on a bound, whose image is infinite


class _Unbounded(NamedTuple):
    """A NumPyro prior seen through the map from real space to its support."""

    prior: Any

    @property
    def transform(self) -> Any:
        from numpyro.distributions import biject_to  # already loaded by whoever made the prior

        return biject_to(self.prior.support)

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        return jnp.nan_to_num(self.transform.inv(draw_prior(key, self.prior, *sample_shape)), posinf=_FAR, neginf=-_FAR)

    def log_prob(self, value: Array) -> Array:
        position = self.transform(value)
        return log_prior(self.prior, position) + jnp.sum(self.transform.log_abs_det_jacobian(value, position))


def _through(prior: _Unbounded, function: Callable[[Array, Array], Array], key: Array, value: Array) -> Array:
    return function(key, prior.transform(value))


def without_walls(target: Target) -> tuple[Target, Callable[[Array], Array]]:
    """The target without walls for a path to hit, and the map back. Needs a prior with a NumPyro ``support``."""
    if not hasattr(target.prior, "support"):
        return target, lambda position: position
    prior = _Unbounded(target.prior)
    return Target(prior, Partial(_through, prior, target.log_likelihood)), prior.transform
