"""Draws of many parameters, by Hamiltonian chains whose metric is the Gauss-Newton curvature.

The motion under that Gaussian is solved exactly, and only the rest of the force is integrated (Shahbaba et al., 2014).
So a linear model gets independent draws in a step or two, however many parameters it has.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.linalg import solve_triangular

from jaxcal.model.prior import NORMAL_SCORES
from jaxcal.strategies.curvature.descent import Objective, Optimum
from jaxcal.strategies.curvature.tempered import Sample

N_CHAINS = 16
_WARM_UP = (6, 6, 6)  # trajectories, before each of which the metric is taken again
_ACCEPTANCE, _MOST_STEPS = 0.75, 128
_ENOUGH, _MOST_R_HAT = (200, 100), 1.1  # effective draws for every mean, and for every variance
_FEWEST_SWEEPS, _AMPLE_SWEEPS, _MOST_SWEEPS = 40, 286, 4000
_FEW_GRADIENTS, _MOST_GRADIENTS = 1000, 30_000  # batches. While they are few, chains that have mixed go on


class Scores:
    """Coordinates in which the ``mapped`` priors are standard normal, so that no trajectory meets their bounds."""

    def __init__(self, quantiles: np.ndarray, mapped: np.ndarray) -> None:
        self.mapped, self._quantiles = np.flatnonzero(mapped), quantiles[mapped]
        self._cubics = PchipInterpolator(NORMAL_SCORES, quantiles, axis=1).c[..., mapped].T.copy()

    def points(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The problem's coordinates, and their slopes."""
        x, slopes, z = u.copy(), np.ones(u.shape), u[:, self.mapped].clip(*NORMAL_SCORES[[0, -1]])
        cells = np.searchsorted(NORMAL_SCORES[1:-1], z)
        t, (a, b, c, d) = z - NORMAL_SCORES[cells], np.moveaxis(self._cubics[np.arange(z.shape[1]), cells], -1, 0)
        x[:, self.mapped] = (((a * t + b) * t + c) * t + d).clip(*self._quantiles[:, [0, -1]].T)
        slopes[:, self.mapped] = np.maximum((3 * a * t + 2 * b) * t + c, 0) * (z == u[:, self.mapped])
        return x, slopes

    def of(self, x: np.ndarray) -> np.ndarray:
        """Roughly the inverse, for a start. One that lies on a bound is moved in."""
        u = x.copy()
        for j, row in zip(self.mapped, self._quantiles, strict=True):
            u[:, j] = np.interp(x[:, j], row, NORMAL_SCORES)
        is_on_bound = np.abs(u[:, self.mapped]) > 7.9
        u[:, self.mapped] = np.where(is_on_bound, u[:, self.mapped].clip(-2.5, 2.5), u[:, self.mapped])
        return u


class State(NamedTuple):
    u: np.ndarray  # (n_chains, p)
    log_density: np.ndarray
    gradient: np.ndarray


