"""Priors: the protocol for a user's own, and the densities over coordinates that the methods work with.

JAX is imported on use, since the default method reads the tables with NumPy.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

if TYPE_CHECKING:
    from jax import Array

NORMAL_SCORES = np.linspace(-8.0, 8.0, 321)

PRIOR_PRECISION = 12.0  # of a uniform prior on the unit interval


@runtime_checkable
class PriorModel(Protocol):
    """A prior of your own, over one real parameter or several. Values are NumPy arrays on your own scale."""

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """``n`` independent draws: ``(n,)`` for one parameter, and ``(n, k)`` for a tuple of ``k``."""

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The normalised log-density ``(n,)`` of values shaped like the draws, or minus infinity outside the prior."""


class DrawnPrior(NamedTuple):
    """Any density over coordinates, with some draws from it. It serves the methods that work in NumPy."""

    log_density: Callable[[np.ndarray], np.ndarray]  # of points (n, p)
    pool: np.ndarray  # (m, p)

    def draws(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.resize(rng.permutation(self.pool), (n, self.pool.shape[1]))


class TabulatedPrior(NamedTuple):
    """Independent priors as tables, so that any distribution passes through ``jit``.

    It holds each coordinate's quantiles at the probabilities of ``NORMAL_SCORES``, and its log-density there.
    The first and last quantile are the ends of the support.
    """

    quantiles: Array | np.ndarray  # (p, n_scores)
    log_heights: Array | np.ndarray  # (p, n_scores)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draws of shape ``(*sample_shape, p)``."""
        import jax
        import jax.numpy as jnp

        quantiles = jnp.asarray(self.quantiles)
        scores = jax.random.normal(key, (*sample_shape, len(quantiles)), quantiles.dtype)
        return jax.vmap(jnp.interp, (-1, None, 0), -1)(scores, NORMAL_SCORES.astype(quantiles.dtype), quantiles)

    def log_prob(self, x: Array) -> Array:
        """The log-density of traced points ``(..., p)``, under the name that NumPyro and the samplers use."""
        import jax
        import jax.numpy as jnp

        inside = (x >= self.quantiles[:, 0]) & (x <= self.quantiles[:, -1])
        each = jax.vmap(jnp.interp, (-1, 0, 0), -1)(x, self.quantiles, self.log_heights)
        return jnp.where(inside, each, -jnp.inf).sum(-1)

    def draws(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """:meth:`sample` with NumPy, ``(n, p)``."""
        return np.column_stack([np.interp(rng.standard_normal(n), NORMAL_SCORES, row) for row in self.quantiles])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Of NumPy points ``(n, p)``, and minus infinity outside the support."""
        quantiles, table = np.asarray(self.quantiles), np.asarray(self.log_heights)
        flat = (table[:, ::40] == table[:, :1]).all(1)
        curved = (np.interp(points[:, j], quantiles[j], table[j]) for j in np.flatnonzero(~flat))
        total = sum(curved, table[flat, 0].sum())
        return np.where(((points >= quantiles[:, 0]) & (points <= quantiles[:, -1])).all(1), total, -np.inf)


SearchPrior = TabulatedPrior | DrawnPrior


def untransformed(prior: Any) -> tuple[Any, Any]:
    """A transformed NumPyro distribution as its base and the map from there. Any other prior comes back with None.

    NumPyro states the range of the last transform as the support, whatever the bounds of the base.
    """
    if not _is_numpyro(inner := prior):
        return prior, None
    from numpyro import distributions

    while isinstance(inner, distributions.Independent | distributions.ExpandedDistribution):
        inner = inner.base_dist
    if type(inner) is not distributions.TransformedDistribution:  # a subclass, such as LogNormal, states its own
        return prior, None
    batch_shape = prior.shape()[: len(prior.shape()) - inner.event_dim]
    return inner.base_dist.expand(batch_shape), distributions.transforms.ComposeTransform(inner.transforms)


def masked(node: Any) -> Any:
    """A prior in which each NumPyro distribution that it is made of has no density outside its support.

    That is NumPyro's default, but a distribution loses it as an argument of ``jit``.
    """
    import jax

    if not _is_numpyro(node):
        return jax.tree.map(lambda leaf: masked(leaf) if _is_numpyro(leaf) else leaf, node, is_leaf=_is_numpyro)
    twin = copy.copy(node)
    for name, part in vars(node).items():
        if any(map(_is_numpyro, part if isinstance(part, list | tuple) else [part])):
            setattr(twin, name, masked(part))
    twin._validate_args = True
    return twin


def _is_numpyro(node: object) -> bool:
    return hasattr(type(node), "arg_constraints")
