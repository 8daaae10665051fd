"""Coordinates in which a thin curved ridge of particles is round.

Each thin direction is measured from a cubic in the wider ones, which are the cloud's first four principal axes. The map
is triangular with a constant Jacobian, so a move that is made through it needs no correction.

References:
    Parno and Marzouk (2018), Transport map accelerated Markov chain Monte Carlo.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_N_WIDE, _DEGREE = 4, 3
_RIDGE = 1e-4


class Bend(NamedTuple):
    """The map, for points ``(n, p)``."""

    mean: Array
    axes: Array  # (p, p), widest first
    scales: Array
    innovations: Array  # (n_terms, p): each straight coordinate from the terms up to its own
    roots: Array  # (n_blocks, p, p): inverts the linear part, for each wide coordinate and then for all thin ones

    def whiten(self, positions: Array) -> Array:
        """To straight coordinates, in which the cloud is standard."""
        return _terms((positions - self.mean) @ self.axes / self.scales) @ self.innovations

    def move(self, positions: Array, straight: Array, offsets: Array) -> Array:
        """The positions after ``offsets`` from their ``straight`` coordinates."""

        def solve(known: Array, root: Array) -> tuple[Array, None]:
            return known + (straight + offsets - _terms(known) @ self.innovations) @ root, None

        principal, _ = jax.lax.scan(solve, jnp.zeros_like(straight), self.roots)
        return self.mean + (principal * self.scales) @ self.axes.T


def fit_bend(positions: Array) -> Bend:
    """By least squares. The coordinates should have comparable priors."""
    (n, p), mean = positions.shape, positions.mean(0)
    spread = positions - mean
    axes = jax.lax.linalg.eigh(spread.T @ spread, symmetrize_input=False)[0][:, ::-1]
    principal = spread @ axes
    scales = jnp.linalg.norm(principal, axis=0) / n**0.5 + jnp.finfo(positions.dtype).eps
    design, own = _terms(principal / scales) / n**0.5, _monomials(p)[1]
    identity = np.eye(design.shape[1], dtype=design.dtype)
    root = jnp.linalg.qr(jnp.vstack([design, _RIDGE * identity]), mode="r")
    block = np.minimum(np.arange(p), min(_N_WIDE, p - 1))
    within = (block[:, None] == block) & (block == np.unique(block)[:, None, None])
    innovations = jax.scipy.linalg.solve_triangular(root, identity[:, own])
    return Bend(mean, axes, scales, innovations, jnp.where(within, root[np.ix_(own, own)], 0))


def _terms(principal: Array) -> Array:
    padded = jnp.pad(principal, ((0, 0), (0, 1)), constant_values=1)
    first, second, third = (padded[:, factor] for factor in _monomials(principal.shape[1])[0].T)
    return first * second * third


@cache
def _monomials(p: int) -> tuple[np.ndarray, np.ndarray]:
    """Each term's factors, with ``p`` for 1, and each coordinate's own term. Those before it hold only wider ones."""
    terms, own = [(p,) * _DEGREE], []
    for k in range(p):
        own.append(len(terms))
        for degree in range(_DEGREE if k < min(_N_WIDE, p - 1) else 1):
            others = combinations_with_replacement(range(k + 1), degree)
            terms += [(k, *factors, *(p,) * (_DEGREE - 1 - degree)) for factors in others]
    return np.array(terms), np.array(own)
