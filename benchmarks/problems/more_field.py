"""Further families with many optima, twins or odd noise. `field.judge` scores them too."""

import numpy as np
from scipy.signal import lfilter

from benchmarks.problems.field import STEP_BOUNDS, Case, noisy, step_response


def echo(seed: int) -> Case:
    """A broadband signal arrives twice, each time with its own delay."""
    t, known = np.arange(800) * 0.01, np.arange(-600, 800) * 0.01
    sent = lfilter([0.3], [1, -0.7], np.random.default_rng(5).standard_normal(known.size))

    def simulate(p):
        return {"time": t, "y": sum(p[f"size{i}"] * np.interp(t - p[f"delay{i}"], known, sent) for i in (1, 2))}

    return noisy(simulate, {"size1": (1, 2), "delay1": (0, 1), "size2": (0.3, 0.8), "delay2": (1.5, 3)}, seed, 0.1)


def chirp(seed: int) -> Case:
    """A dying tone whose frequency rises."""
    t = np.linspace(0, 4, 600)

    def simulate(p):
        phase = 2 * np.pi * (p["hertz"] * t + p["sweep"] * t**2 / 2)
        return {"time": t, "y": p["size"] * np.exp(-p["decay"] * t) * np.sin(phase)}

    return noisy(simulate, {"size": (0.5, 2), "decay": (0, 0.6), "hertz": (1, 6), "sweep": (0, 3)}, seed, 0.1)


def valve(seed: int) -> Case:
    """A valve opens briefly, at any time in a long record."""
    t = np.linspace(0, 100, 500)

    def simulate(p):
        opened, shut = (-np.expm1(-np.maximum(t - at, 0) / p["lag"]) for at in (p["at"], p["at"] + p["length"]))
        return {"time": t, "y": p["gain"] * (opened - shut)}

    return noisy(simulate, {"gain": (1, 3), "at": (5, 85), "length": (2, 8), "lag": (0.3, 2)}, seed, 0.15)


def pulses(seed: int) -> Case:
    """Two short, nearly square pulses at unknown times, which look like a faulty sensor until they are in place."""
    t = np.linspace(0, 100, 500)

    def simulate(p):
        gaps = np.abs(t - np.array([[p["at"]], [p["at"] + p["apart"]]]))
        return {"time": t, "y": p["height"] * np.sum(np.clip((p["width"] / 2 - gaps) / 0.3, 0, 1), axis=0)}

    return noisy(simulate, {"height": (0, 3), "at": (5, 55), "apart": (15, 40), "width": (3, 6)}, seed, 0.1)


def two_lags(seed: int) -> Case:
    """Two lags in a row, which can trade places."""
    t = np.linspace(0, 30, 150)

    def simulate(p):
        first, second = p["first"], p["second"] + 1e-9
        rest = (first * np.exp(-t / first) - second * np.exp(-t / second)) / (first - second)
        return {"time": t, "y": p["gain"] * (1 - rest)}

    case = noisy(simulate, {"gain": (1, 3), "first": (0.7, 2), "second": (4, 8)}, seed, 0.02)
    twin = case.truth | {"first": case.truth["second"], "second": case.truth["first"]}
    bounds = {"gain": (1, 3), "first": (0.3, 9), "second": (0.4, 10)}
    return Case(simulate, bounds, case.measured, case.truth, case.log_likelihood, twins=[twin])


def counts(seed: int) -> Case:
    """A peak on a background, with noise that grows as the root of the reading."""
    t = np.linspace(0, 10, 200)

    def simulate(p):
        return {"time": t, "y": p["base"] + p["height"] * np.exp(-(((t - p["at"]) / p["width"]) ** 2))}

    bounds = {"base": (5, 20), "height": (2000, 9000), "at": (3, 7), "width": (0.5, 1.5)}
    return noisy(simulate, bounds, seed, 0.0, 200, sd=np.sqrt)


def stuck(seed: int) -> Case:
    """The sensor sticks at its full scale for one sample in twenty, all in a row."""

    def spoil(rng, y):
        return np.where(np.abs(np.arange(y.size) - rng.integers(50, 550)) < 15, 5.0, y)

    return noisy(step_response, STEP_BOUNDS, seed, 0.02, 200, spoil)


FAMILIES = {family.__name__: family for family in (echo, chirp, valve, pulses, two_lags, counts, stuck)}
