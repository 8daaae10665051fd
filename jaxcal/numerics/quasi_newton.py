"""SciPy's L-BFGS-B, for objectives that are evaluated thousands of times on small arrays."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize
from threadpoolctl import ThreadpoolController

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_thread_pools = cache(ThreadpoolController)


def minimise(objective: Objective, start: np.ndarray, bounds: Any = None, **options: Any) -> tuple[np.ndarray, float]:
    """A local minimum and its value. ``objective`` returns a value and its gradient, and ``options`` are SciPy's."""
    # BLAS threads spin between calls, and would take the cores from XLA's.
    with _thread_pools().limit(limits=1, user_api="blas"):
        found = optimize.minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
    return found.x, found.fun
