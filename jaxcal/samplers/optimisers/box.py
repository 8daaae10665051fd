"""What the minimisers share: a loss on the unit cube, with NaN as infinity."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError
from jaxcal.numerics.tracing import as_pytree, is_traced, scalar
from jaxcal.samplers.target import full_precision


class Optimum(NamedTuple):
    """The best point found."""

    position: Array  #: Shape ``(p,)``.
    value: Array  #: The loss there. Infinite if it failed everywhere.
    n_evaluations: Array  #: Calls of the loss, over all starts.


class Box(NamedTuple):
    loss: Callable[[Array], Array]
    lower: Array
    upper: Array
    start: Array  # in the unit cube

    def position(self, unit: Array) -> Array:
        position = self.lower + unit * (self.upper - self.lower)
        return position + jax.lax.stop_gradient(jnp.clip(position, self.lower, self.upper) - position)

    def value(self, unit: Array) -> Array:
        with full_precision():
            value = scalar(self.loss(self.position(unit)), "The loss").astype(unit.dtype)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def starts(self, key: Array, n: int) -> Array:
        return jax.random.uniform(key, (n, len(self.start)), self.start.dtype).at[0].set(self.start)

    def best(self, units: Array, values: Array, counts: Array) -> Optimum:
        return Optimum(self.position(units[jnp.argmin(values)]), values.min(), counts.sum())


def box_of(loss: Callable[[Array], Array], lower: ArrayLike, upper: ArrayLike, start: ArrayLike | None) -> Box:
    low, high = jnp.broadcast_arrays(jnp.atleast_1d(jnp.asarray(lower)) * 1.0, jnp.asarray(upper) * 1.0)
    if not is_traced(high) and not np.all(np.isfinite(high - low) & (low <= high)):
        raise JaxcalError(f"The bounds must be finite, with lower at most upper, not {low} and {high}.")
    unit = (
        jnp.full_like(low, 0.5) if start is None else (jnp.asarray(start) - low) / jnp.where(high > low, high - low, 1)
    )
    return Box(as_pytree(loss), low, high, jnp.clip(unit, 0, 1))
