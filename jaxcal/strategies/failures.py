"""Tell a region where the simulator fails from failures that strike anywhere, and wall the region off."""

from typing import NamedTuple

import numpy as np

from jaxcal.strategies.local_gp import LocalGP, fit_local_gp, nearness

_SURE, _EDGE = 0.97, 0.42  # chances of failure
_EVIDENCE = 3.0  # in nats, and one more for each parameter: the kernel was tuned on the same runs
_MOST_RUNS = 400
WILD = 1e3  # a run this many times worse than the usual one counts as failed


class FailingRegion(NamedTuple):
    gp: LocalGP  # the chance that a run fails, less the rate
    rate: float

    def chance(self, points: np.ndarray) -> np.ndarray:
        """Free coordinates, which come last, have no part in it."""
        return self.gp.mean(points[:, : len(self.gp.centre)])[:, 0] + self.rate

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each point lies past the edge. Takes NumPy or traced arrays."""
        return self.chance(points) > _EDGE

    def log_success(self, points: np.ndarray) -> np.ndarray:
        """Near 0 on the good side of the edge, and steeply negative past it."""
        return -np.logaddexp(0, 60 * (self.chance(points).clip(0, 0.8) - _EDGE))


def failed_or_wild(losses: np.ndarray) -> np.ndarray:
    return ~(losses < WILD * max(np.quantile(losses[np.isfinite(losses)], 0.25, method="lower"), 1.0))


def failing_region(points: np.ndarray, failed: np.ndarray, remoteness: np.ndarray) -> FailingRegion | None:
    """None unless position predicts the failures of held-out runs better than their rate alone does."""
    rows = np.argsort(remoteness, kind="stable")[:_MOST_RUNS]
    points, failed, remoteness = points[rows], failed[rows], remoteness[rows]
    if failed.sum() < 2:
        return None
    rate = float(nearness(remoteness) @ failed)
    gp = fit_local_gp(points, (failed - rate)[:, None], remoteness)

    def score(chance: np.ndarray) -> float:
        return float(np.log(np.where(failed, chance, 1 - chance).clip(1 - _SURE, _SURE)).sum())

    gain = score(failed - gp.left_out()[0][:, 0]) - score(np.full(len(failed), failed.mean()))
    return FailingRegion(gp, rate) if gain > _EVIDENCE + points.shape[1] else None
