"""The part of the prior that is still worth emulating: a union of ellipsoids around some draws."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from jaxcal.model.regression import whitening

_MOST_PARTS = 8
_MARGIN = 1.1  # lets a region grow, or follow a posterior that is pressed against its edge


class DesignRegion(NamedTuple):
    """A Gaussian mixture, and the Mahalanobis distance from its parts within which a point is inside."""

    weights: np.ndarray  # (k,)
    centres: np.ndarray  # (k, p)
    whitenings: np.ndarray  # (k, p, p)
    radius: np.ndarray

    @classmethod
    def around(cls, draws: np.ndarray, seed: int = 0) -> "DesignRegion":
        (n, p), centre, outer = draws.shape, draws.mean(0), whitening(draws)
        n_parts = int(np.clip(n // (8 * p * (p + 1)), 1, _MOST_PARTS))
        mixture = GaussianMixture(n_parts, max_iter=12, reg_covar=1e-8, init_params="k-means++", random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # any cover of the draws will do
            mixture.fit((draws - centre) @ outer)
        kept = mixture.weights_ * n > p + 2
        centres = centre + mixture.means_[kept] @ np.linalg.inv(outer)
        weights = mixture.weights_[kept] / mixture.weights_[kept].sum()
        region = cls(weights, centres, outer @ mixture.precisions_cholesky_[kept], np.array(1.0))
        return region._replace(radius=np.array(_MARGIN * np.quantile(region.distance(draws), 0.999)))

    @classmethod
    def from_json(cls, fields: list[Any]) -> "DesignRegion":
        return cls(*map(np.array, fields))

    def to_json(self) -> list[Any]:
        return [field.tolist() for field in self]

    def distance(self, points: np.ndarray) -> np.ndarray:
        """Under 1 inside."""
        return np.sqrt(self._squares(points).min(0)) / self.radius

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        parts = rng.choice(len(self.weights), n, p=self.weights)
        shocks = rng.standard_normal((n, 1, self.centres.shape[1]))
        return self.centres[parts] + (shocks @ np.linalg.inv(self.whitenings)[parts])[:, 0]

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        """The mixture's log-density, up to a constant."""
        peaks = np.log(self.weights) + np.linalg.slogdet(self.whitenings)[1]
        return np.logaddexp.reduce(peaks[:, None] - self._squares(points) / 2, axis=0)

    def _squares(self, points: np.ndarray) -> np.ndarray:
        white = (points - self.centres[:, None]) @ self.whitenings
        return np.einsum("knp,knp->kn", white, white)
