"""Tell a region where the simulator fails from failures that strike anywhere, and wall the region off."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.surrogates.local_gp import LocalGP, Training, fit_local_gp, nearness

_SURE = 0.97
_EVIDENCE = 3.0  # in nats, and one more for each parameter: the kernel was tuned on the same runs


class FailingRegion(NamedTuple):
    gp: LocalGP  # the chance that a run fails, less the rate
    rate: Any

    def chance(self, x: Array) -> Array:
        return self.gp.predict(x)[0][0] + self.rate

    def log_likelihood(self, x: Array) -> Array:
        return -jax.nn.softplus(60 * (jnp.clip(self.chance(x), 0, 0.8) - 0.42))


def towards_the_edge(region: FailingRegion, draws: np.ndarray, n: int) -> np.ndarray:
    """``n`` of the draws, crowded towards those likeliest to fail, so that their runs show where the edge lies."""
    order = np.argsort(-np.asarray(_chances(region, draws)))
    return draws[order[np.arange(n) + (((np.arange(n) + 0.5) / n) ** 3 * (len(draws) - n)).astype(int)]]


@jax.jit
def _chances(region: FailingRegion, points: Array) -> Array:
    return jax.vmap(region.chance)(points)


def failing_region(points: np.ndarray, failed: np.ndarray, remoteness: np.ndarray, size: int) -> FailingRegion | None:
    """None unless position predicts the failures of held-out runs better than their rate alone does."""
    rows = np.argsort(remoteness, kind="stable")[:size]
    points, failed, remoteness = points[rows], failed[rows], remoteness[rows]
    if failed.sum() < 2:
        return None
    rate = float(nearness(remoteness) @ failed)
    training = Training(points, (failed - rate)[:, None], remoteness, np.ones(points.shape[1], bool))
    gp, errors, _ = fit_local_gp(training, size, points.shape[1])

    def score(chance: np.ndarray) -> float:
        return float(np.log(np.where(failed, chance, 1 - chance).clip(1 - _SURE, _SURE)).sum())

    gain = score(failed - errors[:, 0]) - score(np.full(len(failed), failed.mean()))
    return FailingRegion(gp, rate) if gain > _EVIDENCE + points.shape[1] else None
