"""The location and shape of a particle cloud, from which moves take their scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.weights import effective_size


class Frame(NamedTuple):
    """Affine coordinates in which the cloud is standard: ``position = mean + root @ white``."""

    mean: Array  # (p,)
    root: Array  # (p, p), lower triangular
    inverse_root: Array

    def whiten(self, positions: Array) -> Array:
        """Map positions ``(..., p)`` to the frame."""
        return (positions - self.mean) @ self.inverse_root.T

    def colour(self, offsets: Array) -> Array:
        """Map offsets ``(..., p)`` in the frame to offsets in position."""
        return offsets @ self.root.T

    def move(self, positions: Array, white: Array, offsets: Array) -> Array:
        """The positions after ``offsets`` in the frame. Adding to them loses fewer digits than mapping back."""
        return positions + self.colour(offsets)


def axis_frame(positions: Array) -> Frame:
    """A first frame, from each coordinate's mean absolute deviation, which cannot overflow."""
    mean = positions.mean(0)
    scale = jnp.abs(positions - mean).mean(0)
    scale = jnp.where(scale > 0, scale, 1)
    return Frame(mean, jnp.diag(scale), jnp.diag(1 / scale))


def refit(frame: Frame, positions: Array, weights: Array, n_chains: int) -> Frame:
    """The frame of a weighted cloud, found as a correction to the frame of the cloud before it.

    The covariance is never formed in the original coordinates, where a thin ridge is singular to rounding.
    It is shrunk towards the earlier shape, so it has full rank however few particles are distinct.
    """
    p = positions.shape[1]
    white = frame.whiten(positions)
    centre = weights @ white
    spread = (white - centre) * jnp.sqrt(weights)[:, None]
    covariance = spread.T @ spread
    size = effective_size(weights)
    shrinkage = jnp.maximum(p / (p + jnp.minimum(size, 2 * n_chains)), 1e-4)
    identity = jnp.eye(p, dtype=positions.dtype)
    correction = jnp.linalg.cholesky(covariance * (1 - shrinkage + shrinkage * identity) + (1e-6 + size**-2) * identity)
    root = frame.root @ correction
    inverse_root = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
    return Frame(frame.mean + frame.colour(centre), root, inverse_root)
