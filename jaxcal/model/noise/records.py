"""A record is one measured channel of one experiment. Its readings alone show what the logger did to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxcal.model.noise.densities import NoiseModel

FEWEST = 12  # samples from which the form of the errors can be told
_BIG_JUMP = 2.5  # steps of the logger's resolution


class StatedNoise(NamedTuple):
    """What is known of a record's noise, in its own units. A field that is None is learnt."""

    model: str = "auto"  # or "white", "ar1", "student", "own"
    sd: float | None = None
    rho: float | None = None
    df: float = 4.0
    own: NoiseModel | None = None
    in_logs: bool = False  # the record holds the logarithms of the readings


class Pile(NamedTuple):
    """Equal readings at one end of a record's range."""

    rows: np.ndarray
    side: int  # 1 at the top, and -1 at the bottom
    limit: float  # the nearest other reading
    is_natural: bool  # rounding alone would pile readings up there


@dataclass(frozen=True, eq=False)
class Record:
    """One measured channel of one experiment. Its residual is ``factor * (simulated - values)``."""

    block: int  # which of a history's residual arrays holds it
    span: slice
    times: np.ndarray
    values: np.ndarray
    factor: float = 1.0
    channel: str = ""
    experiment: str = ""
    stated: StatedNoise = StatedNoise()  # noqa: RUF009
    power: float = 1.0  # the weight of its log-likelihood, at most 1
    n_parameters: int = 0  # that are fitted to it

    def errors(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """Its part of each block's residuals ``(..., m)``, or of their slopes, in the channel's units."""
        return blocks[self.block][..., self.span] / self.factor

    @cached_property
    def latest_screening(self) -> list:
        """Where ``screen`` keeps its arguments and its answer, for a study whose first record this is."""
        return []

    @cached_property
    def measured(self) -> np.ndarray:
        """The values on the scale of the residual."""
        return self.factor * self.values

    @cached_property
    def resolution(self) -> float:
        """The least noise that is ever assumed, so that noise-free data keep a finite likelihood."""
        bulk = np.ptp(np.quantile(self.values, [0.2, 0.8])) or np.inf  # an error code must not set it
        return 1e-6 * min(1 / (self.factor * np.sqrt(len(self.values))), bulk)

    @cached_property
    def step(self) -> float:
        """The step to which the readings were rounded, if that made some of them equal, and otherwise about 0."""
        levels = np.unique(self.values)
        return float(np.diff(levels).min()) if 1 < len(levels) < 0.9 * len(self.values) else 0.0

    @cached_property
    def may_be_a_total(self) -> bool:
        """Whether it starts near zero and only grows."""
        sizes = np.abs(self.values)
        return bool(np.mean(np.diff(sizes, prepend=0) < 0) <= 0.02 and sizes[0] < 0.25 * sizes[-1])

    @cached_property
    def repeats(self) -> np.ndarray:
        """A mask of the readings that repeat the one before, where rounding would seldom have made them equal."""
        values = self.values
        starts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
        if len(starts) < 4 or len(starts) == len(values) or np.mean(np.diff(self.times) == 0) > 0.2:  # replicates
            return np.zeros(len(values), bool)
        lengths, jumps = np.diff(starts, append=len(values)), np.diff(values[starts])
        age = np.arange(len(values)) - np.repeat(starts, lengths)
        # Noise makes a rounded reading flicker. If even its flickers last, the sensor is slower than the logger.
        shortest = np.quantile(lengths[1:-1], 0.05)
        if shortest >= 2 and np.sum(jumps[1:] * jumps[:-1] < 0) >= max(0.15 * len(jumps), 4):
            period = np.mean(lengths[1:-1][lengths[1:-1] < 1.6 * shortest])
            lasts = np.repeat(lengths, lengths)
            is_fresh = (age % period < 1) & (age < lasts - period / 2) & (self.step > 0.05 * np.median(np.abs(jumps)))
            return ~is_fresh & (age > 0)
        # After a jump of several steps, noise or the signal's slope would soon change the reading again.
        chances = np.minimum(1.5 * np.diff(np.unique(values)).min() / np.abs(jumps), 1)
        telling = (
            (chances < 1.5 / _BIG_JUMP) & (values.min() < values[starts[1:]]) & (values[starts[1:]] < values.max())
        )
        seen, expected = np.sum(lengths[1:][telling] > 1), chances[telling].sum()
        throughout = seen > max(expected + 4 * np.sqrt(expected) + 2, 0.1 * len(starts))
        frozen = telling & (lengths[1:] > 2) & (chances ** (lengths[1:] - 1) < 1e-6)
        return np.repeat(np.r_[False, frozen] | throughout, lengths) & (age > 0)

    @cached_property
    def piles(self) -> list[Pile]:
        """Where the range may have ended. An error code piles up too, but away from the readings beside it."""
        found, fresh = [], self.values[~self.repeats]
        for side in (-1, 1):
            heights = side * fresh
            piled = heights == heights.max()
            is_long = np.sum(side * self.values == heights.max()) > 4 * len(self.values) / len(fresh)
            if (piled.sum() < 3 and not is_long) or (~piled).sum() < 4:
                continue
            levels, counts = (part[::-1] for part in np.unique(heights[~piled], return_counts=True))
            beside = heights[np.convolve(piled, [1, 1, 1], "same").astype(bool) & ~piled]
            gap, approached = heights.max() - levels[0], np.median(beside) >= np.quantile(heights[~piled], 0.75)
            under_a_limit = side < 0 and fresh.min() >= 0
            if gap <= levels[0] - levels[:10][-1] or (approached and (under_a_limit or gap < 0.2 * np.ptp(levels))):
                is_chance = piled.sum() < 6 and np.ptp(levels) < 50 * self.step
                is_natural = (
                    is_chance or (counts[:3].mean() >= 2 and gap < _BIG_JUMP * self.step) or self.may_be_a_total
                )
                rows = np.flatnonzero(side * self.values == heights.max())
                found.append(Pile(rows, side, side * levels[0], bool(is_natural)))
        return found


def unstated(records: Sequence[Record]) -> list[Record]:
    """The records without what the user said of their noise, to see what the residual itself says.

    A record of a few samples says nothing, and keeps a stated size.
    """
    plain = {False: StatedNoise(), True: StatedNoise(in_logs=True)}
    return [
        one
        if one.stated.model == "auto" or (len(one.times) < 4 and (one.stated.sd or one.stated.own))
        else replace(one, stated=plain[one.stated.in_logs])
        for one in records
    ]
