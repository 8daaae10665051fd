"""A posterior's shared parameters as a mixture of Gaussians, on which a test's outputs can be regressed."""

import math

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, solve_triangular
from scipy.special import log_softmax

from jaxcal.data.spans import spans_of
from jaxcal.model.clusters import FEW_VALUES, clusters
from jaxcal.workflow.findings import parameters_in
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.inputs import centred_periods, shared_names
from jaxcal.workflow.predictive import draws

_MOST_MODES, _COVERED = 8, 0.95  # the modes that get runs, and the share of the draws that they must hold
_RUNS_PER_SLOPE = 1.5  # with fewer, some directions are hardly spanned
_N_OUTCOMES = 500  # simulated results of a test, for each mode


class Modes:
    """The probable modes. The options of a choice, and the values of an integer that has few, count as modes too.

    Attributes:
        features: One row per draw. Each mode has columns for its whitened parameters, which are 0 in the other modes.
            The last columns say which mode the draw is in.
    """

    def __init__(self, result: CalibratedModel) -> None:
        table = _unwrapped(result)
        members = _members(result, table)
        blocks = [draws.whitened(draws.standardised(table.loc[rows])) for rows in members]
        indicators = np.repeat(np.eye(len(members)), list(map(len, members)), axis=0)
        self._draws = [result.draws.loc[rows] for rows in members]
        self._shares, self._columns = indicators.mean(0), spans_of(one.shape[1] for one in blocks)
        self.features = pd.DataFrame(np.hstack([block_diag(*blocks), indicators[:, 1:]]), np.concatenate(members))
        self._centres = np.array([self.features.loc[rows].mean() for rows in members])

    def representatives(self, fewest: int, seed: int) -> pd.DataFrame:
        """Enough draws to find the slopes in every mode."""
        needed = (_RUNS_PER_SLOPE * (span.stop - span.start + 1) for span in self._columns)
        counts = (math.ceil(max(count, fewest / len(self._draws))) for count in needed)
        return pd.concat(draws.representatives(one, n, seed) for one, n in zip(self._draws, counts, strict=True))

    def expected_gain(self, gram: np.ndarray, slope: np.ndarray) -> tuple[float, float]:
        """A test's information about the features, and the variance that it is expected to leave in their ``slope``.

        The test measures ``features @ root`` with unit noise, where ``root @ root.T`` is ``gram``. Within a mode both
        answers are exact. How well it tells the modes apart is averaged over simulated outcomes.
        """
        sizes, axes = np.linalg.eigh(gram)
        root = axes * np.sqrt(sizes.clip(0))
        factors = [np.linalg.cholesky(np.eye(len(root)) + root[span].T @ root[span]) for span in self._columns]
        shocks = np.random.default_rng(0).standard_normal((_N_OUTCOMES, len(root)))
        outcomes = np.vstack([at @ root + shocks @ one.T for at, one in zip(self._centres, factors, strict=True)])
        within = np.array([np.log(one.diagonal()).sum() for one in factors])
        squares, means, variances = [], [], []
        for centre, span, factor in zip(self._centres, self._columns, factors, strict=True):
            innovation = solve_triangular(factor, (outcomes - centre @ root).T, lower=True)
            gain = solve_triangular(factor, slope[span] @ root[span], lower=True)
            squares.append(np.sum(innovation**2, axis=0))
            means.append(centre @ slope + gain @ innovation)
            variances.append(slope[span] @ slope[span] - gain @ gain)
        logs = log_softmax((np.log(self._shares) - within)[:, None] - np.array(squares) / 2, axis=0)
        chances, weights = np.exp(logs), np.repeat(self._shares / _N_OUTCOMES, _N_OUTCOMES)
        about_mode = np.sum(chances * (logs - np.log(self._shares)[:, None]), axis=0)
        between = np.sum(chances * (means - np.sum(chances * means, axis=0)) ** 2, axis=0)
        return self._shares @ within + weights @ about_mode, self._shares @ variances + weights @ between


def _unwrapped(result: CalibratedModel) -> pd.DataFrame:
    """The draws of the shared parameters, on the scales on which they were searched."""
    table, periods = result.draws[shared_names(result)].copy(), centred_periods(result)
    for name in table:
        if name in periods:
            table[name] = (table[name] - periods[name][0]) % periods[name][1]
        elif name in result.settings.get("choices", {}):
            table[name] = table[name].astype(str)  # options that are numbers have no order either
        elif result.parameters.loc[name, "log"]:
            table[name] = np.log(table[name])
    return table


def _members(result: CalibratedModel, table: pd.DataFrame) -> list[np.ndarray]:
    """The draws of each probable mode. A parameter that would make the modes too many does not split them."""
    split = parameters_in(result.findings, "multimodal")
    labels = pd.Series(0, table.index)
    for name, column in table.items():
        if name in split:
            places = clusters(column.to_numpy(), whole=name in result.probabilities)
            own = sum(number * mask for number, mask in enumerate(places, start=1))
        elif name in result.settings.get("choices", {}) or column.nunique() <= FEW_VALUES:
            own = column
        else:
            continue
        finer = pd.DataFrame({"mode": labels, "own": own}).groupby(["mode", "own"]).ngroup()
        if finer.value_counts(normalize=True).iloc[:_MOST_MODES].sum() >= _COVERED:
            labels = finer
    shares = labels.value_counts(normalize=True)
    return [table.index[labels == label].to_numpy() for label in shares.index[shares.cumsum() - shares < _COVERED]]
