"""Hamiltonian Monte Carlo for a Gaussian likelihood in a box, with trajectories that bounce off the walls.

With hundreds of parameters the data fix a few directions, and the prior's box shapes all the others.
"""

from collections.abc import Callable

import numpy as np

_STEPS = 4  # of a trajectory


def reflective_hmc(
    rng: np.random.Generator,
    starts: np.ndarray,
    log_density: Callable[[np.ndarray], np.ndarray],
    gradient: Callable[[np.ndarray], np.ndarray],
    root: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    n_trajectories: int,
) -> np.ndarray:
    """The chains' states after each trajectory, ``(n_trajectories, n_chains, p)``.

    ``root @ root.T`` is the inverse of the mass matrix, and should be near the target's covariance.
    """
    covariance, inverse_root = root @ root.T, np.linalg.inv(root)
    points, heights, forces = starts, log_density(starts), gradient(starts) @ covariance
    states, size = [], 0.3
    for trajectory in range(n_trajectories):
        momenta = rng.standard_normal(starts.shape)
        x, velocity, force = points.copy(), momenta @ root.T, forces
        steps = size * rng.uniform(0.6, 1.4, (len(x), 1))
        for _ in range(_STEPS):
            velocity += steps / 2 * force
            _fly(x, velocity, steps[:, 0].copy(), covariance, *box)
            force = gradient(x) @ covariance
            velocity += steps / 2 * force
        height = log_density(x)
        gain = height - heights - np.sum((velocity @ inverse_root.T) ** 2 - momenta**2, axis=1) / 2
        taken = np.log(rng.random(len(x))) < gain
        points, forces = np.where(taken[:, None], x, points), np.where(taken[:, None], force, forces)
        heights = np.where(taken, height, heights)
        if 2 * trajectory < n_trajectories:
            size *= np.exp(taken.mean() - 0.75)
        states.append(points)
    return np.array(states)


def _fly(
    x: np.ndarray, velocity: np.ndarray, left: np.ndarray, covariance: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> None:
    """Move in place for the time that is ``left``. A bounce reverses one coordinate, and keeps the kinetic energy."""
    flying = np.arange(len(x))
    for _ in range(20 * x.shape[1] + 100):
        place, speed = x[flying], velocity[flying]
        times = (np.where(speed > 0, upper, lower) - place) / np.where(speed == 0, -1e-300, speed)
        walls = times.argmin(1)
        flight = np.minimum(times[np.arange(len(flying)), walls].clip(0), left[flying])
        x[flying], left[flying] = place + flight[:, None] * speed, left[flying] - flight
        hit = left[flying] > 0
        flying, walls = flying[hit], walls[hit]
        if not flying.size:
            break
        velocity[flying] -= (2 * velocity[flying, walls] / covariance[walls, walls])[:, None] * covariance[walls]
    np.clip(x, lower, upper, out=x)
