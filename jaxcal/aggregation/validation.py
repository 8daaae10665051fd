"""Cross-validation over whole scenarios. Neighbouring times share their errors, so a scenario is never split."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxcal.aggregation.inputs import ChannelErrors
from jaxcal.aggregation.risk import blend
from jaxcal.errors import JaxcalError

_FOLDS = 5


def held_out_risks(key: Array, channel: ChannelErrors, fit: Callable[[Array], Array]) -> Array:
    """The mean squared error of each candidate on scenarios that it has not seen.

    Args:
        key: Deals the scenarios into folds.
        channel: The data.
        fit: Maps the scenarios' shares ``(n,)``, zero for those held out, to all candidates' weights ``(K, T, M)``.
    """
    if (n_scenarios := len(channel.errors)) < 2:
        raise JaxcalError('Cross-validation needs two scenarios or more. Pass a number in place of "cv".')
    n_folds = min(_FOLDS, n_scenarios)
    folds = jax.random.permutation(key, n_scenarios) % n_folds

    def fold_risks(fold: Array) -> Array:
        held_out = folds == fold
        importance = held_out[:, None] * channel.quadrature / n_scenarios
        candidates = fit(~held_out / jnp.sum(~held_out, dtype=float))
        return lax.map(lambda weights: jnp.sum(importance * blend(weights, channel.errors) ** 2), candidates)

    return lax.map(fold_risks, jnp.arange(n_folds)).sum(axis=0)
