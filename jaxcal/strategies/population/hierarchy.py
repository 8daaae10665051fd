"""The joint density of the centres, the spreads and the units, and its Gaussian approximation.

Given the common coordinates, the units are independent. So every step here costs the same for each unit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from jaxcal.model.domain import Domain
from jaxcal.model.prior import NORMAL_SCORES, SearchPrior, TabulatedPrior
from jaxcal.strategies.population.emulator import SharedEmulator, Tests

_LENGTHS = np.array([0.0, 1.0, 0.3, 0.05])  # of a Gauss-Newton step


class State(NamedTuple):
    """``n`` points of a hierarchical model, in coordinates."""

    common: np.ndarray  # (n, g): the centres of the parameters that vary, and the values of those that do not
    spreads: np.ndarray  # (n, v)
    own: np.ndarray  # (n, n_units, l): each unit's varying parameters, and then those of its experiments alone

    def take(self, rows: object) -> "State":
        return State(*(part[rows] for part in self))  # type: ignore[call-overload]


class Hierarchy:
    """The hierarchical prior, and which coordinates belong to the population and which to each unit.

    Args:
        prior: Over a problem's coordinates, in which one that varies stands for its centre.
        tables: The same prior, coordinate by coordinate.
        domain: The constraints, which the centre and every unit must meet.
        start: A point that meets them.
        n_common: How many of the first coordinates all experiments use.
        scales: For each of those that varies, the scale of its spread's half-normal prior, or None for its prior's sd.
        extras: For each unit, the coordinates that belong to its experiments alone.

    Attributes:
        varying: The common coordinates that are centres of the population.
        pooled: The other common coordinates, which have one value for all units.
        columns: ``(n_units, l)``: the coordinate behind each of a unit's own values. Padding is -1.
    """

    def __init__(
        self,
        prior: SearchPrior,
        tables: TabulatedPrior,
        domain: Domain,
        start: np.ndarray,
        n_common: int,
        scales: dict[int, float | None],
        extras: Sequence[Sequence[int]],
    ) -> None:
        self.prior, self.domain, self.start, self.n_common = prior, domain, start, n_common
        quantiles, masses = np.asarray(tables.quantiles), np.exp(-(NORMAL_SCORES**2) / 2)
        means = quantiles @ masses / masses.sum()
        sds = np.sqrt((quantiles - means[:, None]) ** 2 @ masses / masses.sum())
        # The padding is a standard normal coordinate that nothing depends on.
        self.means, self.sds = np.r_[means, 0.0], np.r_[sds, 1.0]
        self.lower, self.upper = np.r_[quantiles[:, 0], -8.0], np.r_[quantiles[:, -1], 8.0]
        self.varying, self.pooled = np.array([*scales]), np.setdiff1d(np.arange(n_common), [*scales])
        self.scales = np.array([scale or sds[j] for j, scale in scales.items()])
        width = max(map(len, extras))
        self.columns = np.array([[*scales, *some, *[-1] * (width - len(some))] for some in extras])
        self._extras = {
            unit: TabulatedPrior(quantiles[[*some]], np.asarray(tables.log_heights)[[*some]])
            for unit, some in enumerate(extras)
            if some
        }

    def places(self, unit: int, columns: np.ndarray) -> np.ndarray:
        """Where some of the problem's coordinates lie in a unit's vector."""
        return np.argmax(np.r_[self.pooled, self.columns[unit]] == columns[:, None], axis=1)

    def vectors(self, state: State) -> np.ndarray:
        """All that each unit's tests depend on, ``(n, n_units, d)``."""
        alike = np.repeat(state.common[:, None, self.pooled], len(self.columns), axis=1)
        return np.concatenate([alike, state.own], axis=2)

    def coordinates(self, state: State) -> np.ndarray:
        """The problem's coordinates ``(n, p)``, with the centres."""
        x, v = np.zeros((len(state.common), len(self.start) + 1)), len(self.varying)
        x[:, self.columns[:, v:]], x[:, : self.n_common] = state.own[..., v:], state.common
        return x[:, :-1]

    def at(self, x: np.ndarray) -> State:
        """The state for the problem's coordinates ``x``, with every unit at the centre."""
        return State(x[None, : self.n_common], self.scales[None], np.r_[x, 0.0][None, self.columns])

    def log_common(self, common: np.ndarray) -> np.ndarray:
        return self.prior.log_density(np.hstack([common, np.tile(self.start[self.n_common :], (len(common), 1))]))

    def log_spreads(self, spreads: np.ndarray) -> np.ndarray:
        """The log prior density of each spread's logarithm."""
        return np.log(spreads) - (spreads / self.scales) ** 2 / 2

    def log_about_centre(self, state: State) -> np.ndarray:
        """Each unit's log-density under the population's normal distribution, ``(n, n_units)``."""
        gaps = state.own[..., : len(self.varying)] - state.common[:, None, self.varying]
        return -np.sum((gaps / state.spreads[:, None]) ** 2 / 2 + np.log(state.spreads)[:, None], axis=2)

    def log_units(self, emulators: Sequence[SharedEmulator], state: State) -> np.ndarray:
        """Each unit's log-likelihood, bounds and own priors, ``(n, n_units)``, without the population's density."""
        scores, vectors, v = np.zeros(state.own.shape[:2]), self.vectors(state), len(self.varying)
        for one in emulators:
            np.add.at(scores.T, one.tests.units, one.log_likelihoods(one.points(vectors)).T)
        for unit, prior in self._extras.items():
            scores[:, unit] += prior.log_density(state.own[:, unit, v : v + len(prior.quantiles)])
        scores -= np.sum(state.own**2 * (self.columns < 0), axis=2) / 2
        allowed = ((state.own >= self.lower[self.columns]) & (state.own <= self.upper[self.columns])).all(2)
        if self.domain.rule:
            x = np.repeat(self.coordinates(state)[:, None], len(self.columns), axis=1)
            x[..., self.varying] = state.own[..., :v]
            allowed &= self.domain.allows(x.reshape(-1, x.shape[2])).reshape(allowed.shape)
        return np.where(allowed & ~np.isnan(scores), scores, -np.inf)

    def requested(self, tests: Tests, point: np.ndarray) -> np.ndarray:
        """The problem's coordinates for a run of these tests."""
        x = self.start.copy()
        x[tests.columns] = point
        return x


