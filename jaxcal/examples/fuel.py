"""The specific fuel consumption (SFC) of an airliner, from the fuel burnt on 32 cruises.

The masses are those of Mangeant and Rachdi (2012). The model is the standard Breguet equation. **Every constant and
input range here is assumed**: the slides give none, so no estimate from this example is a published value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

MASSES = np.array(
    [
        [7918, 7671, 7719, 7839, 7912, 7963, 7693, 7815],
        [7872, 7679, 8013, 7935, 7794, 8045, 7671, 7985],
        [7755, 7658, 7684, 7658, 7690, 7700, 7876, 7769],
        [8058, 7710, 7746, 7698, 7666, 7749, 7764, 7667],
    ],
    dtype=float,
).ravel()
"""Observed fuel masses, in kg."""

ASSUMED_DRY_MASS = 42_600.0 + 19_900.0  # kg, empty plus payload
ASSUMED_RANGE = 3000.0  # km
ASSUMED_GRAVITY = 9.8  # m/s²
ASSUMED_INPUTS = {"speed": (226.0, 234.0), "lift_to_drag": (18.7, 19.05), "scatter": stats.norm()}
"""The cruise speed in m/s and the lift-to-drag ratio, both uniform, and the standard normal that varies the SFC."""

PARAMETERS = {"sfc": (15.0, 20.0), "sfc_sd": (0.0, 1.0)}
"""The mean and standard deviation of the SFC, in mg/(N·s). A fixed SFC cannot give the two largest masses."""


def fuel_mass(p: Mapping[str, Any]) -> Any:
    """The fuel burnt, in kg, for the parameters and the random inputs by name. Traceable."""
    sfc = p["sfc"] + p["sfc_sd"] * p["scatter"]
    exponent = 1e-3 * sfc * ASSUMED_GRAVITY * ASSUMED_RANGE / (p["speed"] * p["lift_to_drag"])
    return ASSUMED_DRY_MASS * (np.e**exponent - 1)
