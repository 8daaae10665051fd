"""The variance of SMC's log evidence from one run, by following families of chains."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Lineage(NamedTuple):
    """Each family's summed excess weight. Families are nearly independent, so their scatter is the variance.

    Resampling kills families, so the tally is closed and begun again when a quarter are left.

    References:
        Chan and Lai (2013), A general theory of particle filters; Olsson and Douc (2019), Numerically stable online
        estimation of variance in particle filters.
    """

    family: Array  # of each chain
    excess: Array  # of each family
    closed: Array

    @classmethod
    def start(cls, n_chains: int, dtype: jnp.dtype) -> "Lineage":
        """Every chain is its own family."""
        return cls(jnp.arange(n_chains), jnp.zeros(n_chains, dtype), jnp.zeros((), dtype))

    @property
    def variance(self) -> Array:
        """Of the log evidence so far."""
        return self.closed + jnp.sum(self.excess**2)

    def reweigh(self, weights: Array) -> "Lineage":
        """Record normalised weights, stored chain by chain."""
        n = len(self.family)
        return self._replace(excess=self.excess.at[self.family].add(weights.reshape(n, -1).sum(1) - 1 / n))

    def descend(self, parents: Array) -> "Lineage":
        """Follow a resampling, given each new chain's parent chain in increasing order."""
        n, family = len(parents), self.family[parents]
        thin = jnp.count_nonzero(jnp.diff(family)) < n // 4
        closed = jnp.where(thin, self.variance, self.closed)
        return Lineage(jnp.where(thin, jnp.arange(n), family), jnp.where(thin, 0, self.excess), closed)
