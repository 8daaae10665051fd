"""Linear interpolation at fixed times, with the indices found once."""

from typing import Any

import numpy as np

from jaxcal.data.series import resample


def places_in(grid: np.ndarray, times: np.ndarray, channel: str) -> np.ndarray:
    """Measured times as fractional indices into a simulated grid. Raises ``NotCovered``."""
    return resample({"time": grid, channel: np.arange(len(grid), dtype=float)}, channel, times)


def at_places(values: Any, places: np.ndarray) -> Any:
    """Interpolate the last axis of a NumPy or traced array."""
    if np.array_equal(places, np.arange(values.shape[-1])):
        return values
    below, above = values[..., np.floor(places).astype(int)], values[..., np.ceil(places).astype(int)]
    return below + (places % 1) * (above - below)
