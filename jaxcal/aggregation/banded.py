"""The risk of spline weights, which is a quadratic form in rows on the simplex, and its exact minimum."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.aggregation.risk import exact_gradient

_OVERLAP = np.arange(-3, 4)  # a cubic B-spline meets three others on each side
_MAX_PIVOTS, _MAX_CONJUGATE_STEPS = 100, 200


class Band(NamedTuple):
    """The form's blocks ``(n_splines, 7, M, M)``, between each spline and those that it meets."""

    blocks: Array

    @property
    def own(self) -> Array:
        """Each spline's block with itself."""
        return self.blocks[:, _OVERLAP.size // 2]

    @property
    def variances(self) -> Array:
        """The form's diagonal ``(n_splines, M)``."""
        return jnp.diagonal(self.own, axis1=1, axis2=2)

    def times(self, rows: Array) -> Array:
        """The gradient of the risk at ``rows (n_splines, M)``."""
        return exact_gradient(self.blocks, rows[_neighbours(len(rows)) % len(rows)]).sum(axis=1)


def band_of(moments: Array, quadrature: ArrayLike, basis: Array) -> Band:
    """From the errors' moments ``(T, M, M)``, the times' shares ``(T,)`` and the splines ``(T, n_splines)``."""
    n_splines = basis.shape[1]
    neighbours = _neighbours(n_splines)
    exists = (neighbours >= 0) & (neighbours < n_splines)
    overlaps = jnp.asarray(quadrature)[:, None, None] * basis[:, :, None] * basis[:, neighbours % n_splines] * exists
    return Band(jnp.einsum("tbo,tij->boij", overlaps, moments, precision="highest"))


def respond(band: Band, support: Array, gradient: Array) -> Array:
    """The move that levels a ``gradient`` on the ``support``, and keeps each row's sum. It is linear."""
    dtype = gradient.dtype
    inside, identity, eps = support.astype(dtype), jnp.eye(support.shape[1], dtype=dtype), jnp.finfo(dtype).eps
    shares = inside / inside.sum(axis=1, keepdims=True)
    projection = inside[:, :, None] * (identity - shares[:, None])
    size = jnp.sum(band.variances * shares, axis=1)[:, None, None]
    size = jnp.where(size > 0, size, 1)
    # Curvature outside that subspace, and a trace of it within, make the system regular.
    padding = size * (identity - projection + 8 * eps * projection)

    def apply(matrices: Array, rows: Array) -> Array:
        return jnp.sum(matrices * rows[:, None], axis=2)

    def curvature(rows: Array) -> Array:
        return apply(projection, band.times(apply(projection, rows))) + apply(padding, rows)

    blocks = 2 * jnp.einsum("bij,bjk,bkl->bil", projection, band.own, projection, precision="highest") + padding
    inverses = jnp.linalg.inv(blocks)

    def solve(product: Callable[[Array], Array], force: Array) -> Array:
        limits = {"tol": eps**0.75, "maxiter": _MAX_CONJUGATE_STEPS}
        return jax.scipy.sparse.linalg.cg(product, force, M=partial(apply, inverses), **limits)[0]

    move = jax.lax.custom_linear_solve(curvature, -apply(projection, gradient), solve, symmetric=True)
    return apply(projection, move)


def finish(band: Band, rows: Array) -> tuple[Array, Array]:
    """The exact minimum and its support, from rows that are near it, by an active-set method.

    If its pivots run out at a higher risk, the rows come back as they were.
    """

    def risk(rows: Array) -> Array:
        return jnp.sum(rows * band.times(rows))

    def pivot(state: tuple[int, Array, Array, Array]) -> tuple[int, Array, Array, Array]:
        count, _, support, rows = state
        move = respond(band, support, band.times(rows))
        room = jnp.where(move < 0, rows / -move, jnp.inf)
        length = jnp.minimum(room.min(), 1)
        # Stopping at the first zero never raises the risk. Clipping may do better, by dropping many experts at once.
        stopped = jnp.where(room <= length, 0, rows + length * move)
        clipped = _normalised(jnp.maximum(rows + move, 0))
        clips = risk(clipped) < risk(stopped)
        rows, kept = jnp.where(clips, clipped, stopped), support & (room > jnp.where(clips, 1, length))
        gradient = band.times(rows)
        level = jnp.sum(gradient * rows, axis=1, keepdims=True)
        entering = (length == 1) & (gradient < level - 1e-9 * jnp.abs(level))
        return count + 1, support, kept | entering, rows

    def changing(state: tuple[int, Array, Array, Array]) -> Array:
        return (state[0] < _MAX_PIVOTS) & (state[1] != state[2]).any()

    gradient = band.times(rows)
    excess = gradient - gradient.min(axis=1, keepdims=True)
    guess = (rows * band.variances >= excess) | (rows == rows.max(axis=1, keepdims=True))
    *_, support, solved = jax.lax.while_loop(changing, pivot, (0, ~guess, guess, _normalised(rows * guess)))
    better = risk(solved) <= risk(rows) * (1 + 1e-12)
    return jnp.where(better, solved, rows), jnp.where(better, support, guess)


def _neighbours(n_splines: int) -> np.ndarray:
    return np.arange(n_splines)[:, None] + _OVERLAP


def _normalised(rows: Array) -> Array:
    return rows / rows.sum(axis=1, keepdims=True)
