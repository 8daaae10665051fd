"""One experiment's residual near the posterior, emulated in a few noise-whitened components.

The residual is a weighted sum of shapes that are orthonormal after whitening. So its likelihood is a quadratic form
in the weights, at a cost that does not depend on the length of the series. The last shape is what the others leave
of the likeliest run's residual.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.likelihood import Correction, ErrorModel
from jaxcal.model.prior import PRIOR_PRECISION
from jaxcal.strategies.history import History
from jaxcal.strategies.local_gp import LocalGP, fit_local_gp, least_remoteness, nearness, weighted_slopes
from jaxcal.strategies.posterior.free import FreeEffect, FreeSlopes, FreeTerms

_MOST_RUNS, _MOST_SHAPES = 512, 256
_ROWS_AT_ONCE = 32
_STEP_OUT = 20.0  # the most that a neighbourhood exceeds the nearest runs that fix a slope
_VOUCHED = 200.0  # times the near runs' error variance; beyond that, the emulator is guessing
_LEAST_SPREAD = 0.25  # of the linearised posterior's covariance
_NEGLIGIBLE = 1e-4  # in noise standard deviations


class Components(NamedTuple):
    """The runs that are worth emulating, as weights of shapes."""

    rows: np.ndarray  # in the history, the likeliest run first
    weights: np.ndarray  # (n, n_shapes)
    remoteness: np.ndarray  # (n,): the distance of each output from the likeliest, in radii of the neighbourhood
    shapes: np.ndarray  # (n_shapes, n_samples)
    free: FreeTerms | None = None


class LocalEmulator(NamedTuple):
    """Takes warped points ``(m, p)``."""

    used: np.ndarray  # (p,), bool
    gp: LocalGP
    offset: np.ndarray  # (n_shapes,)
    irreducible: np.ndarray  # (n_shapes,): what no nearby point removes, and so the emulator's error must not excuse
    error_scales: np.ndarray  # (n_shapes,): times the process's relative variance
    error_covariance: np.ndarray  # (n_shapes, n_shapes): of the near runs' leave-one-out errors
    shapes: np.ndarray  # (n_shapes, n_samples)
    grams: np.ndarray  # (n_draws, n_shapes, n_shapes): the sum of squares under each draw of the error model
    corrections: list[Correction]  # for noise that is not Gaussian
    free: FreeEffect | None = None

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self._known(points) + self.gp.mean(points[:, self.used])

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shapes' weights, and the variances of their errors."""
        mean, variance = self.gp.predict(points[:, self.used])
        return self._known(points) + mean, variance[:, None] * self.error_scales

    def _known(self, points: np.ndarray) -> np.ndarray:
        return self.offset if self.free is None else self.offset + self.free(points, self.used)

    def slopes(self, point: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of the weights, ``(p, n_shapes)``, over these steps to either side."""
        columns = [*np.flatnonzero(self.used), *(self.free.columns if self.free else ())]
        slopes, moves = np.zeros((len(point), len(self.offset))), np.diag(steps)[columns]
        slopes[columns] = (self.mean(point + moves) - self.mean(point - moves)) / (2 * steps[columns, None])
        return slopes

    def score(self, points: np.ndarray, inflation: float = 1.0, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The sums of squares ``(m, n_draws)``, and what the emulator's error adds to the log-likelihood.

        Args:
            points: Where.
            inflation: Multiplies the noise's variance, to widen the posterior.
            exact: Score noise that is not Gaussian by its own density, at a cost that grows with the series.
        """
        weights, variances = self.predict(points)
        # The emulator's error takes its likeliest share of the misfit, at a cost, and the noise must explain the rest.
        left = (weights - self.irreducible) / (1 + variances)
        shrunk, rest = self.irreducible + left, -np.sum(left**2 * variances, axis=1) / 2
        images = (shrunk @ self.grams.reshape(-1, shrunk.shape[1]).T).reshape(len(points), -1, shrunk.shape[1])
        for correction in self.corrections if exact else ():
            shapes = self.shapes[:, correction.columns]
            parts = np.array_split(shrunk, 1 + len(points) * shapes.shape[1] // 2**18)
            rest += np.concatenate([correction.of_own(part @ shapes) for part in parts])
        # Far from the runs, the emulator also errs in directions that it has no shape for, which the data rule out.
        doubt = (variances.sum(1) / (_VOUCHED * self.error_covariance.trace() + 0.5)) ** 2
        unseen = (self.used.sum() + 4) * np.log1p(doubt)
        # Nor may a guess explain the noise: a faint trend, followed far enough, would beat every real run.
        squares = (images @ shrunk[:, :, None])[..., 0]
        claimed = np.maximum(self.grams @ self.irreducible @ self.irreducible - squares, 0)
        squares += claimed * (1 - 1 / (1 + doubt[:, None]))
        return squares, rest / inflation - (np.log1p(variances).sum(1) + unseen) / 2


def components_of(
    history: History, block: int, used: np.ndarray, usable: np.ndarray, best: int, errors: ErrorModel
) -> Components:
    """Of the ``usable`` runs that are nearest to run ``best``. ``used`` masks the block's costly coordinates."""
    points, residuals = history.points[:, used], history.residuals[block]
    whiten = partial(errors.whiten, block)

    def batches(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))

    distances = np.concatenate(
        [np.linalg.norm(whiten(residuals[r] - residuals[best]), axis=1) for r in batches(usable)]
    )
    order, p = np.argsort(np.where(usable == best, -1, distances), kind="stable"), points.shape[1]
    n = min(len(order), max(_MOST_RUNS, 3 * p))
    # Posterior draws lie about sqrt(p) apart. The neighbourhood is never so small that it cannot fix a slope.
    radius = max(2 + 1.5 * np.sqrt(p), distances[order[min(max(2 * p + 2, n // 3), n - 1)]])
    radius = min(radius, _STEP_OUT * max(np.sqrt(p), distances[order[min(p + 1, n - 1)]]))
    remoteness = np.minimum(distances / radius, 1e8)
    if n < len(order):  # a bad run among the good ones shows a cliff, so only runs that are also far away are left out
        order = order[np.sort(np.argsort(least_remoteness(points[usable], remoteness)[order], kind="stable")[:n])]
    rows, remoteness = usable[order], remoteness[order]

    changes = np.empty((n, len(whiten(residuals[best]))))
    for chunk in batches(np.arange(n)):
        changes[chunk] = whiten(residuals[rows[chunk]] - residuals[best])
    count = min(max(24, 2 * p), _MOST_SHAPES)
    mixing = _principal_mixing(changes @ changes.T, 1 / np.maximum(remoteness, 1) ** 2, count)
    shapes = np.zeros((len(mixing), residuals.shape[1]))
    for chunk in batches(np.arange(n)):
        shapes += mixing[:, chunk] @ (residuals[rows[chunk]] - residuals[best])
    white = mixing @ changes
    to_orthonormal = np.linalg.inv(np.linalg.cholesky(white @ white.T))  # the Gram matrix cost half of the digits
    shapes, white = to_orthonormal @ shapes, to_orthonormal @ white
    free = FreeSlopes(history, block, best, whiten) if history.uses[block, ~history.costly].any() else None
    for direction in (*(free.at(best) if free else ()), residuals[best]):
        left = direction - white @ whiten(direction) @ shapes
        size = max(np.linalg.norm(whitened := whiten(left)), _NEGLIGIBLE)
        shapes, white = np.vstack([shapes, left / size]), np.vstack([white, whitened / size])
    weights = changes @ white.T + white @ whiten(residuals[best])
    weights, terms = free.take_out(rows, weights, white) if free else (weights, None)
    return Components(rows, weights, remoteness, shapes, terms)


def fit_emulator(
    points: np.ndarray, used: np.ndarray, runs: Components, model: ErrorModel, block: int, earlier: Any
) -> LocalEmulator:
    """``points`` are the warped points of all the history."""
    best, points, near = points[runs.rows[0]], points[runs.rows][:, used], nearness(runs.remoteness)
    offset = near @ runs.weights
    # Runs that ended on a bound lie in a plane, and would make every step off it look like a long way.
    wide = weighted_slopes(points, runs.weights, nearness(np.sqrt(runs.remoteness)))
    linearised = np.linalg.pinv(PRIOR_PRECISION * np.eye(len(wide)) + wide @ wide.T, hermitian=True)
    gp = fit_local_gp(points, runs.weights - offset, runs.remoteness, earlier, _LEAST_SPREAD * linearised)
    slopes, at_best = weighted_slopes(points, runs.weights, near), runs.weights[0]
    slopes = np.vstack([slopes, runs.free.slopes]) if runs.free else slopes
    irreducible = np.linalg.solve(np.eye(len(offset)) + slopes.T @ slopes / PRIOR_PRECISION, at_best)

    # Turn the shapes so that their errors are uncorrelated. Few runs overstate the correlations.
    errors, variances = gp.left_out()
    scatter = errors.T * (near / variances) @ errors
    shrinkage = min(0.5, 0.1 * len(offset) * (near @ near))
    scales, turn = np.linalg.eigh((1 - shrinkage) * scatter + shrinkage * np.diag(scatter.diagonal()))
    shapes, errors = turn.T @ runs.shapes, errors @ turn
    gp, moments = gp._replace(weights=gp.weights @ turn), (np.maximum(scales, 0), errors.T * near @ errors)
    free = runs.free.emulated(gp, best, turn) if runs.free else None
    turned = (offset @ turn, irreducible @ turn)
    return LocalEmulator(
        used, gp, *turned, *moments, shapes, model.grams(block, shapes), model.corrections[block], free
    )


def _principal_mixing(gram: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Up to ``count`` combinations of weighted rows that are their orthonormal principal directions."""
    values, vectors = np.linalg.eigh(gram * np.outer(weights, weights))
    kept = np.flatnonzero(values > max(_NEGLIGIBLE**2, 1e-13 * values[-1]))[::-1][:count]
    return (vectors[:, kept] / np.sqrt(values[kept])).T * weights
