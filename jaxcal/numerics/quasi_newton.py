"""SciPy's L-BFGS-B, for objectives that are evaluated thousands of times on small arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from jaxcal.numerics.blas import one_blas_thread

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


def minimise(objective: Objective, start: np.ndarray, bounds: Any = None, **options: Any) -> tuple[np.ndarray, float]:
    """A local minimum and its value. ``objective`` returns a value and its gradient, and ``options`` are SciPy's."""
    with one_blas_thread():
        found = optimize.minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return found.x, found.fun
