"""Checks of a sampler's arguments, made before anything is compiled. Traced values pass unchecked."""

from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.numerics.tracing import is_traced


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


def check_positive(**values: Any) -> None:
    """Refuse values that are not positive and finite."""
    for name, value in values.items():
        if not is_traced(value) and not 0 < float(value) < np.inf:
            raise JaxcalError(f"{name} must be positive and finite, not {value}.")
