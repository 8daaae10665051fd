"""How the optimal weights move with the data."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.aggregation.inputs import Grid
from jaxcal.aggregation.risk import error_moments, exact_gradient
from jaxcal.aggregation.smoothing import smooth_moments

_LEAST_BANDWIDTH = 1e-9  # smooths nothing, like 0, but has a finite derivative


def weights_tangent(
    weights: Array, grids: Sequence[Grid], data: Sequence[Array], tangents: Sequence[Array], *, smoothed: bool
) -> Array:
    r"""The change of the exact ``weights`` for a change of ``data``: the predictions, targets and bandwidth.

    On its support the gradient :math:`C w` is constant, so :math:`P C P \, dw = -P \, dC \, w`, where :math:`P`
    projects on the directions in the support that sum to zero.
    """

    def moments_of(predictions: Array, targets: Array, bandwidth: Array) -> Array:
        moments = error_moments((predictions - targets[..., None]).astype(weights.dtype))
        if not smoothed:
            return moments
        bandwidth = jnp.maximum(bandwidth, _LEAST_BANDWIDTH)
        # Copies, because JAX gives one NumPy array one precision, and the fit took these in float64.
        parts = ((moments[part], *(values.astype(weights.dtype) for values in grid)) for part, *grid in grids)
        return jnp.concatenate([smooth_moments(*part, bandwidth) for part in parts])

    moments, change = jax.jvp(moments_of, tuple(data), tuple(tangents))
    support = (weights > 0).astype(weights.dtype)
    shares = support / support.sum(axis=-1, keepdims=True)
    projection = support[..., None] * (jnp.eye(weights.shape[-1], dtype=weights.dtype) - shares[:, None])
    with jax.default_matmul_precision("highest"):
        # A unit curvature outside that subspace makes the system regular, and leaves its solution alone.
        size = jnp.einsum("tii,ti->t", moments, shares)[:, None, None]
        size = jnp.where(size > 0, size, 1)
        curvature = projection @ moments @ projection / size + jnp.eye(weights.shape[-1], dtype=size.dtype) - projection
        response = jnp.linalg.pinv(curvature, hermitian=True) @ projection / size
        return -jnp.einsum("tij,tj->ti", response, exact_gradient(change, weights))
