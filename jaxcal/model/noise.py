r"""Noise models for one channel's residual, with what is unknown integrated out.

Under stationary AR(1) noise the squared whitened residual is

.. math:: Q(\rho) = (1 - \rho)^2 S + \rho D + \rho (1 - \rho) E,

where S sums the squared residuals, D their squared steps, and E the squares at the ends of each unbroken stretch.
So three sums carry the likelihood for every correlation, whatever the length of the series.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise_density import log_sum_exp

_GAP_IN_STEPS = 5.0


class NoiseLikelihood(NamedTuple):
    """A mixture over correlations. The scale is either known, or integrated out under Jeffreys' prior."""

    rho: Any  # (n_nodes,)
    log_weight: Any  # (n_nodes,): the prior mass of each node, and its determinant
    precision: Any  # (n_nodes,): of the innovations; zero where the scale is unknown
    count: Any  # samples that inform an unknown scale; zero where it is known
    floor: Any  # added to Q, so that noise-free data keep a finite likelihood
    power: Any  # the share of the information that is trusted

    def at_nodes(self, sums: Any) -> Any:
        """The log-posterior of each correlation, for a residual whose S, D and E are ``sums`` ``(..., 3)``."""
        squares = squares_at(self.rho, sums) + self.floor
        return self.log_weight - (self.precision * squares + self.count * sums.__array_namespace__().log(squares)) / 2

    def of_sums(self, sums: Any) -> Any:
        """The log-likelihood up to a constant. Takes NumPy or traced arrays."""
        return self.power * log_sum_exp(self.at_nodes(sums))


class Sampling(NamedTuple):
    """How the samples of one channel hang together."""

    linked: Any  # (n - 1,): 1 where a sample follows the one before without a long gap
    weights: Any  # (n,): multiplies each residual

    def terms(self, residuals: Any) -> tuple[Any, Any, Any]:
        """Linear images of residuals ``(..., n)``, whose squares sum to S, D and E. Takes NumPy or traced arrays."""
        xp = residuals.__array_namespace__()
        weighted = residuals * self.weights
        broken = xp.pad(1 - self.linked, 1, constant_values=1)
        return weighted, xp.diff(weighted) * self.linked, weighted * xp.sqrt(broken[1:] + broken[:-1])

    def sums(self, residuals: Any) -> Any:
        """S, D and E, of shape ``(..., 3)``."""
        return residuals.__array_namespace__().stack([(term**2).sum(-1) for term in self.terms(residuals)], axis=-1)

    def whiten(self, residuals: Any, rho: Any) -> Any:
        """The AR(1) innovations of residuals ``(..., n)``. Takes NumPy or traced arrays."""
        xp = residuals.__array_namespace__()
        weighted, follows = residuals * self.weights, xp.pad(self.linked, (1, 0))
        return weighted * xp.where(follows, 1, xp.sqrt(1 - rho**2)) - rho * follows * xp.roll(weighted, 1, axis=-1)


def sampling_of(times: np.ndarray, weights: np.ndarray) -> Sampling:
    """Neighbours are correlated unless more than five usual steps lie between them, or one has no weight."""
    steps = np.diff(times)
    linked = steps <= _GAP_IN_STEPS * np.median(steps) if steps.size else steps
    return Sampling(1.0 * linked * (weights[1:] > 0) * (weights[:-1] > 0), weights)


def squares_at(rho: Any, sums: Any) -> Any:
    """Q at each correlation."""
    return (1 - rho) ** 2 * sums[..., 0, None] + rho * sums[..., 1, None] + rho * (1 - rho) * sums[..., 2, None]


def correlated(shocks: np.ndarray, rho: float) -> np.ndarray:
    """Stationary AR(1) noise along the last axis, with the variance of the independent ``shocks``."""
    from scipy.signal import lfilter  # slow to import

    scales = np.where(np.arange(shocks.shape[-1]), np.sqrt(1 - rho**2), 1.0)
    return lfilter([1.0], [1.0, -rho], shocks * scales)
