"""Which posterior draws get a run."""

import numpy as np
import pandas as pd

_MOST_AXES, _EXCHANGES = 12, 60
_LEVELS = np.linspace(0.05, 0.95, 19)


def representatives(draws: pd.DataFrame, n: int, seed: int) -> pd.DataFrame:
    """A subset with the mean, the covariance and the marginal quantiles of all draws, so that few runs go far."""
    numbers = pd.get_dummies(draws).astype(float)
    scaled = ((numbers - numbers.mean()) / numbers.std()).loc[:, numbers.nunique() > 1].to_numpy()
    axes, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
    white = axes[:, sizes > 1e-9 * sizes.max(initial=0)] * np.sqrt(len(scaled))
    pairs = np.triu_indices(min(white.shape[1], _MOST_AXES))
    below = scaled[:, None, :_MOST_AXES] <= np.quantile(scaled[:, :_MOST_AXES], _LEVELS, axis=0)
    moments = np.hstack([3 * white, scaled**2, white[:, pairs[0]] * white[:, pairs[1]], below.reshape(len(draws), -1)])
    moments -= moments.mean(0)
    chosen, lengths = np.random.default_rng(seed).integers(len(draws), size=n), np.sum(moments**2, axis=1)
    for place in np.resize(np.arange(n), _EXCHANGES):
        others = moments[chosen].sum(0) - moments[chosen[place]]
        chosen[place] = np.argmin(lengths + 2 * moments @ others)
    return draws.iloc[chosen]
