"""Proposals for units whose posterior is a bent ridge, which no one Gaussian follows."""

from collections.abc import Sequence

import numpy as np

from jaxcal.strategies.population.emulator import SharedEmulator
from jaxcal.strategies.population.hierarchy import Hierarchy, Linearised, State

_COMPONENTS, _MOST_DRAWS = 24, 1000


class MixtureProposal:
    """For each unit, an equal mixture of Gaussians at earlier draws that lie far apart, each with its own curvature."""

    def __init__(self, hierarchy: Hierarchy, emulators: Sequence[SharedEmulator], draws: State) -> None:
        own = draws.own[:: -(-len(draws.own) // _MOST_DRAWS)]
        typical = State(*(np.median(part, axis=0, keepdims=True) for part in draws))
        units, scaled = np.arange(own.shape[1]), (own - typical.own) / (own.std(0) + 1e-100)
        rows, distances = np.sum(scaled**2, axis=2).argmin(0), np.full(own.shape[:2], np.inf)
        centres, gaussians = [], []
        for _ in range(_COMPONENTS):
            centres.append(own[rows, units])
            at = typical._replace(own=centres[-1][None])
            gaussians.append(Linearised(hierarchy, emulators, at).given(at.spreads))
            distances = np.minimum(distances, np.sum((scaled - scaled[rows, units]) ** 2, axis=2))
            rows = distances.argmax(0)
        self.centres, self.roots = np.array(centres), np.concatenate([one.own_root for one in gaussians])
        self.inverses = np.concatenate([one.own_inverse for one in gaussians])

    def propose(self, rng: np.random.Generator, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fresh values in place of ``own`` ``(n, n_units, l)``, and the log-ratio that they add."""
        picked = rng.integers(_COMPONENTS, size=own.shape[:2]), np.arange(own.shape[1])
        new = self.centres[picked] + np.einsum("nukl,nuk->nul", self.inverses[picked], rng.standard_normal(own.shape))
        return new, self._log_density(own) - self._log_density(new)

    def _log_density(self, own: np.ndarray) -> np.ndarray:
        white = (own.swapaxes(0, 1) - self.centres[:, :, None]) @ self.roots
        heights = np.log(np.einsum("muii->mui", self.roots)).sum(2, keepdims=True)
        return np.logaddexp.reduce(heights - np.sum(white**2, axis=3) / 2).T
