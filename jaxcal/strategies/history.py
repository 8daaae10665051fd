"""What a strategy knows when it proposes runs."""

from typing import NamedTuple

import numpy as np


class History(NamedTuple):
    """Finished and pending points of a study, in the order they finished.

    Coordinates are affine in each parameter or its logarithm, and put the bulk of the prior in [0, 1].
    Only an unbounded prior has limits outside that range.
    """

    points: np.ndarray  # (n, p)
    residuals: tuple[np.ndarray, ...]  # for each experiment (n, m): simulated less measured, scaled; NaN rows failed
    pending: np.ndarray  # (k, p)
    uses: np.ndarray  # (n_experiments, p), bool: the parameters that each experiment depends on
    lower: np.ndarray  # (p,)
    upper: np.ndarray  # (p,)
    start: np.ndarray  # (p,)
    zero: np.ndarray | None = None  # (p,): the coordinate of the value 0, and NaN on a log scale

    @property
    def most_used(self) -> int:
        """The most parameters that any one experiment depends on."""
        return int(self.uses.sum(1).max())

    @property
    def losses(self) -> np.ndarray:
        """The norm of each point's residuals, and infinity where a run failed."""
        squares = sum(np.einsum("nm,nm->n", block, block) for block in self.residuals)
        return np.where(np.isnan(squares), np.inf, np.sqrt(squares))
