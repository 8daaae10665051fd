"""Sums of isotropic Gaussian kernels of unequal widths, evaluated in a few fixed shapes to limit compiling."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

TILE = 512  # points evaluated in one call
BLOCK = 64  # kernels added in one step, so that the work stays in the cache
CELL = 0.25  # bandwidths; merging a cell's points changes a kernel's variance by about 0.5%
FAR = 1e6  # bandwidths; keeps squares finite in float32


class KernelSum(NamedTuple):
    r""":math:`\sum_k w_k \exp(-\|z - c_k\|^2 / 2 s_k^2)`."""

    centres: np.ndarray  #: ``(K, d)``
    widths: np.ndarray  #: ``(K,)``
    weights: np.ndarray  #: ``(K,)``


def merge_neighbours(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's grid cell, and each occupied cell's centre of mass and weight."""
    cells = np.round(points / CELL)
    order = np.lexsort(cells.T)
    cell_of = np.empty(len(points), int)
    cell_of[order] = np.cumsum(np.diff(cells[order], axis=0, prepend=cells[order[:1]]).any(axis=1))
    mass = np.bincount(cell_of, weights)
    centres = np.stack([np.bincount(cell_of, weights * column) for column in points.T], axis=1) / mass[:, None]
    return cell_of, centres.clip(-FAR, FAR), mass


def padded(mixture: KernelSum, size: int) -> KernelSum:
    """With kernels of no weight added, to reach ``size`` and whole blocks."""
    extra = (0, size + -size % BLOCK - len(mixture.weights))
    centres = np.pad(mixture.centres, (extra, (0, 0)))
    return KernelSum(centres, np.pad(mixture.widths, extra, constant_values=1), np.pad(mixture.weights, extra))


def kernels(centres: Array, widths: Array, points: Array) -> Array:
    """Each kernel at each point, shape ``(K, n)``, for points ``(n, d)``."""
    points = jnp.clip(points, -2 * FAR, 2 * FAR)
    squares = sum((column - centre[:, None]) ** 2 for centre, column in zip(centres.T, points.T, strict=True))
    # Far kernels are exactly 0: subnormal numbers are slow, and would rank points that are all impossible.
    exponents = squares * (-0.5 / widths**2)[:, None]
    return jnp.where(exponents > -60, jnp.exp(exponents), 0)


def density_in_tiles(
    mixture: KernelSum, points: np.ndarray, owners: tuple[np.ndarray, np.ndarray] | None = None
) -> np.ndarray:
    """The density at points ``(n, d)``. With the ``owners`` of the kernels and of the points, each ignores its own."""
    n_blocks = -(-np.flatnonzero(mixture.weights)[-1] // BLOCK) + 1
    size = max(BLOCK * 8 ** int(np.ceil(np.log2(n_blocks) / 3)), 8 * BLOCK)
    of_kernels, of_points = owners or (np.zeros(0, int), np.ones(len(points), int))
    used = padded(KernelSum(*(part[: n_blocks * BLOCK] for part in mixture)), size)
    parts = jax.device_put((*used, np.pad(of_kernels, (0, size - len(of_kernels)))))
    tiles = np.pad(points, ((0, -len(points) % TILE), (0, 0))).reshape(-1, TILE, points.shape[1])
    pairs = zip(tiles, np.resize(of_points, tiles.shape[:2]), strict=True)
    return np.concatenate([_tile_density(parts, *pair, n_blocks) for pair in pairs], dtype=float)[: len(points)]


@jax.jit
def _tile_density(parts: tuple[Array, ...], points: Array, owners: Array, n_blocks: int) -> Array:
    def add(block: Array, total: Array) -> Array:
        c, s, w, owner = (jax.lax.dynamic_slice_in_dim(part, block * BLOCK, BLOCK) for part in parts)
        return total + jnp.where(owner[:, None] == owners, 0, w[:, None] * kernels(c, s, points))

    return jax.lax.fori_loop(0, n_blocks, add, jnp.zeros((BLOCK, len(points)), parts[0].dtype)).sum(axis=0)


def highest_density(mixture: KernelSum, candidates: np.ndarray) -> float:
    """The mode's density, by mean shift from the best of some candidate points."""
    point = candidates[density_in_tiles(mixture, candidates).argmax()].clip(-FAR, FAR)
    for _ in range(20):
        terms = mixture.weights * np.exp(-np.sum((mixture.centres - point) ** 2, axis=1) / (2 * mixture.widths**2))
        point = np.average(mixture.centres, axis=0, weights=terms / mixture.widths**2)
    return float(terms.sum())
