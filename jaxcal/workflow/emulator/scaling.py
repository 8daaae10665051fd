"""Between the user's units and the unit-sized arrays that surrogates learn from."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jaxcal.data.spans import spans_of
from jaxcal.errors import JaxcalError
from jaxcal.workflow.run_sources import RunTable

LOG_RATIO = 30


class InputScaling(NamedTuple):
    """Maps the inputs that vary to [-1, 1], through a logarithm where they were sampled over decades."""

    varying: np.ndarray  # their positions among all inputs
    knee: np.ndarray  # the value above which the scale is logarithmic, or 0 for a linear one
    centre: np.ndarray
    half_width: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, log: np.ndarray | None = None) -> "InputScaling":
        """``log`` marks the inputs whose prior is on a log scale. Without priors, the sample has to show it."""
        varying = np.flatnonzero(np.ptp(x, axis=0) > 0).astype(np.int32)
        if not varying.size:
            raise JaxcalError("Every run has the same inputs, so there is nothing to learn. Vary a parameter.")
        low, median, high = np.quantile(x[:, varying], [0, 0.5, 1], axis=0)
        over_decades = (high > LOG_RATIO * low) & (median < np.minimum(2 * np.sqrt(np.abs(low * high)), 0.2 * high))
        in_logs = (low > 0) & (over_decades if log is None else log[varying])
        unscaled = cls(varying, np.where(in_logs, low / 10, 0.0), np.zeros(len(low)), np.ones(len(low)))
        low, high = unscaled.apply(x.min(axis=0)), unscaled.apply(x.max(axis=0))
        return unscaled._replace(centre=(low + high) / 2, half_width=(high - low) / 2)

    def apply(self, x: Any, xp: ModuleType = np) -> Any:
        x = x[..., self.varying]
        # asinh is a logarithm well above the knee, and stays finite at and below zero.
        logs = xp.arcsinh(xp.where(self.knee > 0, x, 0.0) / xp.where(self.knee > 0, self.knee, 1.0))
        return (xp.where(self.knee > 0, logs, x) - self.centre) / self.half_width


class OutputScaling(NamedTuple):
    """An output is ``offset + scale * prediction``. The scale is zero where all runs agree, so those are exact."""

    offset: np.ndarray
    scale: np.ndarray


def scale_outputs(table: RunTable, rows: np.ndarray) -> tuple[np.ndarray, OutputScaling]:
    """The given runs' channels, standardised and laid end to end."""
    y = np.empty((len(rows), sum(map(len, table.times.values()))))
    offsets, scales = [], []
    for values, span in zip(table.outputs.values(), spans_of(map(len, table.times.values())), strict=True):
        agreed = np.ptp(values, axis=0) == 0
        mean, sd = values.mean(), values.std() if np.ptp(values) else 1.0
        y[:, span] = (values[rows] - mean) / sd
        offsets.append(np.where(agreed, values[0], mean))
        scales.append(np.where(agreed, 0.0, sd))
    return y, OutputScaling(np.concatenate(offsets), np.concatenate(scales))
