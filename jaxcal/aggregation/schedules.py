"""The step sizes and averages of the convergence theorems. As in Optax, a schedule maps the steps taken to a number."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Schedule = Callable[[Array], ArrayLike]


def decaying_step(convexity: ArrayLike) -> Schedule:
    r"""The step :math:`2 / (\mu (k + 1))` for :math:`k = 1, 2, \dots`, which gives sampled gradients the rate 1/k."""
    return lambda count: 2 / (convexity * (count + 2))


def projected_step(n_experts: int, n_steps: ArrayLike, euclidean_bound: ArrayLike) -> Array:
    r"""The constant step :math:`\sqrt{(1 - 1/M) / K} / B` for projected descent, which needs only convexity."""
    return jnp.sqrt((1 - 1 / n_experts) / n_steps) / euclidean_bound


def mirror_step(n_experts: int, n_steps: ArrayLike, maximum_bound: ArrayLike) -> Array:
    r"""The constant step :math:`\sqrt{2 \log M / K} / G`, whose excess risk is below :math:`G \sqrt{2 \log M / K}`."""
    return jnp.sqrt(2 * jnp.log(n_experts) / n_steps) / maximum_bound


def last_iterate(count: Array) -> Array:
    """No averaging."""
    return jnp.ones_like(count)


def uniform_average(count: Array) -> Array:
    """The plain mean of the iterates."""
    return 1 / (count + 1)


def weighted_average(count: Array) -> Array:
    """The mean of the iterates :math:`W_k`, weighted by :math:`k`."""
    return 2 / (count + 2)


def tail_average(n_steps: int | Array) -> Schedule:
    """The mean of the last half of ``n_steps`` iterates."""
    return lambda count: 1 / jnp.maximum(count + 1 - n_steps // 2, 1)
