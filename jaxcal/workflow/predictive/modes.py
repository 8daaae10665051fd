"""A posterior's shared parameters as a mixture of Gaussians, on which a test's outputs can be regressed."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jaxcal.data.spans import spans_of
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.result.identifiability import FEW_VALUES, clusters

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult

_MOST_MODES, _COVERED = 8, 0.95  # the modes that get runs, and the share of the draws that they must hold
_RUNS_PER_SLOPE = 1.5  # with fewer, some directions are hardly spanned


class Modes:
    """The probable modes. The options of a choice, and the values of an integer that has few, count as modes too.

    Attributes:
        features: One row per draw. Each mode has columns for its whitened parameters, which are 0 in the other modes.
            The last columns say which mode the draw is in.
        covariance: The covariance of the features.
    """

    def __init__(self, result: "CalibrationResult") -> None:
        table = _unwrapped(result)
        members = _members(result, table)
        whitened = [draws.principal(draws.standardised(table.loc[rows])) for rows in members]
        indicators = np.repeat(np.eye(len(members)), list(map(len, members)), axis=0)
        self._draws = [result.draws.loc[rows] for rows in members]
        self._shares, self._columns = indicators.mean(0), spans_of(one.shape[1] for one in whitened)
        self.features = pd.DataFrame(np.hstack([block_diag(*whitened), indicators[:, 1:]]), np.concatenate(members))
        self.covariance = covariance_of(self.features.to_numpy())

    def representatives(self, fewest: int, seed: int) -> pd.DataFrame:
        """Enough draws to find the slopes in every mode."""
        needed = (_RUNS_PER_SLOPE * (span.stop - span.start + 1) for span in self._columns)
        counts = (math.ceil(max(count, fewest / len(self._draws))) for count in needed)
        return pd.concat(draws.representatives(one, n, seed) for one, n in zip(self._draws, counts, strict=True))

    def information(self, gram: np.ndarray) -> float:
        """The lesser of two upper bounds: that of one Gaussian, and that of a test which is sure to tell the mode."""
        within = np.array([_nats(gram[span, span]) for span in self._columns])
        return min(_nats(self.covariance @ gram), self._shares @ (within - np.log(self._shares)))


def covariance_of(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0)
    return centred.T @ centred / len(rows)


def _nats(gain: np.ndarray) -> float:
    return float(np.linalg.slogdet(np.eye(len(gain)) + gain)[1] / 2)


def _unwrapped(result: "CalibrationResult") -> pd.DataFrame:
    """The draws of the shared parameters, on the scales on which they were searched."""
    table, periods = result.draws[draws.shared_names(result)].copy(), draws.centred_periods(result)
    for name in table:
        if name in periods:
            table[name] = (table[name] - periods[name][0]) % periods[name][1]
        elif name in result.settings.get("choices", {}):
            table[name] = table[name].astype(str)  # options that are numbers have no order either
        elif result.parameters.loc[name, "log"]:
            table[name] = np.log(table[name])
    return table


def _members(result: "CalibrationResult", table: pd.DataFrame) -> list[np.ndarray]:
    """The draws of each probable mode. A parameter that would make the modes too many does not split them."""
    split = [name for one in result.findings if one.kind == "multimodal" for name in one.details["parameters"]]
    labels = pd.Series(0, table.index)
    for name, column in table.items():
        if name in split:
            own = sum(number * mask for number, mask in enumerate(clusters(column.to_numpy()), start=1))
        elif name in result.settings.get("choices", {}) or column.nunique() <= FEW_VALUES:
            own = column
        else:
            continue
        finer = pd.DataFrame({"mode": labels, "own": own}).groupby(["mode", "own"]).ngroup()
        if finer.value_counts(normalize=True).iloc[:_MOST_MODES].sum() >= _COVERED:
            labels = finer
    shares = labels.value_counts(normalize=True)
    return [table.index[labels == label].to_numpy() for label in shares.index[shares.cumsum() - shares < _COVERED]]
