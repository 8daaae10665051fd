r"""The risk :math:`\frac12 E \int (W(t)^T F(t) - y(t))^2 dt` of a blend, its gradients and its constants.

Weights that sum to one make it a quadratic form in the errors :math:`e = F - y`, of shape ``(n, T, M)``.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError
from jaxcal.numerics.chunks import map_chunks


class Constants(NamedTuple):
    """What the convergence theorems assume, at each time. Every field has shape ``(T,)``."""

    convexity: Array
    r""":math:`\mu`, the least eigenvalue of :math:`C(t)` on the directions that sum to zero."""
    smoothness: Array
    r""":math:`\nu`, the greatest."""
    euclidean_bound: Array
    """:math:`B`, which bounds the root mean square of a sampled gradient's length."""
    maximum_bound: Array
    """:math:`G`, the same for its largest entry."""


def times_in_cache(entries: int) -> int:
    """How many times a CPU should work on at once, when each takes that many numbers."""
    return min(256, max(1, 2**16 // entries))


def blend(weights: ArrayLike, predictions: ArrayLike) -> Array:
    r"""The aggregate prediction :math:`\sum_j W_j(t) F_j(t)`.

    Args:
        weights: Shape ``(T, M)``.
        predictions: Shape ``(..., T, M)``.

    Returns:
        Shape ``(..., T)``.
    """
    weights, predictions = jnp.asarray(weights), jnp.asarray(predictions)
    if weights.shape[-2:] != predictions.shape[-2:]:
        raise JaxcalError(
            f"Weights of shape {weights.shape} cannot blend predictions of shape {predictions.shape}. "
            "Both must end in (times, experts)."
        )
    return jnp.sum(weights * predictions, axis=-1)


@jax.jit
def error_moments(errors: Array, shares: Array | None = None) -> Array:
    """The second moments :math:`C(t) = E[e(t) e(t)^T]`, shape ``(T, M, M)``.

    Args:
        errors: Predictions minus targets, shape ``(n, T, M)``.
        shares: The probability of each scenario, shape ``(n,)``; equal by default.
    """
    chex.assert_rank(errors, 3)
    if shares is not None:
        chex.assert_shape(shares, errors.shape[:1])
    roots = len(errors) ** -0.5 if shares is None else jnp.sqrt(shares)[:, None]

    def gram(chunk: Array) -> Array:
        chunk = chunk.swapaxes(0, 1) * roots
        return jnp.einsum("tni,tnj->tij", chunk, chunk, precision="highest")

    return map_chunks(gram, errors, cpu_rows=times_in_cache(errors[:, 0].size), axis=1)


def exact_gradient(moments: Array, weights: Array) -> Array:
    """The risk's gradient :math:`C(t) W(t)`, from moments ``(T, M, M)`` and weights ``(T, M)``."""
    chex.assert_shape(moments, (..., n_experts := weights.shape[-1], n_experts))
    if n_experts <= 8:  # too small to pay for a call to a matrix library
        return reduce(jnp.add, (moments[..., j, :] * weights[..., j, None] for j in range(n_experts)))
    return jnp.einsum("...ij,...j->...i", moments, weights, precision="highest")


def sampled_gradient(errors: Array, weights: Array) -> Array:
    """The mean of :math:`(W^T e) e` over a batch of scenarios' errors ``(batch, T, M)``: an unbiased gradient."""
    chex.assert_shape(errors, (None, *weights.shape))
    if len(errors) == 1:  # XLA fuses more without the batch axis
        return blend(weights, errors[0])[..., None] * errors[0]
    return jnp.mean(blend(weights, errors)[..., None] * errors, axis=0)


def path_gradient(risk: Callable[[Array], Array], weights: Array, quadrature: Array) -> Array:
    """The :math:`L^2` gradient of any discretised risk, so that a step size means the same on every grid.

    Args:
        risk: Maps weights ``(T, M)`` to a scalar, integrating over time with ``quadrature``.
        weights: Shape ``(T, M)``.
        quadrature: Shape ``(T,)``. Automatic differentiation multiplies each row by it, so it is divided out.
    """
    chex.assert_shape(weights, (*quadrature.shape, None))
    return jax.grad(risk)(weights) / quadrature[:, None]


def optimality_gap(gradient: Array, weights: Array) -> Array:
    r"""The gap :math:`w^T g - \min_j g_j` of each row. For an exact gradient it bounds the excess risk at that time."""
    chex.assert_equal_shape([gradient, weights])
    return jnp.sum(weights * gradient, axis=-1) - gradient.min(axis=-1)


def gradient_bounds(errors: Array) -> tuple[Array, Array]:
    """:math:`B` and :math:`G` of :class:`Constants`, for errors ``(n, T, M)``."""
    residual = jnp.abs(errors).max(axis=-1)  # no blend is further off than the worst expert
    # The updates ignore multiples of the vector of ones, so only the spread between experts counts.
    length = jnp.linalg.norm(errors - errors.mean(axis=-1, keepdims=True), axis=-1)
    largest = jnp.ptp(errors, axis=-1) / 2
    return jnp.sqrt(jnp.mean((residual * length) ** 2, 0)), jnp.sqrt(jnp.mean((residual * largest) ** 2, 0))


@jax.jit
def risk_constants(errors: Array) -> Constants:
    """The constants of the empirical risk, for errors ``(n, T, M)`` of two or more experts."""
    spread = errors - errors.mean(axis=-1, keepdims=True)
    eigenvalues = jnp.maximum(jnp.linalg.eigvalsh(error_moments(spread)), 0)  # the first belongs to the vector of ones
    return Constants(eigenvalues[:, 1], eigenvalues[:, -1], *gradient_bounds(errors))
