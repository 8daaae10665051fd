r"""Choose the next point of a descent from the emulators.

With :math:`\mu_s` a segment's predicted residual and :math:`\sigma_s` the norm of its error, a point scores

.. math:: \sum_s |\mu_s|^2 + \lambda (\sigma_s^2 - 2 \tau_s \sigma_s)

With :math:`\tau = 0` this is a cautious Gauss-Newton step. :math:`\tau_s` is the part of the residual that the error
could cancel, so the score is an optimistic bound: it explores a direction only if that could lower the loss.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from jaxcal.strategies.search_model import ResidualModel
from jaxcal.strategies.search_region import Region, Score, descend

Loss = Callable[[np.ndarray], float]

CAUTION = 0.5
OPTIMISM = 0.35


class Step(NamedTuple):
    """A point to run, and how much of the centre's squared residual it could remove."""

    point: np.ndarray
    gain: float
    floor: float  # a gain below this is lost in rounding or in the simulator's noise


class Planner:
    """Scores points on the emulators of every experiment."""

    def __init__(self, models: list[ResidualModel], centre: np.ndarray, loss: Loss | None) -> None:
        self.models, self.centre = models, centre
        self.squares = sum(float(model.residual @ model.residual) for model in models)
        self._loss = None if loss is None else _MatchedLoss(loss, models)

    def expect(self, points: np.ndarray) -> None:
        """Count on runs at these points, so that later steps go elsewhere."""
        for model in self.models:
            model.expect(points)

    def step(self, region: Region) -> Step:
        """The point of the region with the best optimistic score."""
        cautious = self._score if self._loss is None else self._loss_score
        here = cautious(self.centre).value
        x, score = descend(cautious, self.centre, region, here, self.squares, secant=self._loss is not None)
        predictions = [model.predict(x) for model in self.models]
        exposures = [model.exposure(one.mean) for model, one in zip(self.models, predictions, strict=True)]
        aims = [OPTIMISM * exposure * (1 if self._loss is None else self._loss.exposure) for exposure in exposures]

        # Another loss is replaced by the least-squares score that touches it at x, which saves calling it again.
        shifts = None if self._loss is None else [one.mean for one in predictions]
        plain = score if shifts is None else self._score(x, shifts=shifts)
        tilt = score.gradient - plain.gradient

        def optimistic(y: np.ndarray) -> Score:
            value, gradient, hessian = self._score(y, aims, shifts)
            return Score(value + score.value - plain.value + tilt @ (y - x), gradient + tilt, hessian)

        starts, aim = [x], np.linalg.norm(np.concatenate(aims))
        if here - score.value < CAUTION * aim**2:
            doubt = np.zeros_like(plain.hessian)
            for model, one in zip(self.models, predictions, strict=True):
                doubt[np.ix_(model.columns, model.columns)] += one.jacobian_covariance
            ridge = (1e-9 * plain.hessian.trace() + 1e-100) * np.eye(len(x))
            shares, directions = eigh(doubt, plain.hessian + ridge)
            probe = directions[:, -1] * 2 * CAUTION * aim * np.sqrt(abs(shares[-1]))
            starts += [region.clip(x + probe), region.clip(x - probe)]
        found = [descend(optimistic, start, region, here, self.squares) for start in starts]
        point, best = min(found, key=lambda pair: pair[1].value)
        noise = np.concatenate([model.noise * one for model, one in zip(self.models, exposures, strict=True)])
        rounding = sum((1e-8 * model.slope) ** 2 for model in self.models)
        return Step(point, here - best.value, rounding + NOISE_FLOOR * float(np.linalg.norm(noise)))

    def _score(
        self, x: np.ndarray, aims: list[np.ndarray] | None = None, shifts: list[np.ndarray] | None = None
    ) -> Score:
        value, gradient, hessian = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for i, model in enumerate(self.models):
            one = model.predict(x)
            mean = (one.mean if shifts is None else one.mean - shifts[i]).ravel()
            jacobian, error = one.jacobian.reshape(len(mean), -1), np.sqrt(one.variance)
            aim = 0.0 if aims is None else aims[i]
            value += mean @ mean + CAUTION * error @ (error - 2 * aim)
            gradient[model.columns] += 2 * mean @ jacobian + CAUTION * (1 - aim / error) @ one.variance_slopes
            curvature = 2 * (jacobian.T @ jacobian + CAUTION * one.jacobian_covariance)
            hessian[model.columns[:, None], model.columns] += curvature
        return Score(value, gradient, hessian)

    def _loss_score(self, x: np.ndarray) -> Score:
        assert self._loss is not None
        value, gradient, hessian = self._score(x, shifts=[model.predict(x).mean for model in self.models])
        loss, slopes = self._loss.at(np.hstack([model.expand(x) for model in self.models]))
        return Score(value + loss, gradient + slopes, hessian)


NOISE_FLOOR = 0.3


class _MatchedLoss:
    """Any loss, shifted and scaled to bend like the squared residual near the centre, so that one search serves both.

    Attributes:
        exposure: How steep it then is, relative to the squared residual.
    """

    def __init__(self, loss: Loss, models: list[ResidualModel]) -> None:
        residual = np.concatenate([model.residual for model in models])
        count = min(8, *(len(model.changes) for model in models))
        changes = np.hstack([model.changes[:count] for model in models])
        self._loss, self._here = loss, float(loss(residual))
        self._size = np.linalg.norm(residual) + 1e-100
        lengths = np.linalg.norm(changes, axis=1, keepdims=True)
        changes *= 0.3 * self._size / np.maximum(lengths, 1e-100)
        ahead, behind = np.nan_to_num(
            [[float(loss(residual + sign * change)) - self._here for change in changes] for sign in (1, -1)], posinf=0
        )
        bend = np.mean(ahead + behind) / (2 * (0.3 * self._size) ** 2)
        self._scale = max(bend, np.abs(ahead - behind).max() / (1.2 * self._size**2)) or 1.0
        steepness = np.linalg.norm(ahead - behind) / (4 * self._scale)
        self.exposure = float(np.clip(steepness / (np.linalg.norm(changes @ residual) + 1e-100), 0.1, 1))

    def at(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The value at the residual ``rows[0]``, and its derivative along each further row."""
        # Wide central differences see through kinks, and through a loss computed in float32.
        steps = 0.02 * self._size / np.maximum(np.linalg.norm(rows[1:], axis=1), 1e-100)
        rises = [
            float(self._loss(rows[0] + step * row)) - float(self._loss(rows[0] - step * row))
            for step, row in zip(steps, rows[1:], strict=True)
        ]
        slopes = np.nan_to_num(rises, posinf=0, neginf=0) / (2 * steps * self._scale)
        return (float(self._loss(rows[0])) - self._here) / self._scale, slopes
