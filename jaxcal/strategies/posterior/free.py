r"""The effect of free coordinates, which is measured on each stored run and so needs no runs of its own.

Near the values :math:`\Phi` that suit a run best, its residual is linear in them, with slopes :math:`V`. At free
coordinates :math:`\delta` it is

.. math:: Y + \bar V^T \delta + (V - \bar V)^T (\delta - \Phi),

where :math:`\bar V` holds the likeliest run's slopes, and :math:`Y`, :math:`V` and :math:`\Phi` are emulated as
functions of the other coordinates. An error in :math:`V` is thus never carried far along a ridge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import multivariate_t

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.prior import PRIOR_PRECISION, SearchPrior
from jaxcal.strategies.history import History
from jaxcal.strategies.local_gp import LocalGP

_STEPS, _SAMPLES = (1e-6, 0.25), 6000


class FreeEffect(NamedTuple):
    """On the weights of an emulator's shapes. Free coordinates are counted from the likeliest run's."""

    columns: np.ndarray  # (q,)
    origin: np.ndarray  # (q,): the likeliest run's, warped
    slopes: np.ndarray  # (q, n_shapes)
    gp: LocalGP  # of each run's best free coordinates, and of its slopes less those
    turn: np.ndarray  # from those shapes to the emulator's

    def __call__(self, points: np.ndarray, used: np.ndarray) -> np.ndarray:
        moved, (q, k) = points[:, self.columns] - self.origin, self.slopes.shape
        best, changes = np.split(self.gp.mean(points[:, used]), [q], axis=1)
        return (moved @ self.slopes + np.einsum("mq,mqk->mk", moved - best, changes.reshape(-1, q, k))) @ self.turn


class FreeTerms(NamedTuple):
    """What a :class:`FreeEffect` is fitted to: the likeliest run's slopes, and each run's departures from them."""

    columns: np.ndarray
    slopes: np.ndarray
    targets: np.ndarray  # (n, q + q * n_shapes), for the process

    def emulated(self, gp: LocalGP, best: np.ndarray, turn: np.ndarray) -> FreeEffect:
        """With the kernel that was tuned on the same runs."""
        weights = gp.inverse_root.T @ (gp.inverse_root @ self.targets)
        return FreeEffect(self.columns, best[self.columns], self.slopes, gp._replace(weights=weights), turn)


class FreeSlopes:
    """Of one block's residuals, over steps that change the likeliest run's by about its noise."""

    def __init__(self, history: History, block: int, best: int, whiten: Callable[[np.ndarray], np.ndarray]) -> None:
        self.history, self.block, self.whiten = history, block, whiten
        self.columns = np.flatnonzero(history.uses[block] & ~history.costly)
        self.steps = np.full(len(self.columns), 1e-3)
        self.steps = np.clip(1 / (np.linalg.norm(whiten(self.at(best)), axis=1) + 1e-100), *_STEPS)

    def at(self, row: int) -> np.ndarray:
        return self.history.free_slopes(self.block, row, self.columns, self.steps)

    def take_out(self, rows: np.ndarray, weights: np.ndarray, white: np.ndarray) -> tuple[np.ndarray, FreeTerms]:
        """For runs with these weights of the whitened shapes: :math:`Y`, and the other terms."""
        slopes = np.array([self.whiten(self.at(row)) @ white.T for row in rows])
        points = self.history.points[rows][:, self.columns]
        unmoved = weights - np.einsum("nq,nqk->nk", points - points[0], slopes)
        # Without their bounds, the best values change smoothly from run to run.
        precision = slopes @ slopes.mT + PRIOR_PRECISION * np.eye(len(self.columns))
        best = -np.linalg.solve(precision, slopes @ unmoved[:, :, None])[:, :, 0]
        changes = slopes - slopes[0]
        terms = FreeTerms(self.columns, slopes[0], np.hstack([best, changes.reshape(len(rows), -1)]))
        return unmoved + np.einsum("nq,nqk->nk", best, changes), terms


def weighted_draws(
    rng: np.random.Generator, history: History, errors: ErrorModel, prior: SearchPrior, logs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Integrate the free coordinates out of real runs by importance sampling, with no emulator.

    ``logs`` is each finished point's log-posterior. Returns points, and log-weights that sum to the integral.
    """
    assert history.free is not None
    scores, free, found = errors.log_likelihood(history.residuals), np.flatnonzero(~history.costly), []
    for row in np.flatnonzero((shares := softmax(logs)) > 1e-6).tolist():
        slopes = [history.free_slopes(b, row, free, 1e-3) for b in range(len(history.uses))]
        white = np.hstack([errors.whiten(b, one) for b, one in enumerate(slopes)])
        covariance = np.linalg.inv(white @ white.T + PRIOR_PRECISION * np.eye(len(free)))
        proposal = multivariate_t(history.points[row, free], covariance, df=4 + len(free))
        points = np.tile(history.points[row], (n := round(200 + _SAMPLES * shares[row]), 1))
        points[:, free] = proposal.rvs(n, rng).reshape(n, -1)
        weights = logs[row] - scores[row] - prior.log_density(history.points[[row]]) + prior.log_density(points)
        for rows in np.array_split(np.arange(n), n // 100):
            blocks = [history.free.residuals(b, row, points[rows]) for b in range(len(history.uses))]
            weights[rows] += errors.log_likelihood(blocks)
        found.append((points, weights - proposal.logpdf(points[:, free]) - np.log(n)))
    return np.vstack([points for points, _ in found]), np.concatenate([weights for _, weights in found])
