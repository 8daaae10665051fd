"""Values and functions that cross into compiled code."""

from collections.abc import Callable
from typing import Any

import jax
from jax.tree_util import Partial


def is_traced(value: Any) -> bool:
    """Whether a value is unknown because a JAX transformation is at work."""
    return isinstance(value, jax.core.Tracer)


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function an argument of ``jit``. A ``Partial`` already is one, and its data are traced."""
    return Partial(function) if jax.tree_util.all_leaves([function]) else function
