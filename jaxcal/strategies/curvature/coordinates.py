"""Two scales for each parameter: on one its prior is normal, and on the other the simulator is nearly linear."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import exprel, softmax

from jaxcal.model.prior import NORMAL_SCORES

_RIDGE = 0.02  # keeps the scale of a parameter that the draws barely vary
_MOST_BEND = 3.5  # the logarithm of a slope, relative to that among the draws
_SOFT_BOUND = 0.05  # the relative slope that is left at a bound of the prior, where a wall would stop trajectories
_ENERGY_ERROR = 0.1  # sets the step that integrates the prior


class Scores:
    """Coordinates in which some priors are standard normal, so that no trajectory meets their bounds.

    Args:
        quantiles: Of each of the problem's coordinates, at ``NORMAL_SCORES``.
        mapped: Whether each coordinate is changed so. The others pass unchanged.
        zeros: The coordinate at which each parameter's value would be 0, or infinity for one on a log scale.
    """

    def __init__(self, quantiles: np.ndarray, mapped: np.ndarray, zeros: np.ndarray) -> None:
        self._zeros, self._is_positive = zeros, zeros + 1e-6 < quantiles[:, 0]
        self.mapped, self._quantiles = np.flatnonzero(mapped), quantiles[mapped]
        self._cubics = PchipInterpolator(NORMAL_SCORES, quantiles, axis=1).c[..., mapped].T.copy()

    def points(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The problem's coordinates at rows of scores, and their slopes in those scores."""
        x, slopes, z = u.copy(), np.ones(u.shape), u[:, self.mapped].clip(*NORMAL_SCORES[[0, -1]])
        cells = np.searchsorted(NORMAL_SCORES[1:-1], z)
        t, (a, b, c, d) = z - NORMAL_SCORES[cells], np.moveaxis(self._cubics[np.arange(z.shape[1]), cells], -1, 0)
        x[:, self.mapped] = (((a * t + b) * t + c) * t + d).clip(*self._quantiles[:, [0, -1]].T)
        slopes[:, self.mapped] = np.maximum((3 * a * t + 2 * b) * t + c, 0) * (z == u[:, self.mapped])
        return x, slopes

    def natural(self, u: np.ndarray) -> np.ndarray:
        """The problem's coordinates, but the logarithm of each value that its prior keeps clear of 0."""
        x, positive = self.points(u)[0], self.mapped[self._is_positive[self.mapped]]
        x[:, positive] = np.log(x[:, positive] - self._zeros[positive])
        return x

    def of(self, x: np.ndarray) -> np.ndarray:
        """Roughly the inverse of :meth:`points`, to start chains from. A point on a bound is moved inside."""
        u = x.copy()
        for j, row in zip(self.mapped, self._quantiles, strict=True):
            u[:, j] = np.interp(x[:, j], row, NORMAL_SCORES)
        is_on_bound = np.abs(u[:, self.mapped]) > 7.9
        u[:, self.mapped] = np.where(is_on_bound, u[:, self.mapped].clip(-2.5, 2.5), u[:, self.mapped])
        return u


