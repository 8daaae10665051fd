"""Linear bases for series: plain, functional and sparse principal components."""

from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Basis(NamedTuple):
    """An affine map between series of ``n_times`` values and ``k`` scores."""

    mean: Array
    """Shape ``(n_times,)``."""
    encoder: Array
    """Rows that give the scores, shape ``(k, n_times)``."""
    components: Array
    """Rows that the scores multiply, shape ``(k, n_times)``."""
    variances: Array
    """The sample variance of each score, shape ``(k,)``."""

    def encode(self, series: ArrayLike) -> Array:
        """Series ``(..., n_times)`` to scores ``(..., k)``."""
        return (series - self.mean) @ self.encoder.T

    def decode(self, scores: ArrayLike) -> Array:
        """Scores ``(..., k)`` to series ``(..., n_times)``."""
        return self.mean + scores @ self.components


@partial(jax.jit, static_argnames="n_components")
def pca(series: Array, n_components: int) -> Basis:
    r"""The leading eigenvectors of :math:`Y_c^\top Y_c / (n - 1)`, each with its largest entry positive.

    Args:
        series: Shape ``(n, n_times)``.
        n_components: How many to keep. There are at most ``min(n, n_times)``.

    References:
        Carlier (2024), section 2.5.1.
    """
    return principal_components(series, n_components, jnp)


def principal_components(series: Any, n_components: int, xp: ModuleType) -> Basis:
    """:func:`pca` by NumPy or ``jax.numpy``. For a single use, NumPy is done before JAX has compiled."""
    mean = series.mean(axis=0)
    _, singular, rows = xp.linalg.svd(series - mean, full_matrices=False)
    rows = rows[:n_components]
    rows = rows * xp.sign(xp.take_along_axis(rows, xp.abs(rows).argmax(axis=1, keepdims=True), axis=1))
    return Basis(mean, rows, rows, singular[:n_components] ** 2 / max(len(series) - 1, 1))


@partial(jax.jit, static_argnames="n_components")
def functional_pca(series: Array, weights: Array, n_components: int) -> Basis:
    r"""Eigenfunctions of the covariance operator, orthonormal under :math:`\langle f, g \rangle = \sum_t q_t f_t g_t`.

    Unlike plain components, they do not depend on where the time grid is dense.

    Args:
        series: Shape ``(n, n_times)``.
        weights: Positive quadrature weights :math:`q`, shape ``(n_times,)``.
        n_components: How many to keep.

    References:
        Carlier (2024), section 2.5.2.
    """
    root = jnp.sqrt(weights)
    plain = pca(series * root, n_components)
    return Basis(plain.mean / root, plain.encoder * root, plain.components / root, plain.variances)


@partial(jax.jit, static_argnames=("n_components", "n_nonzero", "n_steps"))
def sparse_pca(series: Array, n_components: int, n_nonzero: int, n_steps: int = 50) -> Basis:
    r"""Unit vectors with at most ``n_nonzero`` entries that, in turn, maximise :math:`v^\top C v`.

    Each is the best of eight local optima, found by truncated power steps on what the earlier ones leave, from its
    leading eigenvector and from single times. They are not orthogonal, so the scores are least-squares coefficients.

    Args:
        series: Shape ``(n, n_times)``.
        n_components: How many to find.
        n_nonzero: The size of each support. With ``n_times`` this is :func:`pca`.
        n_steps: Power steps for the start, and again for the truncated search.

    References:
        Yuan and Zhang (2013), *Truncated power method for sparse eigenvalue problems*.
    """
    dense = pca(series, n_components)
    centred = series - dense.mean
    n_times = series.shape[1]
    single_times = jax.nn.one_hot(jnp.arange(7) * n_times // 7, n_times, dtype=centred.dtype)

    def unit(v: Array) -> Array:
        return v / jnp.maximum(jnp.linalg.norm(v), jnp.finfo(v.dtype).tiny)

    def truncate(v: Array) -> Array:
        _, support = jax.lax.top_k(jnp.abs(v), min(n_nonzero, len(v)))
        return unit(jnp.zeros_like(v).at[support].set(v[support]))

    def next_component(rest: Array, start: Array) -> tuple[Array, Array]:
        v = jax.lax.fori_loop(0, n_steps, lambda _, v: unit(rest @ v @ rest), start)
        found = jax.lax.fori_loop(
            0, n_steps, lambda _, vs: jax.vmap(truncate)(vs @ rest.T @ rest), jnp.vstack([truncate(v), single_times])
        )
        v = found[jnp.argmax(jnp.linalg.norm(rest @ found.T, axis=0))]
        return rest - jnp.outer(rest @ v, v), v * jnp.sign(v[jnp.abs(v).argmax()])

    _, components = jax.lax.scan(next_component, centred, dense.components)
    encoder = jnp.linalg.pinv(components).T
    return Basis(dense.mean, encoder, components, jnp.var(centred @ encoder.T, axis=0, ddof=1))


def quadrature_weights(times: ArrayLike) -> Array:
    """Trapezoid weights that sum to one, for increasing times of shape ``(n_times,)``."""
    times = jnp.asarray(times)
    if len(times) == 1:
        return jnp.ones(1, jnp.result_type(times, float))
    steps = jnp.diff(times)
    return (jnp.pad(steps, (0, 1)) + jnp.pad(steps, (1, 0))) / (2 * steps.sum())
