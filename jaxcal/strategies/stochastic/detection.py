"""Whether a simulator scatters, and whether its scatter is part of the model or only numerical jitter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.model.noise.records import Record
from jaxcal.strategies.failures import failed_or_wild
from jaxcal.strategies.history import History

_ROUNDING, _ALWAYS_JITTER, _NEVER_JITTER = 1e-8, 1e-3, 0.03  # shares of a channel's spread
_SHARE_OF_MISFIT = 1 / 3
_N_BLOCKS = 8
_NEAR = 0.1  # of the prior's range


class Scatter(NamedTuple):
    """A sample of how a simulator's output varies between runs at one point.

    Attributes:
        blocks: For each case, deviations ``(k, m)`` in the units of its residuals. With ``k = 0``, nothing is known.
        records: The measured channels.
        weights: Their shares of the squared loss.
    """

    blocks: Sequence[np.ndarray]
    records: Sequence[Record]
    weights: Sequence[float]

    @property
    def is_known(self) -> bool:
        return len(self.blocks[0]) > 0

    @property
    def shares(self) -> np.ndarray:
        """Each channel's scatter over the spread of its measurements. Rounding errors count as none."""
        squares = [np.sum(self.blocks[one.block][:, one.span] ** 2) for one in self.records]
        shares = np.sqrt(np.array(squares) / max(len(self.blocks[0]), 1) / self.weights)
        return shares * (shares > _ROUNDING)

    def importance(self, history: History | None = None) -> float:
        """Above 1 if the simulator must be treated as random, and below if its scatter passes for jitter.

        An emulator of the ``history`` smooths out scatter that is small beside the best run's misfit or the stated
        noise. Without one, as when the simulator is sampled directly, only the slightest jitter passes.
        """
        if history is None or not self.is_known:
            return float(self.shares.max() / _ALWAYS_JITTER)
        best, ratios = int(np.argmin(history.losses)), []
        for record, share in zip(self.records, self.shares, strict=True):
            stated = (record.stated.sd or 1e-200) * record.factor
            misfit = np.maximum(_sizes(history.residuals[record.block][[best], record.span]), stated)
            beside = np.max(_sizes(self.blocks[record.block][:, record.span]) / misfit) / _SHARE_OF_MISFIT
            ratios.append(max(share / _NEVER_JITTER, min(share / _ALWAYS_JITTER, beside)))
        return float(max(ratios))


def usable(history: History) -> np.ndarray:
    """Which runs neither failed nor diverged. A solver that now and then blows up does not make a model random."""
    losses = history.losses
    return ~failed_or_wild(losses) if np.isfinite(losses).any() else np.zeros(len(losses), bool)


def replicates(points: np.ndarray) -> np.ndarray:
    """Disjoint pairs ``(k, 2)`` of rows that hold the same point."""
    waiting: dict[bytes, int] = {}
    pairs = []
    for row, point in enumerate(points.round(10) + 0.0):  # coordinates come back from values with rounding errors
        if (other := waiting.pop(point.tobytes(), None)) is None:
            waiting[point.tobytes()] = row
        else:
            pairs.append((other, row))
    return np.array(pairs, int).reshape(-1, 2)


def replicate_deviations(history: History) -> list[np.ndarray]:
    """For each case, one sample of the scatter from each pair of usable replicates."""
    good = np.flatnonzero(usable(history))
    first, second = good[replicates(history.points[good][:, history.costly])].T
    return [(block[first] - block[second]) / np.sqrt(2) for block in history.residuals]


def trend_deviations(history: History) -> list[np.ndarray] | None:
    """A guess at the scatter that costs no replicate: how the runs around the best one deviate from a linear trend.

    None unless those runs lie close together and the trend explains little.
    """
    history = history.costly_part()
    losses, p = history.losses, history.points.shape[1]
    good, n = np.flatnonzero(usable(history)), p + 7
    offsets = history.points[good] - history.points[np.argmin(losses)]
    distances = np.abs(offsets).max(1)
    near = np.argsort(distances, kind="stable")[:n]
    # Far apart, a steep simulator looks like a random one. A search that cannot close in is a sign in itself.
    if len(near) < n or (distances[near[-1]] > _NEAR and len(good) < 15 * (p + 2)):
        return None
    axes, sizes, _ = np.linalg.svd(np.column_stack([np.ones(n), offsets[near]]))
    across = axes[:, np.sum(sizes > 1e-12) :].T
    left = [across @ block[good[near]] for block in history.residuals]
    total = sum(block[good[near]].var(0, ddof=1).sum() for block in history.residuals)
    powers = np.linalg.eigvalsh(sum(block @ block.T for block in left)) / len(across)
    # A fixed step or a switch also defeats a plane, but in one or two shapes, and by less than the misfit.
    is_long = sum(block.shape[1] for block in left) > 2 * len(across)
    stepped = is_long and powers.sum() < losses.min() ** 2 and powers[-2:].sum() > 0.9 * powers.sum()
    return left if powers.sum() > 0.5 * total and not stepped else None


def _sizes(rows: np.ndarray) -> np.ndarray:
    """The root mean square, and that of white noise with the same block means: slow scatter does not average out."""
    blocks = np.array_split(rows, min(_N_BLOCKS, rows.shape[1]), axis=1)
    slow = np.mean([block.mean(1) ** 2 * block.shape[1] for block in blocks])
    return np.sqrt(np.maximum.accumulate([np.mean(rows**2), slow]))
