"""Levenberg-Marquardt descents from many starts, to all the optima that matter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxcal.model.domain import Domain
from jaxcal.model.prior import PRIOR_PRECISION

_MOST_STEPS = 200
_MOST_NEIGHBOURS = 200
NEGLIGIBLE = 12.0  # nats


class Model(Protocol):
    """Residuals of all cases end to end, which are NaN where a run fails or is not allowed."""

    has_gradients: bool

    def residuals(self, points: np.ndarray) -> np.ndarray: ...

    def slopes(self, x: np.ndarray) -> np.ndarray: ...


class Prior(NamedTuple):
    """What is known of the coordinates before the data. A fit has no more than their box."""

    box: np.ndarray  # (2, p)
    domain: Domain
    log_density: Callable[[np.ndarray], np.ndarray]  # of points (n, p)
    gradient: Callable[[np.ndarray], np.ndarray]
    curvature: np.ndarray  # (p, p): roughly that of the density, and 0 where it is flat
    precision: np.ndarray  # the inverse of its covariance

    @classmethod
    def flat(cls, box: np.ndarray, domain: Domain) -> "Prior":
        unit = np.eye(box.shape[1])
        return cls(box, domain, lambda x: np.zeros(len(x)), np.zeros_like, 0 * unit, PRIOR_PRECISION * unit)


class Optimum(NamedTuple):
    point: np.ndarray
    residual: np.ndarray
    cost: float
    slopes: np.ndarray
    information: np.ndarray  # (p, p): the Gauss-Newton curvature of the misfit
    is_reached: bool  # otherwise a wall of failures or constraints stopped the descent, or its steps ran out


class Objective(NamedTuple):
    """Half the squared whitened residual, less the log-prior. ``tolerance`` gives the gain too small to matter."""

    model: Model
    prior: Prior
    whiten: Callable[[np.ndarray], np.ndarray]
    tolerance: Callable[[float], float]

    def costs(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals = self.model.residuals(points)
        costs = np.sum(self.whiten(residuals) ** 2, axis=1) / 2 - self.prior.log_density(points)
        return np.where(np.isnan(costs), np.inf, costs), residuals

    def descend(self, x: np.ndarray) -> Optimum:
        """From a point of finite cost. A coordinate that presses against the box stays there."""
        prior, (low, high), damping, gains = self.prior, self.prior.box, np.nan, [np.inf] * 3
        (cost,), (residual,) = self.costs(x[None])
        for steps_left in range(_MOST_STEPS, -1, -1):
            slopes = self.model.slopes(x)
            white = self.whiten(np.vstack([residual, slopes]))
            information, gradient = white[1:] @ white[1:].T, white[1:] @ white[0] - prior.gradient(x[None])[0]
            found = Optimum(x, residual, cost, slopes, information, sum(gains[-3:]) < self.tolerance(cost))
            if found.is_reached or not steps_left:
                break
            curvature, free = information + prior.curvature, np.where(gradient > 0, x > low, x < high)
            free[prior.domain.choices] = False
            size = curvature.diagonal().max() + 1e-300
            damping, is_walled = 1e-2 * size if np.isnan(damping) else max(damping, 1e-13 * size), False
            for growth in 2.0 ** np.arange(1, 12):
                new = self._stepped(x, curvature + damping * np.eye(len(x)), gradient, free)
                (new_cost,), (new_residual,) = self.costs(new[None])
                is_walled |= new_cost == np.inf
                if new_cost < cost or np.abs(new - x).max() < 1e-9:
                    break
                damping *= growth
            if not new_cost < cost or (is_walled and cost - new_cost < self.tolerance(cost)):
                return found._replace(is_reached=not is_walled)
            foreseen = -(new - x) @ (gradient + curvature @ (new - x) / 2)
            damping *= max(0.1, 1 - (2 * (cost - new_cost) / max(foreseen, cost - new_cost) - 1) ** 3)
            gains.append(cost - new_cost)
            x, cost, residual = new, new_cost, new_residual
        return found

    def _stepped(self, x: np.ndarray, curvature: np.ndarray, gradient: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Once the box and the whole numbers have moved some coordinates, the others are solved for again."""
        new, free = x.copy(), free.copy()
        for _ in range(3):
            pull = gradient[free] + curvature[np.ix_(free, ~free)] @ (new - x)[~free]
            if free.any():
                new[free] = x[free] - cho_solve(cho_factor(curvature[np.ix_(free, free)]), pull)
            wanted, new = new, self.prior.domain.snap(new.clip(*self.prior.box))
            if not (moved := wanted != new).any():
                break
            free &= ~moved
        return new

    def optima(self, starts: np.ndarray, n_least: int, within: Callable[[float], float]) -> list[Optimum]:
        """The distinct optima, best first. Starts are added while one ``within`` reach of the best was found only once.

        Then the other choices and the next whole numbers are tried beside each of those.
        """
        found: list[Optimum] = []
        counts: list[int] = []

        def rivals() -> list[int]:
            best = min(one.cost for one in found)
            return [i for i, one in enumerate(found) if one.cost <= best + within(best)]

        def add(x: np.ndarray) -> None:
            new = self.descend(x)
            same = next((i for i, one in enumerate(found) if self._is_same(one, new, within(one.cost))), len(found))
            found[same : same + 1] = [min([new, *found[same : same + 1]], key=lambda one: one.cost)]
            counts[same : same + 1] = [sum(counts[same : same + 1]) + 1]

        for n, x in enumerate(starts):
            if n >= n_least and min(counts[i] for i in rivals()) > 1:
                break
            add(x)
        domain, visited, n_tried = self.prior.domain, set[int](), 0
        while domain.cells and n_tried < _MOST_NEIGHBOURS and (waiting := set(rivals()) - visited):
            visited.add(i := min(waiting, key=lambda i: found[i].cost))
            for x in domain.neighbours(found[i].point, list(domain.cells))[:_MOST_NEIGHBOURS]:
                if np.isfinite(self.costs(x[None])[0][0]):
                    add(x)
                n_tried += 1
        return sorted(found, key=lambda one: one.cost)

    def _is_same(self, one: Optimum, other: Optimum, reach: float) -> bool:
        """Whether the curvature at each puts the other near it."""
        domain = self.prior.domain
        gap = domain.wrap(other.point, one.point) - one.point
        rises = [gap @ (each.information + self.prior.curvature) @ gap / 2 for each in (one, other)]
        return bool(max(rises) <= reach / 4 and domain.same_choices(one.point, other.point))


def spread_starts(objective: Objective, design: np.ndarray, known: Sequence[Any] = ()) -> np.ndarray:
    """The known points, and then the design's that work: in turn the best one left and the next one."""
    costs = objective.costs(design)[0]
    good = np.flatnonzero(np.isfinite(costs))
    order = dict.fromkeys(np.column_stack([good[np.argsort(costs[good])], good]).ravel().tolist())
    return np.array([*known, *design[list(order)]])
