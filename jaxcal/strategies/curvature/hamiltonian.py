"""Draws of many parameters, by Hamiltonian chains whose metric is the Gauss-Newton curvature.

The motion under that Gaussian is solved exactly, and only the rest of the force is integrated (Shahbaba et al., 2014).
So a linear model gets independent draws in a step or two, however many parameters it has. So does a model that
is linear in some function of each parameter, since the chains learn those functions and move in them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from jaxcal.strategies.curvature.coordinates import Bends, Scores
from jaxcal.strategies.curvature.descent import Objective, Optimum
from jaxcal.strategies.curvature.tempered import Sample

N_CHAINS = 16
_WARM_UP = (6, 6, 6)  # trajectories, before each of which the metric is taken again
_ACCEPTANCE, _MOST_STEPS, _MOST_SUBSTEPS = 0.75, 128, 32
_WORTH_BENDING = 1.3  # the factor by which bends must shorten the trajectories to be used
_BENT_LENGTH = 1.5  # bent trajectories go this much farther, since a bend gives the prior a long tail
_ENOUGH, _MOST_R_HAT = (200, 100), 1.1  # effective draws for every mean, and for every variance
_FEWEST_SWEEPS, _AMPLE_SWEEPS, _MOST_SWEEPS = 40, 286, 4000
_FEW_GRADIENTS, _MOST_GRADIENTS = 1000, 30_000  # batches. While they are few, chains that have mixed go on


class State(NamedTuple):
    u: np.ndarray  # (n_chains, p)
    log_density: np.ndarray
    gradient: np.ndarray


class Metric(NamedTuple):
    """A Gaussian in the bent coordinates of the real parameters."""

    bends: Bends
    inverse: np.ndarray  # a square root of the covariance, which turns rows of standard normals into its draws
    widest: float  # the largest ratio of the posterior's sd to the Gaussian's, in any direction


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
        self.step, self.n_gradients = 0.4, 0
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
            self._take_metric(self.state.u if stage else self._around_peak())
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

    def _around_peak(self) -> np.ndarray:
        """Draws of the Gaussian at the best mode, with the mode itself in place of those where the simulator fails."""
        peak, u = self.peaks[:1], np.repeat(self.peaks[:1], N_CHAINS, axis=0)
        inverse = self._metric(peak, [self._effects(self.scores.points(peak)[0][0])], Bends.none()).inverse
        u[:, self.real] += self.rng.standard_normal((N_CHAINS, len(self.real))) @ inverse
        return np.where(np.isfinite(self._at(u).log_density)[:, None], u, peak)

    def _effects(self, x: np.ndarray) -> np.ndarray:
        """A square root of the misfit's curvature, with a row for each coordinate."""
        white = self.objective.whiten(self.model.slopes(x) if self.model.has_gradients else self.anchor.slopes)
        return np.transpose(np.linalg.qr(white.T, mode="r")) if white.shape[1] > len(white) else white

    def _take_metric(self, u: np.ndarray) -> None:
        """Set the metric and the bends from the curvatures at some states. A field's mode is unlike every draw."""
        effects = [self._effects(x) for x in self.scores.points(u)[0]]
        self.metric = self._metric(u, effects, Bends.none())
        if self.metric.widest > _WORTH_BENDING:
            bent = self._metric(u, effects, Bends.learnt(self.scores, u, np.linalg.norm(effects, axis=2)))
            if bent.widest * _WORTH_BENDING < self.metric.widest:
                self.metric = bent
        self.root, self.centre = np.linalg.inv(self.metric.inverse), self.metric.bends.of(u)[:, self.real].mean(0)

    def _metric(self, u: np.ndarray, effects: Sequence[np.ndarray], bends: Bends) -> Metric:
        """The mean curvature is the metric. The mean of the inverses says how far a curved ridge reaches."""
        mapped, real, prior = self.scores.mapped, self.real, self.objective.prior.precision.copy()
        prior[mapped], prior[:, mapped] = 0.0, 0.0
        prior[mapped, mapped] = 1.0
        to_prior = np.linalg.inv(np.linalg.cholesky(prior[np.ix_(real, real)]))
        stiffness, spread = np.eye(len(real)), np.eye(len(real))
        for one, stretch in zip(effects, self.scores.points(u)[1] / bends.scores(bends.of(u))[1], strict=True):
            axes, sizes, _ = np.linalg.svd(to_prior @ (one * stretch[:, None])[real], False)
            stiffness += axes * sizes**2 @ axes.T / len(u)
            spread -= axes * (sizes**2 / (1 + sizes**2)) @ axes.T / len(u)
        root = np.linalg.cholesky(stiffness * (1 + 1e-13 * np.eye(len(real))))
        widest = np.sqrt(np.linalg.eigvalsh(root.T @ spread @ root).max(initial=0))
        return Metric(bends, solve_triangular(root, to_prior, lower=True), widest)

    def _trajectory(self) -> tuple[State, np.ndarray, np.ndarray]:
        """Where each chain ends, its log-density there plus the proposal's log-ratio, and if it broke a constraint.

        The force has three parts. The Gaussian's is solved exactly. The bent prior's is cheap, and gets short steps
        (Sexton and Weingarten, 1992). Only what is left needs the simulator, once in each long step. Where the
        simulator gives nothing, a chain coasts on the other two, and may come out again.
        """
        rng, real, domain, (bends, inverse, widest) = self.rng, self.real, self.objective.prior.domain, self.metric
        length = rng.uniform(0.6, 1.4) * max(2.0, widest) * (_BENT_LENGTH if len(bends.columns) else 1)
        count = int(min(np.ceil(length / self.step), _MOST_STEPS if self.model.has_gradients else 4))
        steps = self.step * rng.uniform(0.3, 1.0, (N_CHAINS, 1))  # a short one frees a chain from a stiff place
        n_short = int(np.clip(np.ceil(0.5 / bends.step), 1, _MOST_SUBSTEPS))
        short, cos, sin = steps / n_short, np.cos(steps / n_short), np.sin(steps / n_short)

        def prior_force() -> np.ndarray | float:
            return bends.excess(y)[:, real] @ inverse.T if len(bends.columns) else 0.0

        y, new, is_walled = bends.of(self.state.u), self.state, np.zeros(N_CHAINS, bool)
        w, (_, first_slopes, rates) = (y[:, real] - self.centre) @ self.root, bends.scores(y)
        momentum = first = rng.standard_normal(w.shape)
        cheap = prior_force()
        force = np.nan_to_num(((new.gradient - rates) / first_slopes)[:, real] @ inverse.T + w - cheap)
        for left in range(count, 0, -1):
            momentum = momentum + steps / 2 * force
            for _ in range(n_short):
                momentum = momentum + short / 2 * cheap
                w, momentum = w * cos + momentum * sin, momentum * cos - w * sin
                y[:, real] = self.centre + w @ inverse
                momentum = momentum + short / 2 * (cheap := prior_force())
            u, slopes, rates = bends.scores(y)
            new = self._at(u, exactly=left == 1)
            force = ((new.gradient - rates) / slopes)[:, real] @ inverse.T + w - cheap
            if (is_lost := ~(np.abs(force) < 1e8).all(1)).any():
                force[is_lost] = 0.0
                is_walled |= ~domain.allows(self.scores.points(np.nan_to_num(u))[0])
            momentum = momentum + steps / 2 * force
        gains = new.log_density - np.log(slopes / first_slopes).sum(1) - np.sum(momentum**2 - first**2, axis=1) / 2
        return new, np.where(is_lost, -np.inf, gains), is_walled

    def _sweep(self) -> float:
        """A trajectory, and jumps if there is anywhere to jump. Returns the mean chance of accepting the first.

        That mean tunes the step, so it leaves out the chains that met a constraint, as they would with any step.
        """
        rng, (new, gains, is_walled) = self.rng, self._trajectory()
        chances = self._accept(new, gains)[~is_walled]
        if len(self.peaks) > 1:
            ends = rng.integers(len(self.peaks), size=(2, N_CHAINS))
            self._jump(self.peaks[ends[0]] - self.peaks[ends[1]])
        for stride in self.strides:
            self._jump(stride * rng.choice([-1, 1], (N_CHAINS, 1)) * np.floor(1 / rng.random((N_CHAINS, 1))))
        return float(chances.mean()) if chances.size else _ACCEPTANCE - 0.2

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
        """The state at these scores. Unless it is wanted ``exactly``, only its gradient means anything.

        Without gradients, those of the linearised model steer the chains. The true density still judges them.
        """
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
        return State(u.copy(), np.where(np.isfinite(gradient).all(1), density, -np.inf), gradient)
