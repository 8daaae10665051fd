"""What the strategies that make their runs in rounds have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.stopping import UNCHECKED


def must_wait(history: History, n_wanted: int) -> bool:
    """A round starts once three quarters of the workers are idle, so that one slow run holds nothing up."""
    return 3 * len(history.pending) > n_wanted


def is_last_round(size: int, n_left: int) -> bool:
    """Whether a round of this size would leave too little for another, and so should take all that is left."""
    return n_left < 1.4 * size


def rounds_table(rounds: Sequence[Sequence[Any]], runs_per_point: int) -> pd.DataFrame:
    """A result's ``rounds``. Each round holds its count of points, its shift, its error and perhaps its mismatch."""
    table = pd.DataFrame(rounds, columns=["runs", "shift", "emulator_error", "mismatch"][: len(rounds[0])], dtype=float)
    return table.replace(UNCHECKED, np.nan).assign(runs=table["runs"].astype(int) * runs_per_point)
