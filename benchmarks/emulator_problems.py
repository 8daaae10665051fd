"""Simulators and scores that the emulator benchmarks share. Each simulator takes arrays of parameters."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxcal
from benchmarks import problems
from benchmarks.problems import surrogates

Runs = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]


def epidemic(p: dict) -> dict:
    """An outbreak (SEIR) in which contacts are cut from a given day: a smooth peak that moves and changes size."""
    step, rows = 0.25, []
    exposed = 10 ** p["log_seed"]
    susceptible, infectious = 1 - exposed, np.zeros_like(exposed)
    for day in np.arange(0, 200, step):
        cut = p["cut"] / (1 + np.exp((p["cut_day"] - day) / 2))
        new = p["r0"] / p["infectious_days"] * (1 - cut) * susceptible * infectious
        onset = exposed / p["latent_days"]
        susceptible, exposed = susceptible - step * new, exposed + step * (new - onset)
        infectious = infectious + step * (onset - infectious / p["infectious_days"])
        rows.append((infectious, susceptible))
    infectious, susceptible = np.moveaxis(np.array(rows[::4]), 0, -1)
    return {"time": np.arange(200.0), "infectious": infectious, "susceptible": susceptible}


def suspension(p: dict) -> dict:
    """A quarter car with a hardening spring that crosses a bump: ringing whose frequency depends on the parameters."""
    step, rows = 0.001, []
    body = wheel = body_speed = wheel_speed = np.zeros_like(p["mass"])
    for now in np.arange(0, 2.5, step):
        road = 0.06 * np.sin(np.pi * np.clip(p["speed"] * now - 1.5, 0, 1)) ** 2
        travel = wheel - body
        force = p["spring"] * travel * (1 + p["hardening"] * travel**2) + p["damper"] * (wheel_speed - body_speed)
        body_speed = body_speed + step * force / p["mass"]
        wheel_speed = wheel_speed + step * (p["tyre"] * (road - wheel) - force) / 40
        body, wheel = body + step * body_speed, wheel + step * wheel_speed
        rows.append((force / p["mass"], travel))
    acceleration, travel = np.moveaxis(np.array(rows[::5]), 0, -1)
    return {"time": np.arange(500) / 200, "acceleration": acceleration, "travel": travel}


class Own(NamedTuple):
    simulate: Callable[[dict], dict]
    bounds: dict[str, tuple[float, float]]


OWN = {
    "epidemic": Own(
        epidemic,
        {
            "r0": (1.8, 4.0),
            "latent_days": (2, 6),
            "infectious_days": (3, 8),
            "log_seed": (-5, -3),
            "cut": (0, 0.6),
            "cut_day": (20, 80),
        },
    ),
    "suspension": Own(
        suspension,
        {
            "mass": (250, 450),
            "spring": (15e3, 35e3),
            "hardening": (0, 300),
            "damper": (600, 2500),
            "tyre": (150e3, 250e3),
            "speed": (3, 8),
        },
    ),
}


def sample(name: str, n: int, seed: int) -> Runs:
    """The runs that ``surrogates.sample`` draws, made in one call where the simulator allows it."""
    problem = OWN[name] if name in OWN else problems.PROBLEMS[name]()
    if name.startswith(("acc", "tanks")):
        return surrogates.sample(problem, n, seed)
    rng = np.random.default_rng(seed)
    inputs = {key: rng.uniform(low, high, n) for key, (low, high) in problem.bounds.items()}
    return inputs, {key: np.ascontiguousarray(values) for key, values in problem.simulate(inputs).items()}


def train(runs: Runs, model: Any) -> tuple[Any, float]:
    """An emulator, and the CPU seconds that it took."""
    start = time.process_time()
    return jaxcal.emulate(*runs, model=model, seed=0), time.process_time() - start


def coverage(emulator: Any, inputs: dict, exact: dict) -> float:
    """The percentage of the exact values that the 90% intervals hold."""
    intervals = emulator.interval(inputs, 0.9).items()
    return 100 * np.mean([np.mean((low <= exact[name]) & (exact[name] <= high)) for name, (low, high) in intervals])
