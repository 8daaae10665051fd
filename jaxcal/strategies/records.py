"""Measured channels as the strategies see them, and the likelihood of real runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise_fit import ChannelNoise, StatedNoise, fit_noise
from jaxcal.strategies.history import History

NEARLY_AS_GOOD = 10.0  # nats
_VALUES_AT_ONCE = 2**20


class Record(NamedTuple):
    block: int  # which of the history's residual arrays holds it
    span: slice
    times: np.ndarray
    stated: StatedNoise
    n_fitted: float  # its share of the free parameters
    measured: Any = None  # on the scale of the residual, if the data are at hand


def plain_records(history: History) -> list[Record]:
    """One evenly sampled record for each block, for a history that comes with no description."""
    sizes, p = [block.shape[1] for block in history.residuals], len(history.start)
    return [
        Record(b, slice(None), np.arange(n), StatedNoise(resolution=1e-6), min(p, n / 2)) for b, n in enumerate(sizes)
    ]


def noise_at(records: Sequence[Record], residuals: Sequence[np.ndarray]) -> list[ChannelNoise]:
    """Each channel's noise model, fitted to one point's residual of each block."""
    return [fit_noise(residuals[r.block][r.span], r.times, r.stated, r.n_fitted, r.measured) for r in records]


def unstated(records: Sequence[Record]) -> list[Record]:
    """The records without what the user said of their noise, to see what the residual itself says."""
    return [record._replace(stated=StatedNoise(resolution=record.stated.resolution)) for record in records]


def log_likelihoods(
    records: Sequence[Record], noises: Sequence[ChannelNoise], blocks: Sequence[np.ndarray], exact: bool = True
) -> np.ndarray:
    """Of each row of residuals, and minus infinity for a failed run. Unless ``exact``, all noise counts as Gaussian."""
    scores = np.zeros(len(blocks[0]))
    for record, noise in zip(records, noises, strict=True):
        rows, noise = blocks[record.block][:, record.span], noise if exact else noise._replace(density=None)
        scores += np.concatenate([*map(noise.log_likelihood, np.array_split(rows, 1 + rows.size // _VALUES_AT_ONCE))])
    return np.where(np.isnan(scores), -np.inf, scores)


class Likeliest(NamedTuple):
    noises: list[ChannelNoise]
    scores: np.ndarray  # each finished point's log-likelihood under them
    judged: int  # the point that they were fitted to


def likeliest(records: Sequence[Record], history: History) -> Likeliest:
    """The noise models fitted to the likeliest finished point, and every point's log-likelihood under them."""
    best = int(np.argmin(history.losses))
    for _ in range(6):
        noises = noise_at(records, [block[best] for block in history.residuals])
        scores = log_likelihoods(records, noises, history.residuals)
        judged, best = best, int(np.argmax(scores))
        if scores[judged] == scores[best]:
            break
    return Likeliest(noises, scores, judged)


def probable(records: Sequence[Record], history: History) -> list[int]:
    """The finished points that are likely enough to matter to a posterior."""
    scores = likeliest(records, history).scores
    return np.flatnonzero(scores > scores.max() - NEARLY_AS_GOOD).tolist()
