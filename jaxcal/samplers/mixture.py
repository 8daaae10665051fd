"""A Gaussian mixture fitted to whitened particles, as a map of their local shape."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_ITERATIONS = 10


class Mixture(NamedTuple):
    """``K`` Gaussian components in ``p`` dimensions."""

    log_weights: Array  # (K,)
    means: Array  # (K, p)
    roots: Array  # (K, p, p), lower triangular
    inverse_roots: Array

    def log_joint(self, points: Array) -> Array:
        """Log of weight times density, up to a constant, for points ``(n, p)``: shape ``(n, K)``."""
        k, p = self.means.shape
        shifts = (self.inverse_roots @ self.means[:, :, None]).reshape(k * p)
        white = (points @ self.inverse_roots.reshape(k * p, p).T - shifts).reshape(-1, k, p)
        log_volumes = jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum(1)
        return self.log_weights - log_volumes - jnp.sum(white**2, 2) / 2


def fit_mixture(points: Array, n_components: int) -> Mixture:
    """A few EM steps on equally weighted, whitened ``points``, from components placed on random particles."""
    n, p = points.shape
    identity = jnp.eye(p, dtype=points.dtype)
    products = (points[:, :, None] * points[:, None, :]).reshape(n, p * p)

    def improve(_: int, mixture: Mixture) -> Mixture:
        shares = jax.nn.softmax(mixture.log_joint(points), 1).T + 1e-10
        counts = shares.sum(1)
        means = shares @ points / counts[:, None]
        second = (shares @ products / counts[:, None]).reshape(-1, p, p)
        covariances = second - means[:, :, None] * means[:, None, :]
        # A component with few points leans on the average one, and never collapses on to copies of one particle.
        pooled = jnp.sum(covariances * counts[:, None, None], 0) / n
        trust = (counts / (counts + p * p / 4))[:, None, None]
        jitter = 100 * jnp.finfo(points.dtype).eps * (1 + second) * identity + 1e-10 * identity
        roots = jnp.linalg.cholesky(trust * covariances + (1 - trust) * pooled + jitter)
        roots = jnp.where(jnp.isfinite(roots).all((1, 2), keepdims=True), roots, identity)
        inverses = jax.scipy.linalg.solve_triangular(roots, jnp.broadcast_to(identity, roots.shape), lower=True)
        return Mixture(jnp.log(counts / n), means, roots, inverses)

    # Chains are stored in an order that says nothing of place, so evenly spaced rows are as good as random ones.
    centres = points[jnp.arange(n_components) * n // n_components]
    units = jnp.broadcast_to(identity, (n_components, p, p))
    start = Mixture(jnp.zeros(n_components, points.dtype), centres, units / 2, units * 2)
    return jax.lax.fori_loop(0, _ITERATIONS, improve, start)
