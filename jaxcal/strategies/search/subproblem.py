"""Where a step may go, and how a score is minimised there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import nnls

Wall = tuple[np.ndarray, float]
"""A unit normal ``w`` and an offset ``b``. It shuts out the points with ``w @ x + b > 0``."""


class Score(NamedTuple):
    """A function's value at a point, its gradient, and a positive semi-definite stand-in for its Hessian."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray


class Region(NamedTuple):
    """A box, perhaps cut by walls, behind which the simulator is expected to fail or a constraint is broken."""

    lower: np.ndarray
    upper: np.ndarray
    walls: tuple[Wall, ...] = ()

    def clip(self, x: np.ndarray) -> np.ndarray:
        """A near point of the box, on the right side of each wall if the box allows."""
        for normal, offset in self.walls:
            x = x - normal * max(normal @ x + offset, 0)
        return x.clip(self.lower, self.upper)


def wall_between(good: np.ndarray, failed: np.ndarray) -> Wall | None:
    """The plane of widest margin between good and failed points, or None if no plane parts them.

    References:
        Lawson and Hanson (1974), *Solving Least Squares Problems*, chapter 23: least-distance programming.
    """
    origin = good[0]
    size = np.abs(np.vstack([good, failed]) - origin).max() or 1.0
    signs = np.repeat([-1.0, 1.0], [len(good), len(failed)])
    rows = np.vstack([((np.vstack([good, failed]) - origin) / size).T * signs, 10 * signs, np.ones(len(signs))])
    target = np.eye(len(rows))[-1]
    weights, gap = nnls(rows, target, maxiter=30 * len(signs))
    if gap < 1e-7:
        return None
    plane = rows[:-1] @ weights
    plane /= np.linalg.norm(plane[:-1])
    return plane[:-1], float(10 * size * plane[-1] - plane[:-1] @ origin)


def descend(
    score: Callable[[np.ndarray], Score], x: np.ndarray, region: Region, here: float, scale: float, secant: bool = False
) -> tuple[np.ndarray, Score]:
    """Minimise by Levenberg-Marquardt steps from ``x``, until little is left beside the fall from the value ``here``.

    ``scale`` is the size of the values. With ``secant``, BFGS updates correct the first Hessian.
    """
    current, damping = score(x), 1e-6
    for _ in range(15):
        diagonal = current.hessian.diagonal()
        hessian = current.hessian + np.diag(damping * np.abs(diagonal) + 1e-10 * np.abs(diagonal).mean() + 1e-100)
        step = _region_step(hessian, current.gradient, x, region)
        if -current.gradient @ step < 0.006 * max(here - current.value, 1e-6 * scale):
            break
        for share in (1.0, 0.4, 0.1):
            y = (x + share * step).clip(region.lower, region.upper)
            new = score(y)
            if new.value < current.value:
                if secant:
                    new = new._replace(hessian=_bfgs(current.hessian, y - x, new.gradient - current.gradient))
                x, current, damping = y, new, damping * (0.3 if share == 1 else 3)
                break
        else:
            if damping > 0.2:
                break
            damping = max(30 * damping, 0.01)
    return x, current


def _bfgs(hessian: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    expected = hessian @ step
    if min(change @ step, expected @ step) <= 1e-3 * abs(expected @ step):
        return hessian
    return hessian + np.outer(change, change / (change @ step)) - np.outer(expected, expected / (expected @ step))


def _region_step(hessian: np.ndarray, gradient: np.ndarray, x: np.ndarray, region: Region) -> np.ndarray:
    step = _box_step(hessian, gradient, region.lower - x, region.upper - x)
    walls, stiffness = list(region.walls), 1e4 * hessian.trace()
    while (depths := [normal @ (x + step) + offset for normal, offset in walls]) and max(depths) > 0:
        normal, offset = walls.pop(int(np.argmax(depths)))
        hessian = hessian + np.outer(stiffness * normal, normal)
        gradient = gradient + stiffness * normal * (normal @ x + offset)
        step = _box_step(hessian, gradient, region.lower - x, region.upper - x)
    return step


def _box_step(hessian: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Follow Newton's direction, fixing each variable as it meets a bound."""
    step = np.zeros(len(gradient))
    free = ~(((lower >= 0) & (gradient > 0)) | ((upper <= 0) & (gradient < 0)))
    while free.any():
        _, move, failed = lapack.dposv(hessian[free][:, free], -(gradient + hessian @ step)[free])
        if failed:
            break
        room = (np.where(move > 0, upper[free], lower[free]) - step[free]) / np.where(move == 0, -1e-300, move)
        room[move == 0] = np.inf
        step[free] += min(room.min(), 1) * move
        if room.min() >= 1:
            break
        free[np.flatnonzero(free)[room.argmin()]] = False
    return step
