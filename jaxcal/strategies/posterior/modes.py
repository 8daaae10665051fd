"""Separate optima get an emulator each, and share the posterior by their evidence."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.prior import SearchPrior
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.density import EmulatedPosterior
from jaxcal.strategies.posterior.sampling import MOST_TEMPERED, Sample, sample

MOST_MODES = 8
_SPILL = 0.02  # two modes are one if this share of either's draws lies in the other's territory
_APART = 0.8  # of the range of a mode's draws: a gap this wide parts them
RIVAL_NATS = 100.0


class Mode(NamedTuple):
    anchor: int  # a finished point. The mode owns whatever is nearer to it than to another anchor.
    posterior: EmulatedPosterior
    sample: Sample
    share: float

    @property
    def draws(self) -> np.ndarray:
        return self.posterior.unwarped(self.sample.draws)


def survey(
    rng: np.random.Generator,
    history: History,
    prior: SearchPrior,
    errors: ErrorModel,
    scores: np.ndarray,
    anchors: Sequence[int],
    kernels: Mapping[str, Any],
) -> list[Mode]:
    """Emulate and sample around each anchor, the weightiest first. Modes merge when they touch."""
    best = int(np.argmax(scores))
    anchors = [row for row in anchors if scores[row] > scores[best] - RIVAL_NATS]
    domain, anchors = history.domain, sorted(set(anchors) or {best}, key=lambda row: (-scores[row], row))
    # The emulators of different choices share nothing, so the best anchor of each is always kept.
    anchors = [
        row
        for rank, row in enumerate(anchors)
        if rank < MOST_MODES or not domain.same_choices(history.points[anchors[:rank]], history.points[row]).any()
    ]
    if history.points.shape[1] > MOST_TEMPERED:
        anchors = anchors[:1]

    def owner(points: np.ndarray) -> np.ndarray:
        """The nearest anchor with the same choices, or else one past the last."""
        gaps = [
            np.where(domain.same_choices(points, x), np.linalg.norm(domain.wrap(points, x) - x, axis=1), np.inf)
            for x in history.points[anchors]
        ]
        return np.argmin([*gaps, np.full(len(points), 1e300)], axis=0)

    def visit(i: int) -> Mode:
        owned = np.where(owner(history.points) == i, scores, -np.inf)
        local = history.around(history.points[anchors[i]])
        posterior = EmulatedPosterior(local, prior, errors, owned, kernels.get(str(anchors[i]), ()))
        return Mode(anchors[i], posterior, sample(rng, posterior), 1.0)

    while True:
        counts = np.bincount(owner(history.points)[np.isfinite(scores)], minlength=len(anchors))[: len(anchors)]
        if len(anchors) > 1 and counts.min() < history.choosing(history.start).most_used + 1:
            del anchors[np.argmin(counts)]
            continue
        modes, needless = [], None
        for i in range(len(anchors)):
            modes.append(visit(i))
            reach = np.bincount(owner(modes[i].draws), minlength=len(anchors)) / len(modes[i].draws)
            reach[i] = 0
            if reach.max() > _SPILL:
                needless = {max(i, j) for j in np.flatnonzero(reach > _SPILL).tolist()}
                break
        if needless:
            anchors = [anchor for i, anchor in enumerate(anchors) if i not in needless]
            continue
        shares = softmax(np.nan_to_num([mode.sample.log_evidence for mode in modes]))
        return [modes[i]._replace(share=shares[i]) for i in np.argsort(-shares, kind="stable")]


def split_off(mode: Mode, history: History, good: np.ndarray) -> list[int]:
    """An anchor among the ``good`` runs beyond each gap in a mode's draws, since an early merge can err."""
    domain, rows, found = history.domain, np.flatnonzero(good), []
    anchor = history.points[mode.anchor]
    draws, points = (domain.wrap(one, anchor) for one in (mode.draws, history.points[rows]))
    for j in set(np.flatnonzero(history.costly).tolist()) - set(domain.cells):
        ordered = np.sort(draws[:, j])
        if (gaps := np.diff(ordered)).max() > _APART * np.ptp(ordered):
            middle = ordered[gaps.argmax()] + gaps.max() / 2
            found += rows[(points[:, j] > middle) != (anchor[j] > middle)][-1:].tolist()
    return found
