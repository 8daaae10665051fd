"""Checks of a sampler's arguments, made before anything is compiled. Traced values pass unchecked."""

from typing import TypeVar

import jax
import numpy as np
from jax import Array

from jaxcal.errors import JaxcalError
from jaxcal.numerics.tracing import is_traced

Result = TypeVar("Result")


def check_counts(minimum: int = 1, **counts: int) -> None:
    """Refuse sizes that are not whole numbers of at least ``minimum``."""
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < minimum:
            raise JaxcalError(f"{name} must be a whole number of at least {minimum}, not {count!r}.")


def check_fractions(**fractions: float) -> None:
    """Refuse values outside (0, 1)."""
    for name, fraction in fractions.items():
        if not is_traced(fraction) and not 0 < fraction < 1:
            raise JaxcalError(f"{name} must lie strictly between 0 and 1, not {fraction!r}.")


def check_positive(**values: float | Array) -> None:
    """Refuse values that are not positive and finite."""
    for name, value in values.items():
        if not is_traced(value) and not 0 < float(value) < np.inf:
            raise JaxcalError(f"{name} must be positive and finite, not {value}.")


def without_gradient(result: Result) -> Result:
    """A sampler's result, which explains itself if ``grad`` tries to pass through it."""
    return _opaque(result) if any(map(is_traced, jax.tree.leaves(result))) else result


@jax.custom_vjp
def _opaque(result: Result) -> Result:
    return result


def _refuse(_: None, cotangent: object) -> tuple:
    raise JaxcalError(
        "grad cannot pass through a sampler, whose accepting and resampling jump as its inputs change. Put "
        "jax.lax.stop_gradient on the result. The gradient of the log evidence is then the weighted mean, over the "
        "draws, of the gradient of the log-density."
    )


_opaque.defvjp(lambda result: (result, None), _refuse)
