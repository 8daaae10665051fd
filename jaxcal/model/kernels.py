"""Stationary covariance functions, written on squared distances so that any metric can feed them."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_MATERN_POLYNOMIALS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1 / 3, 1.0, 1.0), 3.5: (1 / 15, 2 / 5, 1.0, 1.0)}


def squared_distances(a: ArrayLike, b: ArrayLike) -> Array:
    """Squared Euclidean distances from points ``(..., p)`` to points ``(m, p)``, shape ``(..., m)``.

    They come from differences, which stay exact for near points where the expanded square cancels.
    """
    return jnp.sum((jnp.asarray(a)[..., None, :] - jnp.asarray(b)) ** 2, axis=-1)


def rbf(squared: ArrayLike) -> Array:
    r"""The squared-exponential correlation :math:`\exp(-r^2 / 2)`, elementwise from :math:`r^2`."""
    return jnp.exp(-0.5 * jnp.asarray(squared))


def matern(squared: ArrayLike, nu: float = 2.5) -> Array:
    r"""The Matérn correlation, elementwise from :math:`r^2`, with a finite gradient at zero.

    .. math:: k_{5/2} = (1 + s + s^2 / 3) e^{-s}, \quad s = \sqrt{2 \nu} \, r

    Args:
        squared: Squared distances in units of the length scale, any shape.
        nu: The smoothness: 0.5, 1.5, 2.5 or 3.5.

    References:
        Rasmussen and Williams (2006), *Gaussian Processes for Machine Learning*, section 4.2.
    """
    if nu not in _MATERN_POLYNOMIALS:
        raise ValueError(f"nu must be one of {list(_MATERN_POLYNOMIALS)}, not {nu}.")
    apart = jnp.asarray(squared) != 0
    s = jnp.where(apart, jnp.sqrt(2 * nu * jnp.where(apart, squared, 1.0)), 0.0)
    leading, *rest = _MATERN_POLYNOMIALS[nu]
    polynomial = jnp.full_like(s, leading)
    for coefficient in rest:
        polynomial = polynomial * s + coefficient
    return polynomial * jnp.exp(-s)