class Gaussian(NamedTuple):
    """A linearised posterior, given some spreads. A root ``R`` of a precision ``R R'`` is lower triangular."""

    mean: np.ndarray  # (n, g): of the common coordinates
    root: np.ndarray  # (n, g, g)
    own_mean: np.ndarray  # (n, n_units, l): where those are 0
    own_slopes: np.ndarray  # (n, n_units, l, g): how it follows them
    own_root: np.ndarray  # (n, n_units, l, l)
    own_inverse: np.ndarray  # of that root

    def own_at(self, common: np.ndarray) -> np.ndarray:
        return self.own_mean + np.einsum("...ulg,...g->...ul", self.own_slopes, common)

    @property
    def own_variances(self) -> np.ndarray:
        return np.sum(self.own_inverse**2, axis=-2)

    @property
    def log_determinant(self) -> np.ndarray:
        common, own = (np.log(np.einsum("...ii->...i", one)) for one in (self.root, self.own_root))
        return common.sum(1) + own.sum((1, 2))


class Linearised:
    """The units' likelihoods as Gaussians about one state, with a Gaussian in place of each prior and bound."""

    def __init__(self, hierarchy: Hierarchy, emulators: Sequence[SharedEmulator], state: State) -> None:
        self.hierarchy, vectors = hierarchy, hierarchy.vectors(state)[0]
        self.precisions, self.pulls = np.zeros((*vectors.shape, vectors.shape[1])), np.zeros(vectors.shape)
        for one in emulators:
            points, units, places = one.points(vectors), one.tests.units[:, None], one.tests.places
            slopes = one.slopes(points)
            images = slopes @ one.grams.mean(0)
            np.add.at(self.precisions, (units[..., None], places[:, None], places), images @ slopes.mT)
            at_zero = one.weights(points) - np.einsum("tp,tpk->tk", points, slopes)
            np.add.at(self.pulls, (units, places), -np.einsum("tpk,tk->tp", images, at_zero))
        columns = hierarchy.columns
        is_extra = np.arange(columns.shape[1]) >= len(hierarchy.varying)
        self._add(is_extra / hierarchy.sds[columns] ** 2, hierarchy.means[columns])
        # One step of expectation propagation gives each bound the effect that it has on a mean and a variance.
        free = self.given(state.spreads)
        mean, variance = free.own_at(state.common)[0], free.own_variances[0]
        moved, left = _truncated(mean, np.sqrt(variance), hierarchy.lower[columns], hierarchy.upper[columns])
        self._add(1 / left - 1 / variance, mean, (moved - mean) / left)

    def _add(self, precisions: np.ndarray, means: np.ndarray, pulls: np.ndarray | float = 0.0) -> None:
        places = len(self.hierarchy.pooled) + np.arange(precisions.shape[1])
        self.precisions[:, places, places] += precisions
        self.pulls[:, places] += precisions * means + pulls

    def given(self, spreads: np.ndarray) -> Gaussian:
        h, ties = self.hierarchy, spreads[:, None] ** -2.0
        s, g, v = len(h.pooled), h.n_common, np.arange(len(h.varying))
        own = np.repeat(self.precisions[None, :, s:, s:], len(spreads), axis=0)
        own[..., v, v] += ties
        coupling = np.zeros((*own.shape[:3], g))
        coupling[..., h.pooled], coupling[..., v, h.varying] = self.precisions[:, s:, :s], -ties
        own_root = _root(own)
        inverse = np.linalg.inv(own_root)
        white, white_pulls = inverse @ coupling, inverse @ self.pulls[:, s:, None]
        flat = white.reshape(len(spreads), -1, g)
        precision = np.diag(h.sds[:g] ** -2.0) - flat.mT @ flat
        precision[:, h.pooled[:, None], h.pooled] += self.precisions[:, :s, :s].sum(0)
        precision[:, h.varying, h.varying] += len(h.columns) * ties[:, 0]
        pull = h.means[:g] / h.sds[:g] ** 2 - (flat.mT @ white_pulls.reshape(len(spreads), -1, 1))[..., 0]
        pull[:, h.pooled] += self.pulls[:, :s].sum(0)
        root = _root(precision)
        mean = np.linalg.solve(root.mT, np.linalg.solve(root, pull[..., None]))[..., 0]
        return Gaussian(mean, root, (inverse.mT @ white_pulls)[..., 0], -inverse.mT @ white, own_root, inverse)


