"""The location and shape of a particle cloud, from which moves take their scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

N_FOLDS = 8
_N_BLOCKS = 40  # of the cloud's rows, which a fold's frame takes or leaves whole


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


def refit(frame: Frame, positions: Array, weights: Array, n_chains: int, n_folds: int = N_FOLDS) -> tuple[Frame, Frame]:
    """The frame of a weighted cloud, and a stack of frames for the folds of the chains that will start from it.

    A fold's frame leaves out the particles from which systematic resampling starts that fold. A proposal fitted to a
    chain's own start would draw the chain in from the tails, which narrows the posterior and biases the evidence.

    Each frame is a correction to the one before, so the covariance is never formed in the original coordinates, where a
    thin ridge is singular to rounding. It is shrunk towards the earlier shape, so it has full rank however few
    particles are distinct.
    """
    white = frame.whiten(positions)
    centre, identity = weights @ white, jnp.eye(p := positions.shape[1], dtype=positions.dtype)
    roots = in_folds(jnp.sqrt(weights)[:, None], _N_BLOCKS)
    spread = in_folds(white - centre, _N_BLOCKS) * roots
    moments = (roots.mT @ roots)[:, 0, 0], (roots.mT @ spread)[:, 0], spread.mT @ spread
    ends, squares = jnp.cumsum(moments[0]), jnp.sum(roots**4, (1, 2))

    def without(low: Array, high: Array) -> Frame:
        kept = jnp.where((ends > low) & (ends - moments[0] < high), 1e-6, 1).astype(weights.dtype)
        total, first, second = (jnp.tensordot(kept, moment, 1) for moment in moments)
        mean, size = first / total, total**2 / (kept**2 @ squares)
        shrinkage = jnp.maximum(p / (p + jnp.minimum(size, 2 * n_chains)), 1e-4)
        covariance = (second / total - jnp.outer(mean, mean)) * (1 - shrinkage + shrinkage * identity)
        root = frame.root @ jnp.linalg.cholesky(covariance + (1e-6 * (1 + mean @ mean) + size**-2) * identity)
        inverse_root = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        return Frame(frame.mean + frame.colour(centre + mean), root, inverse_root)

    edges = np.append(-1, np.arange(n_folds + 1) * -(-n_chains // N_FOLDS) / n_chains)  # the first range is empty
    frames = jax.vmap(without)(jnp.asarray(edges[:-1]), jnp.asarray(edges[1:]))
    return jax.tree.map(lambda leaf: leaf[0], frames), jax.tree.map(lambda leaf: leaf[1:], frames)


def in_folds(rows: Array, n_folds: int = N_FOLDS) -> Array:
    """Rows ``(n, p)`` as ``(n_folds, size, p)``, with zeros at the end."""
    return jnp.pad(rows, ((0, -len(rows) % n_folds), (0, 0))).reshape(n_folds, -1, rows.shape[1])