class Chains:
    """Chains that move together, so that each step is one batch of the simulator.

    Args:
        rng: Of all moves.
        objective: Gives the curvature, and the prior.
        scores: The coordinates to move in.
        likelihood: The log-likelihood of residuals, and its gradients.
        modes: Where the chains start, and what they jump between.
    """

    def __init__(
        self, rng: np.random.Generator, objective: Objective, scores: Scores, likelihood: Any, modes: Sequence[Optimum]
    ) -> None:
        self.rng, self.objective, self.scores, self.likelihood = rng, objective, scores, likelihood
        self.model: Any = objective.model
        self.anchor, domain = modes[0], objective.prior.domain
        self.real = np.setdiff1d(np.arange(len(self.anchor.point)), list(domain.cells))
        self.peaks = scores.of(np.array([one.point for one in modes]))
        self.step, self.length, self.n_gradients = 0.4, np.pi / 2, 0
        # When an integer moves by one, the real parameters make up for it as the curvature says.
        covariance = np.linalg.inv(modes[0].information + objective.prior.precision)[list(domain.cells)]
        stretch = np.maximum(scores.points(self.peaks[:1])[1], 1e-12)
        widths = domain.widths(self.anchor.point)
        self.strides = [one * widths[j] / one[j] / stretch[0] for j, one in zip(domain.cells, covariance, strict=True)]
        starts = np.resize(self.peaks, (N_CHAINS, self.peaks.shape[1]))
        self.state = self._at(starts)

    def sample(self) -> Sample:
        """Warm up, and go on until every coordinate has enough effective draws."""
        from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

        for stage, count in enumerate(_WARM_UP):
            self._take_metric(self.state.u[: N_CHAINS if stage else 1])
            for _ in range(count):
                self.step *= np.exp(1.5 * (self._sweep() - _ACCEPTANCE))
                self.step = min(self.step, np.pi / 3)
        kept, mixed = list[np.ndarray](), False
        while len(kept) < (_AMPLE_SWEEPS if mixed else _MOST_SWEEPS):
            if kept and self.n_gradients > (_FEW_GRADIENTS if mixed else _MOST_GRADIENTS):
                break
            rates = []
            for _ in range(max(len(kept) // 4, 8) if kept else _FEWEST_SWEEPS):
                rates.append(self._sweep())
                kept.append(self.scores.points(self.state.u)[0])
            if np.mean(rates) < _ACCEPTANCE - 0.2:
                self.step *= 0.7
            draws = np.swapaxes(kept[len(kept) // 8 :], 0, 1)
            seen = self.objective.prior.domain.spread(draws)
            squares = np.abs(seen - seen.mean((0, 1)))
            sizes = [np.nan_to_num(1 / np.max(1 / effective_sample_size(one))) for one in (seen, squares)]
            mixed = bool(np.all(np.greater(sizes, _ENOUGH)) and split_gelman_rubin(seen).max() < _MOST_R_HAT)
        return Sample(self.rng.permutation(draws.reshape(-1, draws.shape[2])), mixed, "hmc")

    def _take_metric(self, u: np.ndarray) -> None:
        """From the curvatures at some states. In many dimensions the mode is unlike every draw.

        Where a ridge bends, their mean is the metric, and the mean of their inverses says how far a chain must go.
        """
        mapped, real, prior = self.scores.mapped, self.real, self.objective.prior.precision.copy()
        prior[mapped], prior[:, mapped] = 0.0, 0.0
        prior[mapped, mapped] = 1.0
        to_prior = np.linalg.inv(np.linalg.cholesky(prior[np.ix_(real, real)]))
        stiffness, spread = np.eye(len(real)), np.eye(len(real))
        for x, stretch in zip(*self.scores.points(u), strict=True):
            slopes = self.model.slopes(x) if self.model.has_gradients else self.anchor.slopes
            axes, sizes, _ = np.linalg.svd(to_prior @ (self.objective.whiten(slopes) * stretch[:, None])[real], False)
            stiffness += axes * sizes**2 @ axes.T / len(u)
            spread -= axes * (sizes**2 / (1 + sizes**2)) @ axes.T / len(u)
        root = np.linalg.cholesky(stiffness * (1 + 1e-13 * np.eye(len(real))))
        self.inverse = solve_triangular(root, to_prior, lower=True)
        self.root, self.centre = np.linalg.inv(self.inverse), u[:, real].mean(0)
        widest = np.sqrt(np.linalg.eigvalsh(root.T @ spread @ root)[-1]) if len(u) > 1 else 1.0
        self.length = max(2.0, widest)

    def _sweep(self) -> float:
        """A trajectory, and jumps if there is anywhere to jump. Returns the mean chance of accepting the first."""
        rng, old, real = self.rng, self.state, self.real
        count = min(
            np.ceil(rng.uniform(0.6, 1.4) * self.length / self.step), _MOST_STEPS if self.model.has_gradients else 4
        )
        steps = self.step * rng.uniform(0.3, 1.0, (N_CHAINS, 1))  # a short one frees a chain from a stiff place
        u, gradient, w = old.u.copy(), old.gradient, (old.u[:, real] - self.centre) @ self.root
        momentum = first = rng.standard_normal(w.shape)
        is_lost = np.zeros(N_CHAINS, bool)
        force = gradient[:, real] @ self.inverse.T + w
        for left in range(int(count), 0, -1):
            momentum = momentum + steps / 2 * force
            w, momentum = w * np.cos(steps) + momentum * np.sin(steps), momentum * np.cos(steps) - w * np.sin(steps)
            u[:, real] = self.centre + w @ self.inverse
            new = self._at(u, exactly=left == 1)
            force = new.gradient[:, real] @ self.inverse.T + w
            is_lost |= ~(np.abs(force) < 1e8).all(1)
            force[is_lost] = 0.0
            momentum = momentum + steps / 2 * force
        gains = new.log_density - np.sum(momentum**2 - first**2, axis=1) / 2
        chances = self._accept(new, np.where(is_lost, -np.inf, gains))
        if len(self.peaks) > 1:
            ends = rng.integers(len(self.peaks), size=(2, N_CHAINS))
            self._jump(self.peaks[ends[0]] - self.peaks[ends[1]])
        for stride in self.strides:
            self._jump(stride * rng.choice([-1, 1], (N_CHAINS, 1)) * np.floor(1 / rng.random((N_CHAINS, 1))))
        return float(chances.mean())

    def _jump(self, steps: np.ndarray) -> None:
        new = self._at(self.state.u + steps)
        self._accept(new, new.log_density)

    def _accept(self, new: State, gains: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            chances = np.nan_to_num(np.exp(np.minimum(gains - self.state.log_density, 0)))
        taken = self.rng.random(N_CHAINS) < chances
        self.state = State(*(np.where(taken, a.T, b.T).T for a, b in zip(new, self.state, strict=True)))
        return chances

    def _at(self, u: np.ndarray, exactly: bool = True) -> State:
        """Without gradients, those of the linearised model steer the chains. The true density still judges them."""
        prior, mapped, (x, stretch) = self.objective.prior, self.scores.mapped, self.scores.points(u)
        if self.model.has_gradients:
            residuals, gradient = self.model.gradients(x, self.likelihood.gradients)
            gradient[np.isnan(residuals[:, 0])] = np.nan
        else:
            point, residual, _, slopes = self.anchor[:4]
            gradient = self.likelihood.gradients(residual + (prior.domain.snap(x) - point) @ slopes) @ slopes.T
            residuals = self.model.residuals(x) if exactly else x
        if len(mapped) < len(self.real):
            pull = prior.gradient(x)
            pull[:, mapped] = 0.0
            gradient += pull
        gradient *= stretch
        gradient[:, mapped] -= u[:, mapped]
        self.n_gradients += 1
        if not exactly:
            return State(u, x[:, 0], gradient)
        with np.errstate(divide="ignore"):
            density = self.likelihood(residuals) + prior.log_density(x) + np.log(stretch).sum(1)
        return State(u.copy(), np.where(np.isfinite(gradient).all(1), density, -np.inf), np.nan_to_num(gradient))
