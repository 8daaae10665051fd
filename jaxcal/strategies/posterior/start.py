"""The density that tempering starts from. From the prior alone, a narrow posterior could be missed."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import gammaln

from jaxcal.model.noise.densities import log_sum_exp
from jaxcal.strategies.posterior.tempering import LogDensity

_FREEDOM = 4


class Start:
    """A mixture of the prior and some multivariate t distributions.

    Args:
        prior_draws: Gives that many draws of the prior.
        log_prior: Its normalised log-density.
        centres: Of the t distributions.
        roots: Of their scale matrices.
        shares: The weight of the prior, and then of each t distribution.
    """

    def __init__(
        self,
        prior_draws: Callable[[int], np.ndarray],
        log_prior: LogDensity,
        centres: Sequence[np.ndarray],
        roots: Sequence[np.ndarray],
        shares: Sequence[float],
    ) -> None:
        self._prior_draws, self._log_prior = prior_draws, log_prior
        self._centres, self._roots, self._shares, p = centres, roots, shares, len(centres[0])
        self._inverses = [np.linalg.inv(root) for root in roots]
        peak = gammaln((_FREEDOM + p) / 2) - gammaln(_FREEDOM / 2) - p / 2 * np.log(_FREEDOM * np.pi)
        self._peaks = [peak - np.linalg.slogdet(root)[1] for root in roots]

    def draws(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """About ``n`` draws, with each part's share of them."""
        parts = [self._prior_draws(round(self._shares[0] * n))]
        for share, centre, root in zip(self._shares[1:], self._centres, self._roots, strict=True):
            normal = rng.standard_normal((round(share * n), len(centre)))
            parts.append(centre + normal @ root.T / np.sqrt(rng.chisquare(_FREEDOM, (len(normal), 1)) / _FREEDOM))
        return np.vstack(parts)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = [self._log_prior(points)]
        for centre, inverse, peak in zip(self._centres, self._inverses, self._peaks, strict=True):
            squares = np.sum(((points - centre) @ inverse.T) ** 2, axis=1)
            terms.append(peak - (_FREEDOM + len(centre)) / 2 * np.log1p(squares / _FREEDOM))
        return log_sum_exp(np.column_stack(terms) + np.log(self._shares))
