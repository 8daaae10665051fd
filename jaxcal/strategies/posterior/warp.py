"""Coordinates in which the simulator is more nearly linear: a power or an exponential of each parameter.

A rate acts through its logarithm, and a stiffness through its inverse. In such coordinates ridges are straighter, and
few runs tell the emulator about many parameters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.numerics.quasi_newton import minimise
from jaxcal.strategies.history import History
from jaxcal.strategies.local_gp import nearness, weighted_slopes

_COMMON_SD, _OWN_SD = 1.0, 0.7  # of the bend across a parameter's range
_MOST_BEND = 4.0


class Warp(NamedTuple):
    """``expm1(bend * s) / bend``, where ``s = log1p(curl * (x - 1/2)) / curl`` is the logarithm of the value."""

    curl: np.ndarray  # (p,): the inverse distance to the parameter's zero, if that lies outside its range
    bend: np.ndarray  # (p,)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return np.expm1(self.bend * np.log1p(self.curl * (x - 0.5)) / self.curl) / self.bend

    def back(self, y: np.ndarray) -> np.ndarray:
        return 0.5 + np.expm1(self.curl * np.log1p(self.bend * y) / self.bend) / self.curl

    def log_stretch(self, y: np.ndarray) -> np.ndarray:
        """The logarithm of dx/dy, for each coordinate."""
        return (self.curl / self.bend - 1) * np.log1p(self.bend * y)


def fit_warp(history: History, tables: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]) -> Warp:
    """The bends under which linear regression fits best. Each table is ``(used, points, outputs, remoteness)``."""
    p = len(history.start)
    bounded = (history.upper - history.lower < 1.01) & history.costly
    zero = np.full(p, np.nan) if history.zero is None else history.zero
    curl = np.where(bounded & (np.abs(zero - 0.5) > 0.505), 1 / (0.5 - zero + 1e-300), 0.0)
    curl = np.where(np.abs(curl) < 1e-9, 1e-9, curl)

    def bends(scores: np.ndarray) -> np.ndarray:
        found = curl + bounded * (_COMMON_SD * scores[0] + _OWN_SD * scores[1:])
        return np.where(np.abs(found) < 1e-9, 1e-9, found)

    def cost(scores: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_bend, bend = scores @ scores / 2, np.zeros(p), bends(scores)
        for used, points, outputs, remoteness in tables:
            weights = nearness(np.sqrt(remoteness))  # farther runs show the sides of a ridge
            freedom = min(outputs.shape[1], 8) * (1 / (weights @ weights) - used.sum() - 1)
            if freedom <= 0:
                continue
            logs = (np.log1p(curl * (points - 0.5)) / curl)[:, used]
            warped = np.expm1(bend[used] * logs) / bend[used]
            slopes = weighted_slopes(warped, outputs, weights)
            errors = outputs - warped @ slopes
            errors -= weights @ errors
            squares = weights @ np.sum(errors**2, axis=1) + 1e-4  # an error far below the noise does no harm
            exact = (logs * (1 + bend[used] * warped) - warped) / bend[used]
            turn = np.where(np.abs(bend[used]) < 1e-4, logs**2 / 2, exact)
            value += freedom / 2 * np.log(squares)
            by_bend[used] -= freedom / squares * (weights @ (errors @ slopes.T * turn))
        by_bend *= bounded
        return value, scores + np.r_[_COMMON_SD * by_bend.sum(), _OWN_SD * by_bend]

    def descend(scores: np.ndarray) -> tuple[np.ndarray, float]:
        """The common bend is far stiffer than the others, so it is found first and then moves in smaller units."""
        only_common = [(-_MOST_BEND / 2, _MOST_BEND / 2), *((score, score) for score in scores[1:])]
        scores, units = minimise(cost, scores, only_common, maxfun=6)[0], np.r_[p**-0.5, np.ones(p)]

        def scaled(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = cost(scores + units * steps)
            return value, units * gradient

        steps, value = minimise(scaled, np.zeros(p + 1), [(-_MOST_BEND, _MOST_BEND)] * (p + 1), maxfun=30)
        return scores + units * steps, value

    starts = np.unique([np.zeros(p + 1), np.r_[0, -curl.clip(-2, 2).round(6) / _OWN_SD]], axis=0)  # plain, and in logs
    return Warp(curl, bends(min(map(descend, starts), key=lambda found: found[1])[0]))
