"""Automatic emergency braking behind a car that brakes to a stop.

The eight inputs, their ranges and the four channels are those of Carlier (2024), Tables 1.1 and 4.1. The equations
are this package's own, and every switch in them is smooth, so the series can be differentiated in the inputs.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxcal.data.series import Series
from jaxcal.model.noise.errors import coloured

BOUNDS = {
    "ego_speed0": (48.0, 52.0),  # km/h
    "target_speed0": (48.0, 52.0),  # km/h
    "target_braking": (-7.0, -5.0),  # m/s²
    "gap0": (38.0, 42.0),  # m
    "front_efficiency": (0.5, 1.5),  # this and the rest are factors on nominal values
    "rear_efficiency": (0.5, 1.5),
    "latency": (0.9, 1.1),
    "brake_gain": (0.9, 1.1),
}
NOMINAL = {name: (low + high) / 2 for name, (low, high) in BOUNDS.items()}
PRIOR_SD = {name: 0.4 * (high - low) for name, (low, high) in BOUNDS.items()}
PRIORS = {name: stats.truncnorm(-1.25, 1.25, NOMINAL[name], sd) for name, sd in PRIOR_SD.items()}

UNITS = {"ego_speed": "km/h", "ego_accel": "m/s²", "target_speed": "km/h", "gap": "m"}
CHANNELS = tuple(UNITS)
_STEP = 0.02
TIME = np.arange(326) / 50

TRACK_INPUTS = dict(zip(BOUNDS, (50.7, 49.2, -6.3, 40.6, 0.85, 1.15, 1.04, 0.97), strict=True))
"""The inputs behind :func:`track_record`."""
TRACK_NOISE = dict(zip(CHANNELS, (0.12, 0.15, 0.12, 0.06), strict=True))
"""The standard deviation of each of its sensors."""
TRACK_CORRELATION = 0.8
"""The correlation of its noise from one sample to the next."""

_KMH = 3.6
_TARGET_BRAKES_AT = 0.5  # s
_TIME_TO_COLLISION = 1.9  # s, at which the system fires
_LATENCY = 0.3  # s


def series(theta: Array) -> Array:
    """Simulate one test. Pure and traceable.

    Args:
        theta: The inputs in the order of ``BOUNDS``, shape ``(8,)``.

    Returns:
        The channels in the order of ``CHANNELS`` at the times ``TIME``, shape ``(326, 4)``.
    """
    return _drive(theta, 0.0)


def simulate(p: Mapping[str, Any]) -> dict[str, Any]:
    """:func:`series` as a simulator: inputs by name in, ``"time"`` and the channels out. Also traceable."""
    return {"time": TIME, **dict(zip(CHANNELS, _channels([p[name] for name in BOUNDS], 0.0), strict=True))}


def track_record(seed: int = 0, *, perturbed: bool = True) -> Series:
    """A synthetic stand-in for a test on the track: the run at ``TRACK_INPUTS``, with correlated sensor noise.

    Args:
        seed: Seeds the noise.
        perturbed: Add what the simulator lacks: brakes that fade, and a body that pitches under the accelerometer.
    """
    clean = _channels(list(TRACK_INPUTS.values()), float(perturbed))
    shocks = np.random.default_rng(seed).standard_normal((len(CHANNELS), len(TIME)))
    noise = coloured(shocks, TRACK_CORRELATION)
    noisy = {name: np.asarray(clean[k], float) + TRACK_NOISE[name] * noise[k] for k, name in enumerate(CHANNELS)}
    return {"time": TIME.copy(), **noisy}


@jax.jit
def _channels(inputs: list[Array], perturbation: float) -> tuple[Array, ...]:
    return tuple(_drive(jnp.array(inputs), perturbation).T)


def _drive(theta: Array, perturbation: float) -> Array:
    theta = jnp.asarray(theta) * 1.0
    ego0, target0, target_braking, gap0, front, rear, latency, gain = theta
    time = jnp.asarray(TIME, theta.dtype)

    target, _ = _slow_down(target0 / _KMH, -target_braking * _rise(time - _TARGET_BRAKES_AT, 0.3))

    # Until the system fires the ego car holds its speed and the margin only shrinks, so the time for which the
    # margin is positive is the time of firing.
    closing = ego0 / _KMH - target
    margin = gap0 - _integral(closing) - _TIME_TO_COLLISION * closing
    since = time - _integral(jax.nn.sigmoid(margin / 0.4))[-1] - _LATENCY * latency

    # A warning jerk comes before full braking. The rear circuit fills later, and each axle saturates at its grip.
    def axle(efficiency: Array, delay: float, force: float, grip: float) -> Array:
        pressure = gain * (0.3 * _rise(since - delay, 0.2) + 0.7 * _rise(since - delay - 0.4, 0.35))
        return grip * jnp.tanh(efficiency * force * pressure / grip)

    fade = 1 - perturbation * 0.04 * _rise(since - 0.8, 1.5)
    ego, accel = _slow_down(ego0 / _KMH, fade * (axle(front, 0.0, 7.5, 7.4) + axle(rear, 0.08, 3.0, 3.2)))
    pitching = jnp.maximum(since - 0.6, 0.0)
    accel = accel - perturbation * 0.45 * jnp.exp(-2.0 * pitching) * jnp.sin(9.0 * pitching)
    return jnp.stack([_KMH * ego, accel, _KMH * target, gap0 + _integral(target - ego)], axis=-1)


def _rise(time: Array, duration: float) -> Array:
    """A smooth step that goes from 5% at time 0 to 95% after ``duration``."""
    return jax.nn.sigmoid(6 * time / duration - 3)


def _slow_down(speed0: Array, deceleration: Array) -> tuple[Array, Array]:
    """The speed and acceleration of a car whose brakes let go of it as it comes to rest."""
    creep = 0.15  # m/s
    unchecked = (speed0 - _integral(deceleration)) / creep
    return creep * jax.nn.softplus(unchecked), -deceleration * jax.nn.sigmoid(unchecked)


def _integral(rate: Array) -> Array:
    """The running integral over ``TIME``, by the trapezoidal rule."""
    return _STEP * (jnp.cumsum(rate) - (rate + rate[0]) / 2)
