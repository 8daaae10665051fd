"""Waste-free tempering between two densities, in NumPy.

The emulator grows with every round and a prior may call the user's Python, so nothing here is compiled.
``jaxcal.samplers.smc`` is the sampler for traceable models.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxcal.numerics.tempering import next_step

LogDensity = Callable[[np.ndarray], np.ndarray]

_LENGTH = 12  # of a chain's stretch, all of whose states are kept
_MOST_STRETCHES = 8
_MIXED, _STUCK = 0.45, 0.92  # correlations of the chains' ends with their starts
_MOST_STAGES = 80
_MOST_CURVED = 7  # axes
_FREEDOM = 6.0  # of the independent proposals


class Tempered(NamedTuple):
    draws: np.ndarray  # (n, p), equally weighted and shuffled
    log_ratio: float  # of the two densities' integrals
    mixed: bool  # otherwise the chains stuck on the way, and the draws are wider than the target


def temper(
    rng: np.random.Generator, draws: np.ndarray, start: LogDensity, target: LogDensity, n_chains: int, thin: int = 1
) -> Tempered:
    """Move draws from ``start`` to ``target``. The result keeps every ``thin``-th state of the last chains."""
    logs, beta, log_ratio = np.column_stack([start(draws), target(draws)]), 0.0, 0.0
    for _ in range(_MOST_STAGES):
        gains = logs[:, 1] - logs[:, 0]
        step = next_step(gains[np.isfinite(gains)], 1 - beta)
        log_weights = np.where(np.isfinite(gains), step * np.nan_to_num(gains), -np.inf)
        beta, log_ratio = beta + step, log_ratio + logsumexp(log_weights) - np.log(len(draws))
        chains = _Chains(rng, draws, logs, softmax(log_weights), n_chains, (start, target), beta)
        for _ in range(_MOST_STRETCHES):
            draws, logs = chains.stretch(1)
            if chains.correlation < _MIXED:
                break
        if chains.correlation > _STUCK or beta > 1 - 1e-12:
            break
    if thin > 1:
        draws, logs = chains.stretch(thin)
    return Tempered(rng.permutation(draws), float(log_ratio), beta > 1 - 1e-12)


class _Shear:
    """Coordinates that whiten a cloud, once each thin axis has lost its quadratic trend in the wider ones."""

    def __init__(self, points: np.ndarray, weights: np.ndarray) -> None:
        self.centre, p = weights @ points, points.shape[1]
        _, sds, axes = np.linalg.svd(np.sqrt(weights)[:, None] * (points - self.centre), full_matrices=False)
        self.axes, self.sds = axes, np.maximum(sds, 1e-12 * sds[0] + 1e-15)
        self.depth = min(p - 1, _MOST_CURVED)
        self.pairs = np.tril_indices(self.depth + 1)
        z = self._principal(points)
        terms, root = self._terms(z), np.sqrt(weights)[:, None]
        self.trends = np.zeros((terms.shape[1], p))
        for j in range(1, self.depth + 1):
            known, which = (j + 1) * (j + 2) // 2, slice(j, j + 1 if j < self.depth else p)
            self.trends[:known, which] = np.linalg.lstsq(root * terms[:, :known], root * z[:, which])[0]
        self.trends *= weights @ (z - terms @ self.trends) ** 2 < 0.8
        rest = z - terms @ self.trends
        values, vectors = np.linalg.eigh(rest.T * weights @ rest)
        self.root = (vectors * np.sqrt(np.maximum(values, 1e-12))).T

    def forward(self, points: np.ndarray) -> np.ndarray:
        z = self._principal(points)
        return np.linalg.solve(self.root.T, (z - self._terms(z) @ self.trends).T).T

    def back(self, white: np.ndarray) -> np.ndarray:
        z = rest = white @ self.root
        for _ in range(self.depth * self.trends.any()):  # each pass makes one more axis exact
            z = rest + self._terms(z.clip(-1e6, 1e6)) @ self.trends
        return self.centre + z * self.sds @ self.axes

    def _principal(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.axes.T / self.sds

    def _terms(self, z: np.ndarray) -> np.ndarray:
        factors = np.column_stack([np.ones(len(z)), z[:, : self.depth]])
        return factors[:, self.pairs[0]] * factors[:, self.pairs[1]]


class _Chains:
    """Metropolis chains. A proposal is a fresh draw from a fitted t, or adds the difference of two earlier draws."""

    def __init__(
        self,
        rng: np.random.Generator,
        draws: np.ndarray,
        logs: np.ndarray,
        weights: np.ndarray,
        n: int,
        ends: tuple[LogDensity, LogDensity],
        beta: float,
    ) -> None:
        self.rng, self.ends, self.powers = rng, ends, np.array([max(1 - beta, 0), beta])
        kept = weights > 0
        draws, logs, weights = draws[kept], logs[kept], weights[kept]
        self.shear = _Shear(draws, weights)
        white, starts = self.shear.forward(draws), rng.choice(len(draws), n, p=weights)
        self.others = white[rng.choice(len(draws), 8 * n, p=weights)]
        self.points, self.white, self.logs, self.first = draws[starts], white[starts], logs[starts], white[starts]
        self.scale, self.fresh_share = 1.7 / np.sqrt(draws.shape[1]), 0.4

    @property
    def correlation(self) -> float:
        """Of the states with the starts, along the widest axes."""
        then, now = (self.shear.back(one) @ self.shear.axes[:3].T for one in (self.first, self.white))
        then, now = then - then.mean(0), now - now.mean(0)
        return float(np.max(np.sum(then * now, 0) / np.sqrt(np.sum(then**2, 0) * np.sum(now**2, 0) + 1e-300)))

    def stretch(self, thin: int) -> tuple[np.ndarray, np.ndarray]:
        states, rates = [], []
        for _ in range(_LENGTH):
            rates += [self._step() for _ in range(thin)]
            states.append((self.points, self.logs))
        fresh, walked = np.mean(rates, axis=0)
        self.scale *= float(np.clip(walked / 0.25, 0.3, 1.5))
        self.fresh_share = float(np.clip(3 * fresh, 0.1, 0.8))
        points, logs = map(np.vstack, zip(*states, strict=True))
        return points, logs

    def _step(self) -> tuple[float, float]:
        rng, (n, p) = self.rng, self.white.shape
        fresh, pairs = np.less(rng.random(n), self.fresh_share), rng.integers(len(self.others), size=(2, n))
        # A whole difference, now and then, hops between clusters.
        lengths = np.where(rng.random(n) < 0.07, 1.0, self.scale * np.exp(0.6 * rng.standard_normal(n)))
        steps = self.others[pairs[0]] - self.others[pairs[1]] + 0.05 * rng.standard_normal((n, p))
        drawn = rng.standard_normal((n, p)) / np.sqrt(rng.chisquare(_FREEDOM + p, (n, 1)) / (_FREEDOM + p))
        white = np.where(fresh[:, None], drawn, self.white + lengths[:, None] * steps)
        points = self.shear.back(white)
        logs = np.column_stack([end(points) for end in self.ends])
        new, old = (np.log1p(np.sum(one**2, 1) / (_FREEDOM + p)) for one in (white, self.white))
        with np.errstate(invalid="ignore"):
            ratio = (logs - self.logs) @ self.powers + fresh * (_FREEDOM / 2 + p) * (new - old)
        taken = (np.log(rng.random(n)) < ratio)[:, None]
        self.points, self.white = np.where(taken, points, self.points), np.where(taken, white, self.white)
        self.logs = np.where(taken, logs, self.logs)
        return taken[fresh].sum() / (fresh.sum() + 1), taken[~fresh].sum() / ((~fresh).sum() + 1)