class Bends:
    """A rising function of each of some normal scores, of mean 0 and variance 1 under the prior.

    Data often fix a sum of functions of single parameters, as resistances add up when the parameters are the logarithms
    of conductivities. The posterior is then a thin curved sheet, which is flat in those functions. Bates and Watts
    (1980) call this the curvature of parameter effects.

    Args:
        columns: The coordinates that are bent. The others pass unchanged.
        log_slopes: Of each function at ``NORMAL_SCORES``, up to a constant. It is linear between them.

    Attributes:
        step: The longest step with which a trajectory follows :meth:`excess`.
    """

    def __init__(self, columns: np.ndarray, log_slopes: np.ndarray) -> None:
        self.columns, gap, weights = columns, NORMAL_SCORES[1] - NORMAL_SCORES[0], softmax(-(NORMAL_SCORES**2) / 2)
        self._rates = np.diff(log_slopes, append=log_slopes[:, -1:]) / gap
        self._rates[:, 0], self._rates[np.abs(self._rates) < 1e-9] = 0.0, 1e-9
        slopes = np.exp(gap * (self._rates.cumsum(1) - self._rates))
        rises = slopes * gap * exprel(self._rates * gap)
        knots = rises.cumsum(1) - rises
        knots -= (knots @ weights)[:, None]
        sds = np.sqrt(knots**2 @ weights)[:, None]
        self._knots, self._slopes = knots / sds, slopes / sds
        # With each row of knots moved clear of the one before, one search serves all columns.
        self._shifts = np.arange(len(columns)) * (2 * np.abs(self._knots).max(initial=0) + 1)
        self._shifted = (self._knots + self._shifts[:, None]).ravel()
        stiffness = (1 + np.abs(self._rates * NORMAL_SCORES)) / self._slopes**2
        self.step = (_ENERGY_ERROR / np.sum(stiffness**2 @ weights)) ** 0.25 if len(columns) else np.inf

    @classmethod
    def none(cls) -> "Bends":
        """No coordinate is bent."""
        return cls(np.zeros(0, int), np.zeros((0, len(NORMAL_SCORES))))

    @classmethod
    def learnt(cls, scores: Scores, u: np.ndarray, effects: np.ndarray) -> "Bends":
        """The bends in which the residual's slopes are as long at one state ``u`` as at another.

        ``effects`` holds those lengths in the problem's coordinates, with a row for each state. Their logarithms are
        fitted by a parabola in each parameter's :meth:`Scores.natural` coordinate. That covers powers and exponentials.
        """
        columns = scores.mapped[(effects[:, scores.mapped] > 0).all(0)]
        grid, logs = np.outer(NORMAL_SCORES, np.ones(u.shape[1])), np.log(effects[:, columns].T[..., None])
        middle = np.searchsorted(NORMAL_SCORES[1:-2], u[:, columns].mean(0))[:, None] + 1
        seen, everywhere = (scores.natural(one)[:, columns].T for one in (u, grid))
        unit = np.take_along_axis(np.gradient(everywhere, NORMAL_SCORES, axis=1), middle, 1) + 1e-12
        seen, everywhere = (((one - seen.mean(1)[:, None]) / unit)[..., None] ** [1, 2] for one in (seen, everywhere))
        seen -= seen.mean(1, keepdims=True)
        factors = np.linalg.solve(seen.mT @ seen + _RIDGE * np.eye(2), seen.mT @ logs)

        fitted, stretch = (everywhere @ factors)[..., 0], scores.points(grid)[1][:, columns].T + 1e-12
        fitted = (fitted - np.take_along_axis(fitted, middle, 1)).clip(-_MOST_BEND, _MOST_BEND)
        stretch /= np.take_along_axis(stretch, middle, 1)
        slopes = np.exp(fitted) * stretch + _SOFT_BOUND * (1 - stretch).clip(0)
        return cls(columns, np.log(slopes).clip(max=_MOST_BEND))

    def of(self, u: np.ndarray) -> np.ndarray:
        """The bent coordinates of rows of scores."""
        y, own = u.copy(), u[:, self.columns]
        cells = (np.searchsorted(NORMAL_SCORES, own) - 1).clip(0)
        knots, slopes, rates = self._in(cells)
        y[:, self.columns] = knots + slopes * (rest := own - NORMAL_SCORES[cells]) * exprel(rates * rest)
        return y

    def scores(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of :meth:`of`. Also each bend's slope there, and the slope of its logarithm in the score."""
        own, count = y[:, self.columns], len(NORMAL_SCORES)
        cells = np.searchsorted(self._shifted, (own + self._shifts).T).T - 1 - count * np.arange(own.shape[1])
        knots, slopes, rates = self._in(cells := cells.clip(0, count - 1))
        growth = (rates * (own - knots) / slopes).clip(1e-12 - 1)
        u, all_slopes, all_rates = y.copy(), np.ones(y.shape), np.zeros(y.shape)
        u[:, self.columns] = NORMAL_SCORES[cells] + np.log1p(growth) / rates
        all_slopes[:, self.columns], all_rates[:, self.columns] = slopes * (1 + growth), rates
        return u, all_slopes, all_rates

    def excess(self, y: np.ndarray) -> np.ndarray:
        """The force of the prior on the bent coordinates, less that of a standard normal."""
        (u, slopes, rates), force = self.scores(y), np.zeros(y.shape)
        force[:, self.columns] = (y - (u + rates) / slopes)[:, self.columns]
        return force

    def _in(self, cells: np.ndarray) -> list[np.ndarray]:
        places = cells + len(NORMAL_SCORES) * np.arange(cells.shape[1])
        return [table.take(places) for table in (self._knots, self._slopes, self._rates)]
