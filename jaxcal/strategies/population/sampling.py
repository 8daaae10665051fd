"""Markov chains over a hierarchy. The linearised posterior shapes their moves, and the emulators judge them.

A sweep moves every unit at once, then the centres and spreads with the units held, and then everything together. The
second move is centred, and mixes well when the data fix each unit. The third is non-centred, and mixes well when they
do not. So the sweep interweaves the two (Yu and Meng, 2011).
"""

from collections.abc import Sequence

import numpy as np

from jaxcal.model.noise.likelihood import N_DRAWS as N_CHAINS
from jaxcal.strategies.population.emulator import SharedEmulator
from jaxcal.strategies.population.hierarchy import Gaussian, Hierarchy, Linearised, State
from jaxcal.strategies.population.mixture import MixtureProposal

_FREEDOM = 5.0  # of the t distribution from which fresh values are proposed
_REDRAWN, _MOST_TRIES = 0.25, 1000


class Chains:
    """One chain for each draw of the noise, so that together they sample the mixture over those draws."""

    def __init__(
        self, rng: np.random.Generator, emulators: Sequence[SharedEmulator], linear: Linearised, start: State
    ) -> None:
        self.rng, self.emulators, self.linear = rng, emulators, linear
        self.hierarchy: Hierarchy = linear.hierarchy
        self.state = start
        self.scores = self.hierarchy.log_units(emulators, start)

    def run(self, n_sweeps: int, every: int = 1, mixture: MixtureProposal | None = None) -> State:
        """The states after every few sweeps, with the chains side by side."""
        kept = []
        with np.errstate(invalid="ignore"):
            for sweep in range(1, n_sweeps + 1):
                self._move_centres()
                gaussian = self.linear.given(self.state.spreads)
                self._move_units(gaussian)
                self._move_all(gaussian)
                if mixture:
                    self._try_units(*mixture.propose(self.rng, self.state.own))
                kept += [self.state] if sweep % every == 0 else []
        return State(*map(np.concatenate, zip(*kept, strict=True)))

    def _accepts(self, log_ratios: np.ndarray) -> np.ndarray:
        return -self.rng.exponential(size=log_ratios.shape) < log_ratios

    def _proposed(self, white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From nearly standard normal vectors, a fresh draw or a step of random length, and the log-ratio it adds."""
        rng, (*shape, d) = self.rng, white.shape
        shocks, is_fresh = rng.standard_normal(white.shape), rng.random(shape) < 0.6
        fresh = shocks * np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, (*shape, 1)))
        steps = shocks * np.exp(rng.uniform(-2, 1.2, (*shape, 1))) / np.sqrt(d)
        after, before = (np.log1p(np.sum(one**2, axis=-1) / _FREEDOM) for one in (fresh, white))
        return np.where(is_fresh[..., None], fresh, white + steps), is_fresh * (after - before) * (_FREEDOM + d) / 2

    def _white(self, gaussian: Gaussian) -> np.ndarray:
        return np.einsum("nulk,nul->nuk", gaussian.own_root, self.state.own - gaussian.own_at(self.state.common))

    def _move_units(self, gaussian: Gaussian) -> None:
        h, old = self.hierarchy, self.state
        white, ratios = self._proposed(self._white(gaussian))
        # Where a unit's tests say little, its tails are the population's. So some redraw one value from that.
        v, redrawn = len(h.varying), old.own.copy()
        chosen = self.rng.integers(round(v / _REDRAWN), size=(*ratios.shape, 1)) == np.arange(v)
        fresh = self.rng.normal(old.common[:, None, h.varying], old.spreads[:, None], chosen.shape)
        redrawn[..., :v], redraws = np.where(chosen, fresh, old.own[..., :v]), chosen.any(2)
        by_prior = h.log_about_centre(old) - h.log_about_centre(old._replace(own=redrawn))
        own = np.where(redraws[..., None], redrawn, _coloured(gaussian, old.common, white))
        self._try_units(own, np.where(redraws, by_prior, ratios))

    def _try_units(self, own: np.ndarray, ratios: np.ndarray) -> None:
        h, old, new = self.hierarchy, self.state, self.state._replace(own=own)
        scores = h.log_units(self.emulators, new)
        taken = self._accepts(ratios + scores + h.log_about_centre(new) - self.scores - h.log_about_centre(old))
        self.state = old._replace(own=np.where(taken[..., None], own, old.own))
        self.scores = np.where(taken, scores, self.scores)

    def _move_centres(self) -> None:
        """Propose the centres and spreads from their conditionals under a flat prior, and accept them by the prior."""
        h, (common, spreads, own) = self.hierarchy, self.state
        values, n_units, new = own[..., : len(h.varying)], own.shape[1], common.copy()
        new[:, h.varying] = self.rng.normal(values.mean(1), spreads / np.sqrt(n_units))
        common = np.where(self._accepts(h.log_common(new) - h.log_common(common))[:, None], new, common)
        squares = np.sum((values - common[:, None, h.varying]) ** 2, axis=1) + 1e-30
        new = np.sqrt(squares / self.rng.chisquare(n_units, spreads.shape))
        spreads = np.where(self._accepts(h.log_spreads(new) - h.log_spreads(spreads)), new, spreads)
        self.state = State(common, spreads, own)

    def _move_all(self, before: Gaussian) -> None:
        """Change one spread, or the common coordinates, or both. Each unit keeps its place in its own Gaussian."""
        rng, h, old = self.rng, self.hierarchy, self.state
        (n, v), kind = old.spreads.shape, rng.random(len(old.spreads))
        lengths = np.exp(rng.uniform(-np.log(len(h.columns)) / 2, 0.7, n)) * rng.standard_normal(n) * (kind < 0.7)
        spreads = old.spreads * np.exp(np.eye(v)[rng.integers(v, size=n)] * lengths[:, None])
        after, white = self.linear.given(spreads), np.einsum("ngk,ng->nk", before.root, old.common - before.mean)
        moved, ratios = self._proposed(white)
        white = np.where(kind[:, None] > 0.3, moved, white)
        common = after.mean + np.linalg.solve(after.root.mT, white[..., None])[..., 0]
        new = State(common, spreads, _coloured(after, common, self._white(before)))
        scores = h.log_units(self.emulators, new)
        ratios = ratios * (kind > 0.3) + before.log_determinant - after.log_determinant
        taken = self._accepts(ratios + self._total(new, scores) - self._total(old, self.scores))
        self.state = State(*(np.where(taken, a.T, b.T).T for a, b in zip(new, old, strict=True)))
        self.scores = np.where(taken[:, None], scores, self.scores)

    def _total(self, state: State, scores: np.ndarray) -> np.ndarray:
        h = self.hierarchy
        return (
            h.log_common(state.common)
            + h.log_spreads(state.spreads).sum(1)
            + (scores + h.log_about_centre(state)).sum(1)
        )


def _coloured(gaussian: Gaussian, common: np.ndarray, white: np.ndarray) -> np.ndarray:
    return gaussian.own_at(common) + np.einsum("nukl,nuk->nul", gaussian.own_inverse, white)


def flattened(draws: State) -> np.ndarray:
    return np.hstack([draws.common, draws.spreads, draws.own.reshape(len(draws.own), -1)])


def effective_draws(draws: State) -> float:
    """The least effective sample size of any coordinate. Chains differ in their noise, so halves are compared."""
    values = flattened(draws).reshape(len(draws.own) // N_CHAINS, N_CHAINS, -1)
    first, second = (one.mean(0) for one in np.array_split(values, 2))
    return float(np.min(4 * N_CHAINS * values.var(0).mean(0) / (np.mean((first - second) ** 2, axis=0) + 1e-300)))


def new_units(rng: np.random.Generator, hierarchy: Hierarchy, draws: State) -> np.ndarray:
    """The varying coordinates ``(n, v)`` of one more unit for each draw, within the bounds and the constraints."""
    h, x = hierarchy, hierarchy.coordinates(draws)
    rows = np.arange(len(x))
    for _ in range(_MOST_TRIES):
        tried = x[rows]
        tried[:, h.varying] = rng.normal(tried[:, h.varying], draws.spreads[rows])
        allowed = ((tried >= h.lower[:-1]) & (tried <= h.upper[:-1])).all(1) & h.domain.allows(tried)
        x[rows[allowed]], rows = tried[allowed], rows[~allowed]
        if not rows.size:
            break
    return x[:, h.varying]
