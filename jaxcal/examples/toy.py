r"""The toy of Mangeant and Rachdi (2012): a cubic fitted to :math:`Y = \sin X + 0.01\,\varepsilon`.

No cubic is right, so each contrast has a best cubic of its own.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

BOUNDS = np.array([(-1.0, 1.0), (0.0, 2.0), (-0.5, 0.5)])
"""The linear term is positive, because the density of the output fixes the last two only up to a joint sign."""
NOISE = 0.01


def model(x: Array, theta: Array) -> Array:
    r""":math:`\theta_1 + \theta_2 x + \theta_3 x^3`, for a standard normal :math:`x`."""
    return theta[0] + theta[1] * x + theta[2] * x**3


def observe(key: Array, n: int) -> tuple[Array, Array]:
    """``n`` inputs, and the output observed at each."""
    x, noise = jax.random.normal(key, (2, n))
    return x, jnp.sin(x) + NOISE * noise
