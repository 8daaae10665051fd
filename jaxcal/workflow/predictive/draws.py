"""Which posterior draws get a run."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError, checked_count
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.inputs import draws_of_unit

MAX_RUNS = 100_000
_MOST_AXES, _EXCHANGES = 12, 60
_LEVELS = np.linspace(0.05, 0.95, 19)


def standardised(draws: pd.DataFrame) -> np.ndarray:
    """The columns that vary, with one for each value of a choice."""
    numbers = pd.get_dummies(draws).astype(float)
    return ((numbers - numbers.mean()) / numbers.std()).loc[:, numbers.nunique() > 1].to_numpy()


def whitened(scaled: np.ndarray) -> np.ndarray:
    """Principal components, each of unit variance."""
    axes, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
    return axes[:, sizes > 1e-9 * sizes.max(initial=0)] * np.sqrt(len(scaled))


def representatives(draws: pd.DataFrame, n: int, seed: int) -> pd.DataFrame:
    """A subset with the mean, the covariance and the marginal quantiles of all draws, so that few runs go far."""
    white = whitened(scaled := standardised(draws))
    pairs = np.triu_indices(min(white.shape[1], _MOST_AXES))
    below = scaled[:, None, :_MOST_AXES] <= np.quantile(scaled[:, :_MOST_AXES], _LEVELS, axis=0)
    moments = np.hstack([3 * white, scaled**2, white[:, pairs[0]] * white[:, pairs[1]], below.reshape(len(draws), -1)])
    moments -= moments.mean(0)
    chosen, lengths = np.random.default_rng(seed).integers(len(draws), size=n), np.sum(moments**2, axis=1)
    for place in np.resize(np.arange(n), _EXCHANGES):
        others = moments[chosen].sum(0) - moments[chosen[place]]
        chosen[place] = np.argmin(lengths + 2 * moments @ others)
    return draws.iloc[chosen]


def checked_runs(n: int) -> int:
    """The number of runs for each test or scenario."""
    if (n := checked_count("n_runs", n, 2)) > MAX_RUNS:
        raise JaxcalError(f"The limit is {MAX_RUNS:,} runs for each test or scenario, not {n:,}. Ask for fewer.")
    return n


def points_at_draws(
    result: CalibratedModel, n: int, seed: int, replicate: bool = False, specimen: str | None = None
) -> list[dict[str, Any]]:
    """Representative draws by name. With ``replicate`` the last repeats the first, to show a simulator's scatter."""
    points = representatives(draws_of_unit(result, specimen), checked_runs(n), seed).to_dict("records")
    return [*points[:-1], points[0]] if replicate and result.errors["is_learnt"].any() else points
