"""Fits with integers or choices. Each seed draws its own truth and its own noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import signal, special

from jaxcal import Parameter

TIME = np.linspace(0, 40, 161)
RAIN = np.exp(-((TIME - 4) ** 2) / 4) + 0.6 * np.exp(-((TIME - 18) ** 2) / 2)
NOISE = 0.02  # of the output's standard deviation


class Task(NamedTuple):
    output: Callable[[dict[str, Any]], np.ndarray]
    parameters: dict[str, Parameter]

    def simulate(self, p: dict[str, Any]) -> dict[str, np.ndarray]:
        return {"time": TIME, "y": self.output(p)}

    def draw(self, seed: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A truth, with its real parameters away from their bounds, and its measurements."""
        rng, truth = np.random.default_rng(seed), {}
        for name, one in self.parameters.items():
            if one.choices:
                truth[name] = one.choices[rng.integers(len(one.choices))]
            else:
                value = np.interp(rng.uniform(0.1, 0.9), [0, 1], one.prior)
                truth[name] = round(value) if one.integer else value
        clean = self.output(truth)
        return truth, {"time": TIME, "y": rng.normal(clean, NOISE * clean.std())}


def catchment(p: dict[str, Any]) -> np.ndarray:
    """Rain through a row of linear reservoirs, after a delay of whole samples."""
    response = np.diff(special.gammainc(p["tanks"], np.append(TIME, 41) / p["residence"]))
    return p["runoff"] * np.convolve(np.r_[np.zeros(p["delay"]), RAIN], response)[: len(TIME)] + p["base"]


def coast_down(p: dict[str, Any]) -> np.ndarray:
    """A flywheel that slows under friction and one of four laws of drag."""
    power = {"viscous": 1.0, "transitional": 1.5, "turbulent": 2.0, "wave": 3.0}[p["drag"]]
    speeds = [p["speed"]]
    for _ in TIME[1:]:
        speeds.append(max(speeds[-1] - 0.25 * (p["friction"] + p["coefficient"] * (speeds[-1] / 20) ** power), 0))
    return np.array(speeds)


def sensor(p: dict[str, Any]) -> np.ndarray:
    """A filter of unknown family and order, behind one of three saturations."""
    design = {"butterworth": signal.butter, "bessel": signal.bessel}[p["family"]]
    limit = {"clip": lambda x: np.minimum(x, 1), "tanh": np.tanh, "rational": lambda x: x / (1 + x)}[p["limit"]]
    return p["gain"] * signal.lfilter(*design(p["order"], p["cutoff"]), limit(p["drive"] * RAIN))


TASKS = {
    "catchment": Task(
        catchment,
        {
            "tanks": Parameter((1, 10), integer=True),
            "delay": Parameter((0, 20), integer=True),
            "residence": Parameter((0.3, 2)),
            "runoff": Parameter((0.2, 1)),
            "base": Parameter((0, 0.1)),
        },
    ),
    "coast-down": Task(
        coast_down,
        {
            "drag": Parameter(choices=["viscous", "transitional", "turbulent", "wave"]),
            "speed": Parameter((20, 35)),
            "friction": Parameter((0.02, 0.3)),
            "coefficient": Parameter((0.3, 2)),
        },
    ),
    "sensor": Task(
        sensor,
        {
            "family": Parameter(choices=["butterworth", "bessel"]),
            "limit": Parameter(choices=["clip", "tanh", "rational"]),
            "order": Parameter((1, 6), integer=True),
            "cutoff": Parameter((0.05, 0.3)),
            "drive": Parameter((1, 4)),
            "gain": Parameter((0.5, 2)),
        },
    ),
}
