"""The first ten minutes of an airliner's climb, as an optimal control problem.

A point mass flies in the standard atmosphere without wind. Its constants are assumed, and typical of a single-aisle
jet. The controls are the speed and the climb rate at 16 times; the thrust follows from the energy that they need.
Trajectories are in the units of ADS-B, so that real climbs can be the references.
"""

from os import PathLike
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import integrate

from jaxcal.analysis.control import ControlSweep, Rollout, penalised_control
from jaxcal.analysis.curves import Curve, as_curve
from jaxcal.analysis.marginals import Marginals
from jaxcal.data.readers import read_table
from jaxcal.numerics.keys import generator

UNITS = {"altitude": "ft", "groundspeed": "kt", "vertical_rate": "ft/min"}
TIME = np.linspace(0.0, 600.0, 61)
KNOTS = TIME[::4]
BOUNDS = (np.array([140.0, 0.0]), np.array([480.0, 4500.0]))
"""The lowest and highest speed and climb rate."""

_FOOT, _KNOT, _GRAVITY = 0.3048, 1852 / 3600, 9.81
_MASS, _WING = 64_000.0, 122.0  # kg, m²
_STATIC_THRUST = 220e3  # N
_FASTEST_EQUIVALENT_SPEED = 350.0  # kt


class Flight(NamedTuple):
    """Where a climb starts and ends."""

    altitudes: Array  #: ft, at the start and the end
    speeds: Array  #: kt, likewise
    distance: Array  #: nautical miles flown


def rollout(flight: Flight, controls: Array) -> Rollout:
    """The fuel in kg, the trajectory and the constraints, for speeds and climb rates ``(16, 2)`` at ``KNOTS``."""
    speed, rate = (jnp.interp(TIME, KNOTS, column) for column in controls.T)
    altitude = flight.altitudes[0] + jnp.cumsum(jnp.pad(_middles(rate) / 60 * np.diff(TIME), (1, 0)))
    h, v, climb = _middles(altitude) * _FOOT, _middles(speed) * _KNOT, _middles(rate) * _FOOT / 60
    thinning = (1 - 2.2558e-5 * h) ** 4.256  # air density over that at sea level
    force = 0.5 * 1.225 * thinning * v**2 * _WING
    drag = force * (0.022 + 0.042 * (_MASS * _GRAVITY / force) ** 2)
    thrust = drag + _MASS * (jnp.diff(speed) * _KNOT / np.diff(TIME) + _GRAVITY * climb / v)
    throttle = thrust / (_STATIC_THRUST * thinning**0.7 * (1 - v / 700))
    fuel = jnp.sum(1.05e-5 * (1 + v / 400) * thrust * np.diff(TIME))
    misses = [
        (altitude[-1] - flight.altitudes[1]) / 1e4,
        *((speed[np.array([0, -1])] - flight.speeds) / 100),
        (jnp.trapezoid(speed, TIME) / 3600 - flight.distance) / 10,
    ]
    margins = [1 - throttle, throttle - 0.07, 1 - v / _KNOT * jnp.sqrt(thinning) / _FASTEST_EQUIVALENT_SPEED]
    values = jnp.stack([altitude, speed, rate], axis=-1)
    return Rollout(fuel, jnp.asarray(TIME), values, jnp.stack(misses), jnp.concatenate(margins))


def flight_like(climb: Curve) -> Flight:
    """The ends and the distance of a recorded climb, whose time starts at 0."""
    altitude, speed, _ = climb.at(TIME).T
    speed = speed.clip(BOUNDS[0][0], BOUNDS[1][0])  # a record may begin on the runway
    return Flight(*map(jnp.asarray, (altitude[[0, -1]], speed[[0, -1]], np.trapezoid(speed, TIME) / 3600)))


def optimise(flight: Flight, marginals: Marginals, weights: np.ndarray) -> ControlSweep:
    """The climbs that minimise fuel less each weight, in kg, times the score. It starts from the mean reference."""
    return penalised_control(Partial(rollout, flight), marginals, marginals.mean.at(KNOTS)[:, 1:], BOUNDS, weights)


def recorded_climbs(path: str | PathLike[str]) -> list[Curve]:
    """The first ten minutes of each flight in a table of ADS-B reports.

    It needs the columns ``icao24``, ``callsign``, ``timestamp`` (ms) and those of ``UNITS``, as the ``traffic``
    package names them. Flights with under half of their speeds are left out.
    """
    climbs = []
    for _, rows in read_table(path).groupby(["icao24", "callsign"]):
        time = (rows["timestamp"] - rows["timestamp"].min()) / 1000
        rows = rows.loc[time <= TIME[-1], list(UNITS)]
        if rows["groundspeed"].notna().mean() > 0.5:
            climbs.append(as_curve((time[rows.index], rows)))
    return climbs


def simulated_climbs(key: Array, n: int) -> list[Curve]:
    """Synthetic stand-ins for recorded climbs, each at its own times: a speed limit low down, then acceleration."""
    rng = generator(key)
    climbs = []
    for _ in range(n):
        time = np.sort(np.append(rng.uniform(0, TIME[-1], 100), TIME[[0, -1]]))
        early, late = rng.normal([100, 290], [18, 35])
        stages = [0, early - 40, early + 50, late - 30, late + 50, TIME[-1]]
        speed = np.interp(time, np.sort(stages), rng.normal([158, 170, 265, 290, 355, 405], [6, 7, 9, 9, 13, 15]))
        vigour = rng.normal(1, 0.1) + 0.08 * np.sin(time / rng.uniform(25, 60) + rng.uniform(0, 2 * np.pi))
        pauses = 900 * np.exp(-(((time - early) / 45) ** 2)) + 800 * np.exp(-(((time - late) / 40) ** 2))
        rate = vigour * (2600 - 1.4 * time - pauses)
        altitude = rng.normal(500, 120) + integrate.cumulative_trapezoid(rate / 60, time, initial=0)
        climbs.append(Curve(time, np.column_stack([altitude, speed, rate])))
    return climbs


def _middles(values: Array) -> Array:
    return (values[1:] + values[:-1]) / 2
