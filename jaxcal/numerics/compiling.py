"""``jit`` for long programs of small steps, whose compiling takes far longer than their running."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax

from jaxcal.numerics.tracing import is_traced

Function = TypeVar("Function", bound=Callable[..., Any])

# XLA's older code generator for the CPU takes up to half as long over such programs. They run as fast, unless they
# spend their time on random numbers.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False}
_probe = jax.jit(lambda: None, compiler_options=_OPTIONS)


def quick_jit(function: Function, **settings: Any) -> Function:
    """``jax.jit(function, **settings)``, which compiles sooner when it is called outside any transformation."""
    plain, quick = jax.jit(function, **settings), jax.jit(function, compiler_options=_OPTIONS, **settings)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        is_transformed = any(map(is_traced, jax.tree.leaves(arguments)))
        return (quick if not is_transformed and _takes_options() else plain)(*arguments)

    return cast(Function, call)


def _takes_options() -> bool:
    """JAX refuses compiler options inside another ``jit``, and XLA refuses those that its version lacks."""
    try:
        _probe()
    except (ValueError, jax.errors.JaxRuntimeError):
        return False
    return True
