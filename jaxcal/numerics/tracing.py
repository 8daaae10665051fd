"""Values and functions that cross into compiled code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError


def is_traced(value: Any) -> bool:
    """Whether a value is unknown because a JAX transformation is at work."""
    return isinstance(value, jax.core.Tracer)


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function an argument of ``jit``. A ``Partial`` already is one, and its data are traced."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function


def scalar(value: Array, name: str) -> Array:
    """Refuse a user's function that returns more than one number for one point."""
    if jnp.size(value) != 1:
        raise JaxcalError(f"{name} must return one number for one point, not shape {jnp.shape(value)}. Sum its terms.")
    return jnp.reshape(value, ())
