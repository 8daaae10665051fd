"""Separate optima get an emulator each, and share the posterior by their evidence. Needs float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jaxcal.model.prior import TabulatedPrior
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.emulator import Leniency
from jaxcal.strategies.posterior.sampling import Emulated, Sample, clusters, emulate, sample
from jaxcal.strategies.records import Record, likeliest

_SPILL = 0.01  # two modes are one if this share of the posterior crosses between their territories
_RIVAL_NATS, _RIVAL_LOSS = 100.0, 1.05
_MOST_MODES = 4


class Mode(NamedTuple):
    anchor: int  # a finished point. The mode owns whatever is nearer to it than to another anchor.
    emulated: Emulated
    sample: Sample
    share: float


def rivals(records: Sequence[Record], history: History, optima: Sequence[int]) -> list[int]:
    """The likeliest point, and those optima that may hold a part of the posterior."""
    scores, losses = likeliest(records, history)[1], history.losses
    close = (scores > scores.max() - _RIVAL_NATS) | (losses < _RIVAL_LOSS * losses.min())
    rows = {int(np.argmax(scores)), *(row for row in optima if close[row])}
    return sorted(rows, key=lambda row: (-scores[row], row))[:_MOST_MODES]


def survey(
    key: jax.Array,
    records: Sequence[Record],
    history: History,
    prior: TabulatedPrior,
    anchors: Sequence[int],
    kernels: dict[str, Any],
) -> list[Mode]:
    """Emulate and sample around each anchor, the weightiest first. Modes merge when they touch, and split at a gap.

    A mode without weight keeps its territory, since its runs would blur the emulator of another.
    """
    noises, scores = likeliest(records, history)
    anchors, may_split = list(anchors), len(anchors) < _MOST_MODES

    def owner(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points[:, None] - history.points[anchors], axis=-1).argmin(1)

    def visit(i: int) -> tuple[Emulated, Sample]:
        owned = np.where(owner(history.points) == i, scores, -np.inf)
        emulated = emulate(records, history, prior, noises, owned, kernels.get(str(anchors[i]), ()))
        return emulated, sample(key, emulated.emulation, Leniency())

    def split(found: Sample) -> list[int]:
        """An anchor for each cluster, if the emulator has found a mode that no search did."""
        usable = np.flatnonzero(np.isfinite(scores))
        gaps = [np.linalg.norm(history.points[usable] - part.mean(0), axis=1) for part in clusters(found.particles)]
        nearest = sorted({int(usable[gap.argmin()]) for gap in gaps})
        return nearest if len(nearest) > 1 else []

    while True:
        counts = np.bincount(owner(history.points)[np.isfinite(scores)], minlength=len(anchors))
        if len(anchors) > 1 and counts.min() < history.most_used + 1:
            del anchors[np.argmin(counts)]
            continue
        visits = [visit(i) for i in range(len(anchors))]
        shares = softmax([found.log_evidence for _, found in visits])
        order = np.argsort(-shares).tolist()
        needless: set[int] = set()
        for i, (_, found) in enumerate(visits):
            reach = shares[i] * np.bincount(owner(found.particles), found.weights)
            needless |= {max(i, j, key=order.index) for j in np.flatnonzero(reach > _SPILL).tolist() if j != i}
        if not needless and may_split and (parted := split(visits[order[0]][1])):
            anchors, may_split = [*parted, *(anchors[i] for i in order[1:])], False
            continue
        if not needless:
            return [Mode._make((anchors[i], *visits[i], shares[i])) for i in order]
        anchors = [anchor for i, anchor in enumerate(anchors) if i not in needless]
