"""A Gaussian-process emulator of one experiment's residual vector, near one run."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import pdist

from jaxcal.model.gaussian_process import inverse_root
from jaxcal.strategies.failures import WILD
from jaxcal.strategies.history import History
from jaxcal.strategies.search.kernel import Covariance, RunGeometry, initial_settings, learn

_SEGMENTS = 4
_POWER = 0.2  # the likeliest Box-Cox power of a parameter of one sign: near a log scale
_LARGEST_CHANGE = 10.0  # times a typical change; a larger one is cut, so that it only says "bad here"
_UNSEEN = 0.09  # the share of the emulator's error that may point in directions which no run has shown
_SAMPLES_AT_ONCE = 2048
_TINY = 1e-100


class Prediction(NamedTuple):
    """The emulator at one point. Residuals are in a compact basis that keeps norms and inner products."""

    mean: np.ndarray  # (segments, k)
    jacobian: np.ndarray  # (segments, k, p)
    variance: np.ndarray  # (segments,): the expected squared norm of the error
    variance_slopes: np.ndarray  # (segments, p)
    jacobian_covariance: np.ndarray  # (p, p): summed over all outputs


class ResidualModel:
    """Predicts a residual vector as the centre's plus a weighted sum of the other runs' changes from it.

    Only the constructor and :meth:`expand` take time in proportion to the length of the series. ``rows``
    masks the runs that it may learn from.

    Attributes:
        columns: The parameters that the experiment depends on.
        settings: What was learnt, to start from next time.
        slope: The typical norm of the change for a unit step.
    """

    def __init__(
        self, history: History, experiment: int, centre: int, settings: list[float], rows: np.ndarray | bool = True
    ) -> None:
        self.columns = np.flatnonzero(history.uses[experiment])
        block, points = history.residuals[experiment], history.points[:, self.columns]
        p = len(self.columns)
        distances = np.linalg.norm(points - points[centre], axis=1)
        usable = np.flatnonzero(~np.isnan(block[:, 0]) & (np.arange(len(points)) != centre) & rows)
        near = usable[np.argsort(distances[usable], kind="stable")][: 2 * p + 10 + np.clip(90 - 2 * p, 0, 3 * p)]
        self._points = points[[centre, *near]]
        self.residual, self._block, self._near = block[centre], block, near

        size = block.shape[1]
        n_segments = max(1, min(_SEGMENTS // len(history.residuals), size // 25))
        self._cuts = [slice(size * i // n_segments, size * (i + 1) // n_segments) for i in range(n_segments)]
        compact = np.stack([_compact(self.residual, block, near, cut) for cut in self._cuts])
        self._base, changes = compact[:, 0], compact[:, 1:]
        squares = np.sum(self._base**2, axis=1)

        totals, misfit = np.linalg.norm(changes, axis=(0, 2)), np.sqrt(squares.sum())
        nearer_half = np.sort(totals)[: max(p, len(near) // 2) + 1]
        # A run that blew up is never typical, even if most did.
        typical = nearer_half[nearer_half < WILD * max(misfit, 1)].max(initial=max(misfit, _TINY))
        self._kept = np.minimum(1, _LARGEST_CHANGE * typical / np.maximum(totals, _TINY))
        # A simulator's noise is no larger than the least difference between two of its runs.
        noise = squares * min(1.0, 10 * _least_gap(changes) / (squares.sum() + _TINY))
        changes = changes * self._kept[:, None]
        sizes = np.sum(changes**2, axis=2)
        slopes = 2 * np.mean(sizes / (distances[near] ** 2 + np.median(distances[usable]) ** 2 + 1e-24), axis=1)
        self.slope = float(np.sqrt(slopes.sum()))
        slopes = np.maximum(slopes, 1e-12 * squares.sum() + _TINY)

        self._poles, powers = (values[self.columns] for values in _poles(history))
        self._geometry = RunGeometry(
            logs=self._logs(self._points),
            centre_logs=np.log((points[centre] - self._poles) / (0.5 - self._poles)),
            spans=0.5 - self._poles,
            powers=powers,
            noise=np.maximum(noise / slopes, 1e-24),
            shares=np.mean(sizes / (sizes.sum(axis=0) + _TINY), axis=1),
            remote=sizes / slopes[:, None] * (self._kept * totals / typical) ** 2,
        )
        start = initial_settings(n_segments, p)
        start = np.reshape(settings, start.shape) if settings else start
        self.settings = learn(start, self._geometry, changes / np.sqrt(slopes)[:, None, None])
        self._kernel = Covariance(self.settings, self._geometry)
        self._whiteners = inverse_root(self._kernel.of_changes())
        self._innovations = self._whiteners @ changes
        self._variance = np.sum(self._innovations**2, axis=(1, 2)) / len(near) + _TINY

    @cached_property
    def changes(self) -> np.ndarray:
        """The neighbours' residuals less the centre's, nearest first, ``(n, m)``."""
        changes = self._block[self._near]
        changes -= self.residual
        return changes

    def expect(self, points: np.ndarray) -> None:
        """Count on runs at these points ``(k, all parameters)``: the error shrinks there, and the mean stays."""
        self._points = np.vstack([self._points, points[:, self.columns]])
        remote = np.pad(self._geometry.remote, ((0, 0), (0, len(points))))
        self._geometry = self._geometry._replace(logs=self._logs(self._points), remote=remote)
        self._kernel = Covariance(self.settings, self._geometry)
        self._whiteners = inverse_root(self._kernel.of_changes())

    def predict(self, x: np.ndarray) -> Prediction:
        """The prediction at a point ``(all parameters,)``, with derivatives in this experiment's parameters."""
        kernel, n = self._kernel, len(self._near)
        white, gamma, stretch = self._features(x)
        weights, slopes = white[:, :, 0], white[:, :, 1:]
        mapped = self._innovations.mT @ white[:, :n]
        variance = np.maximum(2 * gamma[:, 0] + kernel.noise[:, 0] - np.sum(weights**2, axis=1), _TINY)
        prior = 2 * (1 + kernel.linear)[..., None] * (stretch.mT @ stretch)
        return Prediction(
            self._base + mapped[:, :, 0],
            mapped[:, :, 1:],
            self._variance * variance,
            2 * self._variance[:, None] * (gamma[:, 1:] - (weights[:, None] @ slopes)[:, 0]),
            np.einsum("s,sij->ij", self._variance, prior - slopes.mT @ slopes),
        )

    def expand(self, x: np.ndarray) -> np.ndarray:
        """The predicted residual vector in full, then its derivative in each parameter: ``(1 + all parameters, m)``."""
        n = len(self._near)
        weights = self._features(x)[0][:, :n].mT @ self._whiteners[:, :n, :n] * self._kept
        rows = np.zeros((1 + len(x), len(self.residual)))
        for cut, one in zip(self._cuts, weights, strict=True):
            rows[[0, *(1 + self.columns)], cut] = one @ self.changes[:, cut]
        rows[0] += self.residual
        return rows

    def exposure(self, mean: np.ndarray) -> np.ndarray:
        """For each segment, the typical part of the residual ``mean`` that lies along the emulator's error."""
        along = np.mean((self._innovations @ (mean / np.sqrt(self._variance[:, None]))[..., None]) ** 2, axis=(1, 2))
        return np.sqrt((1 - _UNSEEN) * along + _UNSEEN * np.sum(mean**2, axis=1))

    @property
    def noise(self) -> np.ndarray:
        """For each segment, the norm of the part of a run that does not follow the parameters."""
        return np.sqrt(self._variance) * np.sqrt(self._kernel.noise[:, 0])

    def _logs(self, points: np.ndarray) -> np.ndarray:
        return np.log1p((points - self._points[0]) / (self._points[0] - self._poles))

    def _features(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Whitened covariances with the runs and the variogram to the centre, each followed by its derivatives."""
        kernel, x = self._kernel, x[self.columns]
        warped, warp_slopes = kernel.warp(self._logs(x))
        offsets = warped @ kernel.metric - kernel.places
        gamma, slopes = kernel.variogram(np.sum(offsets**2, axis=2, keepdims=True))
        stretch = kernel.metric.mT * (warp_slopes / (x - self._poles))
        gamma = np.concatenate([gamma, 2 * slopes * offsets @ stretch], axis=2)
        covariance = gamma[:, :1] - gamma[:, 1:]
        covariance[:, :, 0] += kernel.gamma[:, 0, 1:] + kernel.noise
        return self._whiteners @ covariance, gamma[:, 0], stretch


def _compact(residual: np.ndarray, block: np.ndarray, rows: np.ndarray, cut: slice) -> np.ndarray:
    """Square rows with the same inner products as the residual followed by some rows' changes from it, in a segment."""
    gram = np.zeros((len(rows) + 1,) * 2)
    for start in range(cut.start, cut.stop, _SAMPLES_AT_ONCE):
        span = slice(start, min(start + _SAMPLES_AT_ONCE, cut.stop))
        part = np.vstack([residual[span], block[rows, span] - residual[span]])
        gram += part @ part.T
    norms = np.sqrt(gram.diagonal())
    units = np.maximum(norms, _TINY)
    factor, order, rank, _ = lapack.dpstrf(gram / units / units[:, None], lower=True, tol=1e-14)
    root = np.zeros_like(gram)
    root[order - 1, :rank] = np.tril(factor)[:, :rank]
    return root * norms[:, None]


def _least_gap(changes: np.ndarray) -> float:
    """The least squared distance between two runs' residuals, given their changes ``(segments, n, k)``."""
    return float(pdist(np.pad(np.hstack(list(changes)), ((1, 0), (0, 0))), "sqeuclidean").min())


def _poles(history: History) -> tuple[np.ndarray, np.ndarray]:
    """The pole of each parameter's warp, which is its zero if that lies outside its range, and the likeliest power."""
    zero = np.full(len(history.start), np.nan) if history.zero is None else history.zero
    lowest = np.maximum(history.lower, history.points.min(axis=0) - 2)
    below, above = zero < history.lower - 1e-9, zero > history.upper + 1e-9
    poles = np.where(below, zero.clip(-1e3, history.lower - 1e-3), np.minimum(lowest, 0) - 0.5)
    return np.where(above, zero.clip(history.upper + 1e-3, 1e3), poles), np.where(below | above, _POWER, 1.0)
