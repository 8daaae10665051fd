"""Measured channels as the strategies see them, and the likelihood of real runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.model.noise_fit import ChannelNoise, StatedNoise, fit_noise
from jaxcal.strategies.history import History


class Record(NamedTuple):
    block: int  # which of the history's residual arrays holds it
    span: slice
    times: np.ndarray
    stated: StatedNoise
    n_fitted: float  # its share of the free parameters


def noise_at(records: Sequence[Record], residuals: Sequence[np.ndarray]) -> list[ChannelNoise]:
    """Each channel's noise model, settled at one point's residual of each block."""
    return [fit_noise(residuals[r.block][r.span], r.times, r.stated, r.n_fitted) for r in records]


def unstated(records: Sequence[Record]) -> list[Record]:
    """The records without what the user said of their noise, to see what the residual itself says."""
    return [record._replace(stated=StatedNoise(resolution=record.stated.resolution)) for record in records]


def likeliest(records: Sequence[Record], history: History) -> tuple[list[ChannelNoise], np.ndarray]:
    """The noise models settled at the likeliest finished point, and every point's log-likelihood under them."""
    best = int(np.argmin(history.losses))
    for _ in range(4):
        noises = noise_at(records, [block[best] for block in history.residuals])
        scores = np.zeros(len(history.points))
        for record, noise in zip(records, noises, strict=True):
            scores += [noise.log_likelihood(row) for row in history.residuals[record.block][:, record.span]]
        scores = np.where(np.isnan(scores), -np.inf, scores)
        if scores[best] == scores.max():
            break
        best = int(np.argmax(scores))
    return noises, scores
