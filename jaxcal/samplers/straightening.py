"""A move for thin curved ridges: straighten the particle cloud by a polynomial map, and walk there."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.geometry import Frame, matmul
from jaxcal.samplers.moves import Kernel, Move, RandomWalk, Stage, StepInfo
from jaxcal.samplers.target import Particles

_N_WIDE, _DEGREE = 4, 3
_RIDGE = 1e-4


@dataclass(frozen=True)
class Straightened:
    """Another move, made in coordinates where each thin direction is measured from a cubic in the wider ones.

    The map is triangular with a constant Jacobian, so the target stays exact. The wide directions are the cloud's
    first four principal axes, so the coordinates should have comparable priors.

    References:
        Parno and Marzouk (2018), Transport map accelerated Markov chain Monte Carlo.
    """

    inner: Move = RandomWalk()  # noqa: RUF009

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """Those of the inner move."""
        return self.inner.first_sizes(p)

    def build(self, key: Array, stage: Stage, start: Particles) -> Kernel:
        """See :class:`Move`."""
        bend, p = _fit(stage.particles.position, stage.weights), start.position.shape[1]

        def straight(particles: Particles) -> Particles:
            return particles._replace(position=bend.forward(particles.position))

        identity = jnp.eye(p, dtype=start.position.dtype)
        frame = Frame(0 * identity[0], identity, identity)
        seen = stage._replace(target=_BentTarget(stage.target, bend), particles=straight(stage.particles), frame=frame)
        kernel = self.inner.build(key, seen, straight(start))

        def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, StepInfo]:
            inner, log_sizes, info = kernel.step(state[1], log_sizes, index, numbers)
            return (inner[0]._replace(position=bend.inverse(inner[0].position)), inner), log_sizes, info

        return Kernel((start, kernel.state), kernel.draw, step)


class _Bend(NamedTuple):
    mean: Array
    axes: Array  # (p, p), widest first
    scales: Array
    innovations: Array  # (n_terms, p): each straight coordinate from the terms up to its own
    thin_root: Array

    def forward(self, positions: Array) -> Array:
        principal = matmul(positions - self.mean, self.axes) / self.scales
        return matmul(jnp.stack(_terms(list(principal.T))[0], axis=-1), self.innovations)

    def inverse(self, straight: Array) -> Array:
        p = straight.shape[-1]
        n_wide = min(_N_WIDE, p - 1)
        own = _terms([0.0] * p)[1]
        wide: list[Array] = []

        def predicted(columns: Any) -> Array:
            terms = _terms(wide, n_wide)[0] if wide else [jnp.ones_like(straight[..., 0])]
            return matmul(jnp.stack(terms, axis=-1), self.innovations[: len(terms), columns])

        for k in range(n_wide):
            wide.append((straight[..., k] - predicted(k)) / self.innovations[own[k], k])
        thin = matmul(straight[..., n_wide:] - predicted(slice(n_wide, p)), self.thin_root)
        principal = jnp.concatenate([*(column[..., None] for column in wide), thin], axis=-1)
        return self.mean + matmul(principal * self.scales, self.axes.T)


class _BentTarget(NamedTuple):
    target: Any
    bend: _Bend

    def evaluate(self, key: Array, straight: Array, fallback: Array) -> tuple[Particles, Array]:
        particle, failed = self.target.evaluate(key, self.bend.inverse(straight), self.bend.inverse(fallback))
        return particle._replace(position=straight), failed


def _terms(columns: list[Any], n_wide: int | None = None) -> tuple[list[Any], list[int]]:
    """Monomials, ordered so that those before a coordinate hold only wider ones, and each coordinate's own place."""
    n_wide = min(_N_WIDE, len(columns) - 1) if n_wide is None else n_wide
    terms, own = [0 * columns[0] + 1], []
    for k, column in enumerate(columns):
        own.append(len(terms))
        for degree in range(_DEGREE if k < n_wide else 1):
            for factors in combinations_with_replacement(columns[: k + 1], degree):
                terms.append(math.prod(factors, start=column))
    return terms, own


def _fit(positions: Array, weights: Array) -> _Bend:
    p = positions.shape[1]
    mean = matmul(weights, positions)
    spread = (positions - mean) * jnp.sqrt(weights)[:, None]
    axes = jnp.linalg.eigh(matmul(spread.T, spread))[1][:, ::-1]
    scales = jnp.linalg.norm(matmul(spread, axes), axis=0) + jnp.finfo(positions.dtype).eps
    terms, own = _terms(list((matmul(positions - mean, axes) / scales).T))
    design = jnp.stack(terms, axis=-1) * jnp.sqrt(weights)[:, None]
    identity = jnp.eye(len(terms), dtype=design.dtype)
    root = jnp.linalg.qr(jnp.vstack([design, _RIDGE * identity]), mode="r")
    first_thin = own[min(_N_WIDE, p - 1)]
    innovations = jax.scipy.linalg.solve_triangular(root, identity[:, jnp.array(own)])
    return _Bend(mean, axes, scales, innovations, root[first_thin:, first_thin:])
