"""The location and shape of a particle cloud, from which moves take their scale."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.numerics.chunks import map_chunks

N_FOLDS = 8
_N_BLOCKS = 40  # of the cloud's rows, which a fold's frame takes or leaves whole
_CHANCE = 2.5  # squared changes below this many times their noise are taken for chance
_MOST_REMOVED = 0.8  # of an eigenvalue's distance from 1, so that a slow and steady change is still followed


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
    squares = jnp.sum(roots**4, (1, 2))

    def without(low: Array, high: Array) -> Frame:
        kept = _outside(moments[0], low, high)
        total, first, second = (jnp.tensordot(kept, moment, 1) for moment in moments)
        mean, size = first / total, total**2 / (kept**2 @ squares)
        shrinkage = jnp.maximum(p / (p + jnp.minimum(size, 2 * n_chains)), 1e-4)
        sample = second / total - jnp.outer(mean, mean)
        covariance = sample * (1 - shrinkage + shrinkage * identity) + (1e-6 * (1 + mean @ mean) + size**-2) * identity
        # Each block's second moment about this mean, less its share of the whole.
        offsets = moments[1][:, :, None] * mean
        errors = moments[2] - offsets - offsets.mT + moments[0][:, None, None] * (jnp.outer(mean, mean) - sample)
        root = frame.root @ jnp.linalg.cholesky(_denoised(covariance, jnp.tensordot((kept / total) ** 2, errors**2, 1)))
        inverse_root = jax.scipy.linalg.solve_triangular(root, identity, lower=True)
        return Frame(frame.mean + frame.colour(centre + mean), root, inverse_root)

    edges = np.append(-1, _fold_edges(n_chains)[: n_folds + 1])  # the first range is empty
    frames = fit_each(without, jnp.asarray(edges[:-1]), jnp.asarray(edges[1:]))
    return jax.tree.map(lambda leaf: leaf[0], frames), jax.tree.map(lambda leaf: leaf[1:], frames)


def _denoised(covariance: Array, sampling_variances: Array) -> Array:
    """Draw the correlations' eigenvalues towards 1 where chance could explain them, and leave the others.

    In many dimensions, most of the change between two stages' shapes is chance. A proposal that follows it mixes
    worse, which makes the next stage's shape rougher still.
    """
    scale, identity = jnp.sqrt(jnp.diag(covariance)), jnp.eye(len(covariance), dtype=covariance.dtype)
    correlation = covariance / (scale * scale[:, None])
    noise = jnp.sum(sampling_variances / (scale * scale[:, None]) ** 2) / len(scale)  # of an eigenvalue
    change, chance = correlation - identity, _CHANCE * noise * correlation + 1e-6 * identity
    doubtful = jax.scipy.linalg.solve(chance + change @ change, chance @ change, assume_a="pos")
    return (correlation - _MOST_REMOVED * doubtful) * (scale * scale[:, None])


def fold_weights(weights: Array, n_chains: int) -> Array:
    """For each fold, the cloud's normalised weights without the particles that start that fold's chains."""
    edges = _fold_edges(n_chains)[:, None]
    kept = weights * _outside(weights, edges[:-1], edges[1:])
    return kept / kept.sum(1, keepdims=True)


def _fold_edges(n_chains: int) -> np.ndarray:
    """The cumulative weights between which systematic resampling picks each fold's starts."""
    return np.arange(N_FOLDS + 1) * -(-n_chains // N_FOLDS) / n_chains


def _outside(weights: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """One for each weight outside that range of their cumulative sum. A trace is left of the others, lest none be."""
    ends = jnp.cumsum(weights)
    return jnp.where((ends > low) & (ends - weights < high), 1e-6, 1).astype(weights.dtype)


def fit_each(fit: Callable[..., Any], *rows: Array) -> Any:
    """``vmap``, but row by row on a CPU, where two batched factorisations at once can deadlock jaxlib's threads."""
    return map_chunks(jax.vmap(fit), *rows, cpu_rows=1)


def by_fold(function: Callable[..., Any], fits: Any, *rows: Any) -> Any:
    """``function(fit, *rows)`` for each fold's own fit and its run of the rows, joined again."""
    n = len(jax.tree.leaves(rows)[0])
    results = jax.vmap(function)(fits, *jax.tree.map(in_folds, rows))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:n], results)


def in_folds(rows: Array, n_folds: int = N_FOLDS) -> Array:
    """Rows ``(n, ...)`` as ``(n_folds, size, ...)``, with zeros at the end."""
    padding = [(0, -len(rows) % n_folds)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding).reshape(n_folds, -1, *rows.shape[1:])