def descend(
    hierarchy: Hierarchy, emulators: Sequence[SharedEmulator], state: State, n_steps: int, learn: bool = True
) -> tuple[State, Linearised]:
    """Towards the mode by Gauss-Newton steps. With ``learn``, the spreads follow by expectation maximisation."""
    h, n, v = hierarchy, len(_LENGTHS), len(hierarchy.varying)
    emulators = [one._replace(grams=one.grams.mean(0, keepdims=True)) for one in emulators]
    for _ in range(n_steps):
        gaussian = Linearised(h, emulators, state).given(state.spreads)
        # Each length of the common step meets each length of every unit's.
        common = state.common + np.repeat(_LENGTHS, n)[:, None] * (gaussian.mean - state.common)
        common = common.clip(h.lower[: h.n_common], h.upper[: h.n_common])
        own = state.own + np.tile(_LENGTHS, n)[:, None, None] * (gaussian.own_at(common) - state.own)
        trials = State(common, np.repeat(state.spreads, n * n, 0), own.clip(h.lower[h.columns], h.upper[h.columns]))
        scores = (h.log_units(emulators, trials) + h.log_about_centre(trials)).reshape(n, n, -1)
        totals = np.maximum(scores.max(1), -1e30).sum(1) + h.log_common(common[::n])
        best = int(np.argmax(totals))
        own = trials.own[n * best + scores[best].argmax(0), np.arange(len(h.columns))]
        state = State(common[[n * best]], state.spreads, own[None])
        if learn:
            squares = (own[:, :v] - state.common[:, h.varying]) ** 2 + gaussian.own_variances[0, :, :v]
            # The mode of each spread's logarithm, with one degree of freedom given to the centre.
            count, total = max(len(own) - 2, 0), squares.sum(0)
            variances = 2 * total / (count + np.sqrt(count**2 + 4 * total / h.scales**2))
            state = state._replace(spreads=np.sqrt(variances)[None])
    return state, Linearised(h, emulators, state)


def _root(precisions: np.ndarray) -> np.ndarray:
    """Noise-free data can make a precision lose its last digits, and with them its definiteness."""
    try:
        return np.linalg.cholesky(precisions)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(precisions)
        values = np.maximum(values, 1e-11 * np.abs(values).max(-1, keepdims=True))
        return np.linalg.cholesky(vectors * values[..., None, :] @ vectors.mT)


def _truncated(mean: np.ndarray, sd: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of a normal that is cut at its nearer bound."""
    side = np.where(mean - lower < upper - mean, 1.0, -1.0)
    room = np.minimum(mean - lower, upper - mean) / sd
    ratio = np.exp(-(room.clip(-100) ** 2) / 2 - log_ndtr(room.clip(-100))) / np.sqrt(2 * np.pi)
    moved = mean + side * sd * (ratio + room.clip(-100) - room)
    return moved, sd**2 * (1 - ratio * (ratio + room.clip(-100))).clip(1e-4, 1)
