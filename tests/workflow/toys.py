"""Small simulators. Most have two parameters and one channel, so that their calibrations share one compilation."""

import numpy as np
from scipy.signal import lfilter

import jaxcal

TIME = np.linspace(0, 4, 80)
DECAY_BOUNDS = {"a": (0.5, 3.0), "k": (0.2, 2.0)}
DECAY_TRUTH = {"a": 1.8, "k": 0.7}


def line(p):
    return {"time": TIME, "y": p["a"] + p["k"] * TIME}


def decay(p):
    return {"time": TIME, "y": p["a"] * np.exp(-p["k"] * TIME)}


def noisy(output, sd=0.05, rho=0.0, seed=0):
    shocks = np.random.default_rng(seed).standard_normal(len(output["time"]))
    shocks[1:] *= np.sqrt(1 - rho**2)
    return {"time": output["time"], "y": output["y"] + sd * lfilter([1], [1, -rho], shocks)}


def calibrate(simulator, parameters, measured, budget=60, **options):
    return jaxcal.calibrate(simulator, parameters, measured, budget=budget, progress=False, **options)


def grid_moments(log_density, *ranges, n=161):
    """Means and standard deviations of a two-parameter density, by quadrature."""
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, n) for ends in ranges)), -1).reshape(-1, 2)
    logs = log_density(grid[:, :1], grid[:, 1:])
    weights = np.exp(logs - logs.max())
    mean = np.average(grid, 0, weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, 0, weights))


def assert_moments(draws, mean, sd, tolerance=0.12):
    np.testing.assert_allclose((draws.mean().to_numpy() - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(draws.std().to_numpy() / sd, 1, atol=tolerance)


def covers(result, truth, level=0.99):
    low, high = (result.draws.quantile(share) for share in ((1 - level) / 2, (1 + level) / 2))
    return all(low[name] <= value <= high[name] for name, value in truth.items())
