"""One emulator for all the tests that were made under equal conditions, and those tests' likelihoods on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.model.noise.likelihood import Correction
from jaxcal.strategies.failures import FailingRegion, failed_or_wild, failing_region
from jaxcal.strategies.local_gp import LocalGP, fit_local_gp, nearness

_MOST_RUNS, _MOST_SHAPES = 400, 24
_NEGLIGIBLE = 1e-5  # of the largest shape


class Tests(NamedTuple):
    """The experiments that one run serves."""

    blocks: list[int]  # their positions among all experiments
    spans: list[slice]  # of the run's residual
    units: np.ndarray
    columns: np.ndarray  # the run's coordinates, among all
    places: np.ndarray  # the same, in a unit's vector


class Runs(NamedTuple):
    """The finished runs under one set of conditions."""

    points: np.ndarray  # (n, p), in the coordinates that those conditions use
    residuals: np.ndarray  # (n, m), and NaN where a run failed

    @property
    def good(self) -> np.ndarray:
        losses = np.linalg.norm(self.residuals, axis=1)
        return ~failed_or_wild(losses) if np.isfinite(losses).any() else np.zeros(len(losses), bool)


class SharedEmulator(NamedTuple):
    """A residual is a weighted sum of shapes, so each test's misfit is a quadratic form in the weights."""

    tests: Tests
    gp: LocalGP
    shapes: np.ndarray  # (k, m). The last is the mean residual, whose weight is 1
    scatter: np.ndarray  # (k, k): the covariance of the weights' errors, over the process's relative variance
    failing: FailingRegion | None
    grams: np.ndarray = np.empty(0)  # (n_noise_draws, n_tests, k, k)
    corrections: Sequence[Sequence[Correction]] = ()  # for each test, if its noise is not Gaussian
    error: float = np.inf  # the largest to expect over a whole test, in units of its noise

    def points(self, vectors: np.ndarray) -> np.ndarray:
        """Each test's coordinates ``(..., n_tests, p)``, from the units' vectors ``(..., n_units, d)``."""
        return vectors[..., self.tests.units[:, None], self.tests.places]

    def weights(self, points: np.ndarray) -> np.ndarray:
        flat = points.reshape(-1, points.shape[-1])
        weights = np.ones((len(flat), len(self.shapes)))
        for start in range(0, len(flat), 256):  # in parts that fit the processor's cache
            weights[start : start + 256, :-1] = self.gp.mean(flat[start : start + 256])
        return weights.reshape(*points.shape[:-1], -1)

    def residuals(self, weights: np.ndarray) -> list[np.ndarray]:
        """Each test's residual, from its weights ``(..., n_tests, k)``."""
        return [weights[..., i, :] @ self.shapes[:, span] for i, span in enumerate(self.tests.spans)]

    def sds(self, covariances: np.ndarray) -> np.ndarray:
        """The sd of each sample of the residual, from the covariance of each test's weights."""
        pairs = zip(covariances, (self.shapes[:, span] for span in self.tests.spans), strict=True)
        return np.sqrt(np.abs(np.concatenate([np.sum(one @ shapes * shapes, axis=0) for one, shapes in pairs])))

    def log_likelihoods(self, points: np.ndarray) -> np.ndarray:
        """Each test's log-likelihood at points ``(n, n_tests, p)``. Row i gets draw i of the noise, if it has many."""
        weights = self.weights(points)
        scores = -np.sum((weights[..., None, :] @ self.grams)[..., 0, :] * weights, axis=-1) / 2
        for i, corrections in enumerate(self.corrections):
            shapes = self.shapes[:, self.tests.spans[i]]
            scores[:, i] += sum(one.of_own(weights[:, i] @ shapes[:, one.columns]) for one in corrections)
        if self.failing:
            scores += self.failing.log_success(points.reshape(-1, points.shape[-1])).reshape(scores.shape)
        return scores

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """The weights' slopes ``(n_tests, p, k)``, by central differences."""
        steps = 1e-4 * np.eye(points.shape[-1])
        return (self.weights(points[:, None] + steps) - self.weights(points[:, None] - steps)) / 2e-4

    def variances(self, points: np.ndarray) -> np.ndarray:
        """The expected square of the emulator's error over a whole test, in units of its noise."""
        relative = self.gp.predict(points.reshape(-1, points.shape[-1]))[1].reshape(points.shape[:-1])
        return relative * np.sum(self.grams.mean(0) * self.scatter, axis=(1, 2)).clip(min=0)


def fit_emulator(tests: Tests, runs: Runs, precisions: np.ndarray) -> SharedEmulator:
    """A Gaussian process of the principal components of the runs whose outputs lie near some test's best run.

    ``precisions`` roughly whiten a residual.
    """
    good, p = runs.good, runs.points.shape[1]
    points, residuals = runs.points[good], runs.residuals[good]
    distances = np.full(len(points), np.inf)
    for span in tests.spans:
        white = residuals[:, span] * precisions[span]
        best = white[np.argmin(np.abs(white).sum(1))]
        distances = np.minimum(distances, np.linalg.norm(white - best, axis=1))
    rows = np.argsort(distances, kind="stable")[:_MOST_RUNS]
    radius = max(2 + 1.5 * np.sqrt(p), distances[rows[min(max(2 * p + 2, len(rows) // 2), len(rows) - 1)]])
    points, residuals, remoteness = points[rows], residuals[rows], np.minimum(distances[rows] / radius, 1e8)

    near, damping = nearness(remoteness), 1 / np.maximum(remoteness, 1) ** 2
    changes = residuals - (mean := near @ residuals)
    white = changes * precisions
    values, vectors = np.linalg.eigh(white @ white.T * np.outer(damping, damping))
    kept = max(min(np.sum(values > _NEGLIGIBLE**2 * values[-1]), _MOST_SHAPES), 1)
    mixing = (vectors[:, -kept:] / np.sqrt(values[-kept:].clip(1e-200))).T * damping
    gp = fit_local_gp(points, white @ (mixing @ white).T, remoteness)
    errors, variances = gp.left_out()
    scatter = np.pad(errors.T * (near / variances) @ errors, (0, 1))
    failing = failing_region(runs.points, ~good, np.zeros(len(good)))
    return SharedEmulator(tests, gp, np.vstack([mixing @ changes, mean]), scatter, failing)
