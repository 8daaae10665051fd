"""The next rise in temperature, for the tempering samplers that are written in NumPy."""

import numpy as np
from scipy.optimize import brentq

_KEPT_SHARE = 0.25


def next_step(gains: np.ndarray, most: float) -> float:
    """The longest step, up to ``most``, whose weights ``exp(step * gains)`` keep a quarter of the effective sample."""
    gains = gains - gains.max()

    def spare(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * gains)
        return weights.sum() ** 2 / (weights @ weights) - _KEPT_SHARE * len(gains)

    if spare(np.log(most)) >= 0 or spare(-60.0) <= 0:
        return most
    return float(np.exp(brentq(spare, -60.0, np.log(most), xtol=0.01)))
