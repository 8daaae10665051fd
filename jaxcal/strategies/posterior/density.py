"""The posterior that the finished runs support around one optimum, in warped coordinates."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.prior import SearchPrior
from jaxcal.strategies.failures import failed_or_wild, failing_region
from jaxcal.strategies.history import History
from jaxcal.strategies.local_gp import nearness
from jaxcal.strategies.posterior.emulator import components_of, fit_emulator
from jaxcal.strategies.posterior.warp import fit_warp


class Linearised(NamedTuple):
    """A Gaussian likelihood, whose whitened residual at ``y`` is ``misfit + (y - origin) @ slopes``."""

    origin: np.ndarray  # (p,)
    misfit: np.ndarray  # (k,)
    slopes: np.ndarray  # (p, k)

    def misfits(self, y: np.ndarray) -> np.ndarray:
        return self.misfit + (y - self.origin) @ self.slopes

    def log_likelihood(self, y: np.ndarray) -> np.ndarray:
        return -np.sum(self.misfits(y) ** 2, axis=1) / 2


class EmulatedPosterior:
    """An emulator of each experiment, from the runs whose score is finite, around the run of highest score.

    Attributes:
        best: That run's row.
        runs: Every finished point, warped.
        near: Weights of those runs, which fall quickly away from the posterior.
        near_failed: For each run near the posterior, whether it failed.
    """

    def __init__(
        self,
        history: History,
        prior: SearchPrior,
        errors: ErrorModel,
        scores: np.ndarray,
        kernels: Sequence[Any] = (),
    ) -> None:
        self.prior, self.errors, self.best = prior, errors, int(np.argmax(scores))
        self.domain, self._centre = history.domain, (history.lower + history.upper) / 2
        chosen = self.domain.same_choices(history.points, history.points[self.best])
        failed = failed_or_wild(history.losses) & chosen
        failed[self.best] = False
        usable = np.flatnonzero(np.isfinite(scores) & ~failed)
        self.blocks = np.flatnonzero(history.uses.any(1)).tolist()
        fixed = [(b, block[[self.best]]) for b, block in enumerate(history.residuals) if b not in self.blocks]
        self._fixed_squares = sum(errors.grams(b, rows)[:, 0, 0] for b, rows in fixed)
        self._fixed_corrections = sum(one(rows[0]) for b, rows in fixed for one in errors.corrections[b])
        found = []
        for b in self.blocks:
            used = history.costly & (history.uses[b] | ~history.uses[b, history.costly].any())  # a process needs one
            found.append((used, components_of(history, b, used, usable, self.best, errors), errors, b))
        self.warp = fit_warp(
            history, [(used, history.points[r.rows], r.weights, r.remoteness) for used, r, *_ in found]
        )
        self.runs, self.limits = self.warp.forward(history.points), (history.lower, history.upper)
        self.lower, self.upper = map(self.warp.forward, self.limits)
        earlier = kernels or [None] * len(found)
        self.emulators = [fit_emulator(self.runs, *one, old) for one, old in zip(found, earlier, strict=True)]

        remoteness = np.full((len(found), len(scores)), 1e8)
        for row, (_, runs, *_) in zip(remoteness, found, strict=True):
            row[runs.rows] = runs.remoteness
        self.near = nearness(remoteness.max(0))
        lengths = [np.linalg.norm(one.gp.whiten(self.runs[:, one.used]), axis=1) for one in self.emulators]
        apart = np.where(chosen, np.minimum(np.max(lengths, axis=0) / 2, 1e8), 1e8)
        self.failing, self.near_failed = (
            failing_region(self.runs[:, history.costly], failed, apart),
            failed[apart < 1.5],
        )

    @property
    def kernels(self) -> list[Any]:
        """What the next round starts its tuning from, as JSON."""
        return [emulator.gp.settings for emulator in self.emulators]

    def unwarped(self, y: np.ndarray) -> np.ndarray:
        return self.warp.back(y.clip(self.lower, self.upper)).clip(*self.limits)

    def prior_draws(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return self.warp.forward(self.domain.wrap(self.prior.draws(rng, n), self._centre))

    def placed(self, y: np.ndarray) -> np.ndarray:
        """The runs that a sampler's points stand for."""
        return self._placed(y)[1]

    def _placed(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slide the real coordinates along the posterior to the centre of the cell, and then move the discrete ones.

        The slide keeps volumes, so a sampler sees one smooth ridge in place of a thin slab for each whole number.
        """
        if not (columns := list(self.domain.cells)):
            return y, y
        centres = self.warp.forward(self.domain.snap(self.unwarped(y)))[:, columns]
        placed = y + (centres - y[:, columns]) @ self.slides
        slid = placed.copy()
        slid[:, columns], placed[:, columns] = y[:, columns], centres
        return slid, placed

    @cached_property
    def slides(self) -> np.ndarray:
        """How far every coordinate tends to move with each discrete one, ``(n_discrete, p)``."""
        best, columns = self.runs[self.best], list(self.domain.cells)
        root = self.laplace(self.linearised(best, best[None]))[1]
        return np.linalg.lstsq(root[columns].T, root.T)[0]

    def over_cells(self, root: np.ndarray) -> np.ndarray:
        """A root of a covariance, widened by the scatter of a sampler's points within the best run's cell."""
        if not (columns := list(self.domain.cells)):
            return root
        best = self.runs[[self.best]]
        widths = self.domain.widths(self.unwarped(best)[0]) / np.exp(self.warp.log_stretch(best)[0])
        return np.linalg.qr(np.vstack([root.T, widths[columns, None] / np.sqrt(12) * self.slides])).R.T

    def log_prior(self, y: np.ndarray) -> np.ndarray:
        inside = y.clip(self.lower, self.upper)
        values = self.prior.log_density(self.domain.wrap(self.unwarped(inside))) + self.warp.log_stretch(inside).sum(1)
        return np.where((inside == y).all(1), values, -np.inf)

    def log_likelihood(self, y: np.ndarray, inflation: float = 1.0, exact: bool = False) -> np.ndarray:
        squares, total = self._fixed_squares, self._fixed_corrections * exact / inflation
        for emulator in self.emulators:
            own, rest = emulator.score(y, inflation, exact)
            squares, total = squares + own, total + rest
        total += self.errors.of_squares(squares) / inflation
        return np.nan_to_num(total if self.failing is None else total + self.failing.log_success(y), nan=-np.inf)

    def density(self, inflation: float = 1.0, exact: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """The log-posterior of points ``(m, p)``, up to the evidence."""

        def log_density(y: np.ndarray) -> np.ndarray:
            slid, placed = self._placed(y)
            values = self.log_prior(slid)
            if (inside := np.isfinite(values)).any():
                values[inside] += self.log_likelihood(placed[inside], inflation, exact)
            return values

        return log_density

    def error(self, y: np.ndarray) -> float:
        """Of the emulators at these points, as a root mean square in standard deviations of the noise."""
        return float(np.sqrt(sum(emulator.predict(y)[1].sum(1).mean() for emulator in self.emulators)))

    @cached_property
    def prior_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the variance of each warped coordinate."""
        draws = self.prior_draws(np.random.default_rng(0), 1000).clip(self.lower, self.upper)
        return draws.mean(0), draws.var(0) + 1e-12

    @cached_property
    def near_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of the near runs."""
        offsets = self.runs - self.near @ self.runs
        return self.near @ self.runs, offsets.T * self.near @ offsets

    def linearised(self, origin: np.ndarray, over: np.ndarray, inflation: float = 1.0) -> Linearised:
        """The likelihood by the slopes at ``origin``, with the emulators' usual error ``over`` some points."""
        steps = 0.05 * np.sqrt(self.near_moments[1].diagonal()) + 1e-9
        misfits, slopes = [], []
        for emulator in self.emulators:
            units = np.sqrt(inflation * (1 + np.median(emulator.predict(over)[1], axis=0)))
            misfits.append((emulator.mean(origin[None])[0] - emulator.irreducible) / units)
            slopes.append(emulator.slopes(origin, steps) / units)
        return Linearised(origin, np.concatenate(misfits), np.hstack(slopes))

    def n_informed(self, draws: np.ndarray) -> int:
        """The directions in which the data halve the prior's variance, or do better."""
        slopes = np.sqrt(self.prior_moments[1])[:, None] * self.linearised(draws.mean(0), draws).slopes
        return int(np.sum(np.linalg.svd(slopes, compute_uv=False) > 1))

    def laplace(self, linear: Linearised) -> tuple[np.ndarray, np.ndarray]:
        """The mean and a root ``(p, p)`` of the covariance, if the prior were Gaussian too."""
        mean, variance = self.prior_moments
        scaled = np.sqrt(variance)[:, None] * linear.slopes
        values, vectors = np.linalg.eigh(scaled @ scaled.T)
        root = np.sqrt(variance)[:, None] * vectors / np.sqrt(1 + np.abs(values))
        pull = (mean - linear.origin) / variance - linear.slopes @ linear.misfit
        return linear.origin + root @ (root.T @ pull), root
