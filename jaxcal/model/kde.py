"""Weighted Gaussian kernel density estimates that stay finite on constant or rank-deficient data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.numerics.chunks import map_chunks


class KDE(NamedTuple):
    r"""The mixture :math:`\sum_i w_i \, N(x_i, L L^\top)`. A pytree, and usable as a sampler's prior."""

    points: Array  #: Centres, shape ``(n, p)``.
    weights: Array  #: Shape ``(n,)``, summing to one.
    root: Array  #: Lower Cholesky factor :math:`L` of the kernel's covariance, shape ``(p, p)``.

    def log_prob(self, value: ArrayLike) -> Array:
        """Log-density at points ``(..., p)``, shape ``(...)``. Memory does not grow with their number."""
        value = jnp.asarray(value)
        p = self.points.shape[1]
        origin = self.points[jnp.argmax(self.weights)]

        def whiten(points: Array) -> Array:
            return jax.scipy.linalg.solve_triangular(self.root, (points - origin).T, lower=True)

        centres, log_weights = whiten(self.points), jnp.log(self.weights)

        def at(point: Array) -> Array:
            return jax.nn.logsumexp(log_weights - jnp.sum((centres - point[:, None]) ** 2, 0) / 2)

        values = map_chunks(jax.vmap(at), whiten(value.reshape(-1, p)).T)
        return values.reshape(value.shape[:-1]) - jnp.log(jnp.diag(self.root)).sum() - p * jnp.log(2 * jnp.pi) / 2

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Exact draws ``(*sample_shape, p)``: a centre chosen by weight, plus the kernel's noise."""
        pick, jitter = jax.random.split(key)
        centres = self.points[jax.random.choice(pick, len(self.points), sample_shape, p=self.weights)]
        noise = jax.random.normal(jitter, centres.shape, centres.dtype)
        return centres + jnp.matmul(noise, self.root.T, precision="highest")


def fit_kde(
    points: ArrayLike, weights: ArrayLike | None = None, *, factor: ArrayLike | None = None, floor: ArrayLike = 0.0
) -> KDE:
    r"""Fit a Gaussian KDE whose kernel covariance is ``factor**2`` times the weighted covariance.

    Args:
        points: Shape ``(n, p)``, or ``(n,)`` for one dimension. Rows of zero weight may hold NaN.
        weights: Non-negative, shape ``(n,)``, on any scale. Equal by default.
        factor: By default Scott's rule, :math:`n_\text{eff}^{-1/(p+4)}`, as in ``scipy.stats.gaussian_kde``.
        floor: Least bandwidth, a scalar or ``(p,)``. It is never below the rounding error of the points.

    References:
        Scott (1992), *Multivariate Density Estimation*, section 6.3.
    """
    points = jnp.asarray(points)
    points = points.astype(jnp.result_type(points, float)).reshape(len(points), -1)
    n, p = points.shape
    weights = jnp.ones(n, points.dtype) if weights is None else jnp.asarray(weights, points.dtype)
    weights = weights / weights.sum()
    origin = points[jnp.argmax(weights)]
    points = jnp.where(weights[:, None] > 0, points, origin)
    eps = jnp.finfo(points.dtype).eps
    concentration = jnp.sum(weights**2)
    factor = concentration ** (1 / (p + 4)) if factor is None else factor

    offsets = points - origin
    offsets -= jnp.sum(weights[:, None] * offsets, 0)
    spread = factor * offsets * jnp.sqrt(weights / jnp.maximum(1 - concentration, eps))[:, None]
    least = jnp.maximum(jnp.maximum(floor, eps * jnp.abs(origin)), jnp.finfo(points.dtype).tiny ** 0.45)
    bandwidth = jnp.sqrt(jnp.maximum(jnp.sum(spread**2, 0), least**2))
    correlation = jnp.matmul((spread / bandwidth).T, spread / bandwidth, precision="highest")
    correlation = jnp.where(jnp.eye(p, dtype=bool), 1 + 16 * (p - 1) * eps, correlation)
    return KDE(points, weights, bandwidth[:, None] * jnp.linalg.cholesky(correlation))
