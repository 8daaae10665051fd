r"""Choose the next point of a descent from the emulators.

With :math:`\mu_s` a segment's predicted residual and :math:`\sigma_s` the norm of its error, a point scores

.. math:: \sum_s |\mu_s|^2 + \sigma_s^2 - 2 \tau_s \sigma_s

With :math:`\tau = 0` this is the expected squared residual, and its minimum is a Gauss-Newton step that keeps to
where the emulator is accurate. :math:`\tau_s` follows the part of the residual that the error could cancel, which
makes the score an optimistic bound: it explores a direction only if that could lower the loss.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.strategies.search.emulator import ResidualModel
from jaxcal.strategies.search.loss import Loss, MatchedLoss
from jaxcal.strategies.search.subproblem import Region, Score, descend

_OPTIMISM = 0.36  # standard deviations of the loss
_FEW = 8  # parameters


class Step(NamedTuple):
    """A point to run, and how much of the centre's squared residual it could remove."""

    point: np.ndarray
    gain: float
    safe_point: np.ndarray  # the same without optimism
    safe_gain: float
    rounding: float  # a gain that floating point would hide
    noise: float  # a gain that the simulator's own noise would hide


class Planner:
    """Scores points on the emulators of every experiment, which share a centre."""

    def __init__(self, models: list[ResidualModel], centre: np.ndarray, loss: Loss | None) -> None:
        self.models, self.centre = models, centre
        self.squares = sum(float(model.residual @ model.residual) for model in models)
        self._loss = None
        if loss is not None:
            count = min(8, *(len(model.changes) for model in models))
            changes = np.hstack([model.changes[:count] for model in models])
            self._loss = MatchedLoss(loss, np.concatenate([model.residual for model in models]), changes)

    def expect(self, points: np.ndarray) -> None:
        """Count on runs at these points, so that later steps go elsewhere."""
        for model in self.models:
            model.expect(points)

    def information(self) -> np.ndarray:
        """The inner products ``(p, p)`` of the residual's slopes at the centre."""
        products = np.zeros((len(self.centre),) * 2)
        for model in self.models:
            slopes = model.predict(self.centre).jacobian.reshape(-1, len(model.columns))
            products[np.ix_(model.columns, model.columns)] += slopes.T @ slopes
        return products

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """Of the expected squared residual, ``(p, p)``."""
        return self._score(x).hessian

    def step(self, region: Region) -> Step:
        """The point of the region with the best optimistic score."""
        plain = self._loss is None
        expected = self._score if plain else self._loss_score
        here = expected(self.centre).value
        x, score = descend(expected, region.clip(self.centre), region, here, self.squares, secant=not plain)
        means = [model.predict(x).mean for model in self.models]
        exposures = [model.exposure(mean) for model, mean in zip(self.models, means, strict=True)]
        optimism = _OPTIMISM * min(1, _FEW / len(x)) ** 1.5  # many directions cannot all be explored
        aims = [optimism * one * (1 if self._loss is None else self._loss.exposure) for one in exposures]

        # Another loss is replaced by the least-squares score that touches it at x, which saves calling it again.
        shifts = None if plain else means
        touching = score if plain else self._score(x, shifts=shifts)
        tilt = score.gradient - touching.gradient

        def optimistic(y: np.ndarray) -> Score:
            value, gradient, hessian = self._score(y, aims, shifts)
            return Score(value + score.value - touching.value + tilt @ (y - x), gradient + tilt, hessian)

        point, best = descend(optimistic, region.clip(x), region, here, self.squares)
        noise = np.concatenate([model.noise * one for model, one in zip(self.models, exposures, strict=True)])
        rounding = sum((1e-8 * model.slope) ** 2 for model in self.models)
        return Step(point, here - best.value, x, here - score.value, rounding, 0.5 * float(np.hypot.reduce(noise)))

    def _score(
        self, x: np.ndarray, aims: Sequence[np.ndarray] | None = None, shifts: Sequence[np.ndarray] | None = None
    ) -> Score:
        value, gradient, hessian = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for i, model in enumerate(self.models):
            one = model.predict(x)
            mean = (one.mean if shifts is None else one.mean - shifts[i]).ravel()
            jacobian, error = one.jacobian.reshape(len(mean), -1), np.sqrt(one.variance)
            aim = 0.0 if aims is None else aims[i]
            value += mean @ mean + error @ (error - 2 * aim)
            gradient[model.columns] += 2 * mean @ jacobian + (1 - aim / error) @ one.variance_slopes
            hessian[model.columns[:, None], model.columns] += 2 * (jacobian.T @ jacobian + one.jacobian_covariance)
        return Score(value, gradient, hessian)

    def _loss_score(self, x: np.ndarray) -> Score:
        assert self._loss is not None
        value, gradient, hessian = self._score(x, shifts=[model.predict(x).mean for model in self.models])
        loss, slopes = self._loss.at(np.hstack([model.expand(x) for model in self.models]))
        return Score(value + loss, gradient + slopes, hessian)
