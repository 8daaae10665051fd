"""Tempered SMC in NumPy."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from jaxcal.strategies.stochastic.region import Region


def sample(
    rng: np.random.Generator, log_density: Callable[[np.ndarray], np.ndarray], start: Region, n: int, n_moves: int = 4
) -> np.ndarray:
    def evaluate(points: np.ndarray) -> np.ndarray:
        base = start.log_prob(points)
        return np.array([base, np.maximum(log_density(points) - base, -1e200)])

    points, power = start.sample(rng, n), 0.0
    logs = evaluate(points)
    while power < 1:
        alive = np.sum(logs[1] > -1e199)

        def excess(step: float, logs: np.ndarray = logs, alive: int = alive) -> float:
            return 1 / np.sum(softmax(step * logs[1]) ** 2) - 0.4 * alive

        step = 1 - power if excess(1 - power) > 0 else brentq(excess, 1e-12, 1 - power)
        power = 1.0 if step == 1 - power else power + step
        rows = np.searchsorted(softmax(step * logs[1]).cumsum(), (np.arange(n) + rng.random()) / n).clip(0, n - 1)
        points, logs = points[rows], logs[:, rows]
        mixture = Region.around(points[:: max(1, n // 1500)])
        for move in range(n_moves * (2 if power == 1 else 1)):
            if move % 2:
                size = np.exp(rng.uniform(-2, 0.3, (n, 1))) * 1.7 / np.sqrt(points.shape[1])
                proposed, ratio = points + size * (rng.permutation(points) - rng.permutation(points)), 0.0
            else:
                proposed = mixture.sample(rng, n)
                ratio = mixture.log_prob(points) - mixture.log_prob(proposed)
            new = evaluate(proposed)
            taken = np.log(rng.random(n)) < ratio + np.array([1, power]) @ (new - logs)
            points[taken], logs[:, taken] = proposed[taken], new[:, taken]
    return rng.permutation(points)
