"""``fit`` and ``calibrate`` without a budget: Gauss-Newton, and then a sampler that starts from its curvature."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.screening import screen
from jaxcal.model.noise.traced import TracedErrors
from jaxcal.numerics.precision import float64
from jaxcal.problem import Problem
from jaxcal.runs.simulators.function import Simulator
from jaxcal.strategies.curvature.coordinates import Scores
from jaxcal.strategies.curvature.descent import NEGLIGIBLE, Objective, Optimum, Prior
from jaxcal.strategies.curvature.hamiltonian import Chains
from jaxcal.strategies.curvature.tempered import Sample, log_mass, tempered
from jaxcal.strategies.search.objectives import sample_weights
from jaxcal.workflow.conclusion import N_DRAWS, Conclusion, Posterior
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.curvature.cheap import CheapSimulator, JaxSimulator
from jaxcal.workflow.methods.curvature.modes import (
    FEW_PARAMETERS,
    Whiten,
    errors_at,
    find_optima,
    n_fitted,
    noise_weights,
    prior_of,
    reweighted,
)
from jaxcal.workflow.methods.evidence import evidence_fields
from jaxcal.workflow.strategy import Context, Proposal, Strategy
from jaxcal.workflow.study.pilot import PILOT_SIZE

_MOST_POINTS = 500  # for each parameter and one more, when a method that plans by its budget has none
_MOST_SEARCHED = 100  # parameters
_N_BAND_DRAWS = 128
_FIT_STARTS, _POSTERIOR_STARTS = 6, 16  # a fit needs one of two equal modes, but a posterior needs both


def is_in_jax(simulator: Any) -> bool:
    return isinstance(simulator, Simulator) and simulator.jax


def unlimited_fit(search: Strategy, loss: Any, simulator: Any) -> Strategy:
    """The strategy of ``fit``, given the ``search`` that it would follow under a budget."""
    return GaussNewton(search, loss) if is_in_jax(simulator) and not simulator.takes_seed else Unhurried(search)


class Unhurried:
    """A strategy that stops by itself, with room for far more runs than it needs."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        n_made = sum(not run.job.imported for run in study.evaluations.runs)
        n_left = _MOST_POINTS * (len(study.history.start) + 1) - n_made // len(study.problem.cases)
        return self.strategy.propose(state, study, n_wanted, n_left) if n_left > 0 else Proposal([], state)

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        return self.strategy.conclude(state, study)


class GaussNewton(Unhurried):
    """The fit of a JAX simulator. The usual search goes on from its optimum wherever derivatives cannot settle it.

    That is so for a loss that is no sum of squares, for useless derivatives, and at a wall of constraints or failures.
    """

    def __init__(self, search: Strategy, loss: Any) -> None:
        super().__init__(search)
        self.loss, self.optima = loss, list[Optimum]()

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        problem, history = study.problem, study.history
        if not self.optima:
            if len(history.pending):
                return Proposal([], state)
            if not (n := len(history.points)) or study.evaluations.best_loss == np.inf or n < PILOT_SIZE:
                design = np.vstack([problem.space.start, problem.space.design(20 * PILOT_SIZE, study.seed)])
                return Proposal(design[n : n + PILOT_SIZE], state, "pilot")
            self._descend(study)
            if self._row(study) is None:
                return Proposal(problem.space.domain.canonical(self.optima[0].point[None]), state, "check")
        return Proposal([], state) if self._is_settled else super().propose(state, study, n_wanted, n_left)

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        if not (self.optima and self._is_settled) or (row := self._row(study)) is None:
            return super().conclude(state, study)
        problem, (best, *others) = study.problem, self.optima
        found = [finding("converged" if best.is_reached else "not_converged", reason="descent")]
        idle = ~best.slopes.any(1) & ~np.isin(np.arange(len(best.point)), problem.space.domain.choices)
        found += [finding("no_effect", parameters=np.array(problem.space.names)[idle])] if idle.any() else []
        alike = [
            one
            for one in others
            if not problem.space.domain.cells or (one.point == best.point)[list(problem.space.domain.cells)].all()
        ]
        found += [finding("local_optima")] * any(one.cost > best.cost + _rivalry(best.cost) for one in alike)
        found.append(finding("evaluations", count=self.model.n_evaluations))
        errors = errors_at(problem, self.prior, best, study.seed)
        return Conclusion(best.is_reached, found, row, robust=self.loss is None, errors=errors)

    def _descend(self, study: Context) -> None:
        problem, history, simulator = study.problem, study.history, study.simulator
        assert isinstance(simulator, Simulator)
        self.model = JaxSimulator(problem, simulator, history.points[np.argmin(history.losses)])
        self.prior = Prior.flat(prior_of(problem.space).box, problem.space.domain)
        objective = Objective(self.model, self.prior, np.asarray, lambda cost: 1e-5 * cost + 1e-15)
        self.optima = find_optima(study, objective, partial(self._weights, problem), _rivalry, _FIT_STARTS)[1]
        is_smooth = self.model.has_gradients and self.optima[0].is_reached
        self._is_settled = self.loss in (None, "s_rmse") and (is_smooth or len(history.start) > _MOST_SEARCHED)

    def _weights(self, problem: Problem, optimum: Optimum) -> Whiten:
        if self.loss is not None:
            return np.asarray
        if problem.has_stated_noise:
            return noise_weights(problem, optimum.residual)
        screened = screen(problem.records, problem.by_case(optimum.residual))
        return partial(np.multiply, np.concatenate([*map(sample_weights, screened)]))

    def _row(self, study: Context) -> int | None:
        """The good run at the optimum."""
        history = study.history
        gaps = np.abs(history.points - history.domain.canonical(self.optima[0].point))[:, : study.problem.n_inputs]
        return next(iter(np.flatnonzero((gaps.max(1, initial=0) < 1e-9) & np.isfinite(history.losses)).tolist()), None)


def _rivalry(cost: float) -> float:
    return 0.02 * cost + 1e-10


class Likelihood:
    """The error model's log-likelihood of rows of residuals, and its gradients."""

    def __init__(self, problem: Problem, errors: ErrorModel, optimum: Optimum) -> None:
        self._by_case = problem.by_case
        self._traced = TracedErrors.of(
            errors,
            [np.vstack(pair) for pair in zip(problem.by_case(optimum.residual), errors.linear.directions, strict=True)],
        )
        traceable = self._traced.without_own_models()
        self._gradients = jax.jit(jax.grad(lambda residuals: traceable.log_likelihood(self._by_case(residuals)).sum()))

    def whiten(self, residuals: np.ndarray) -> np.ndarray:
        return self._traced.whiten(self._by_case(residuals))

    def __call__(self, residuals: np.ndarray) -> np.ndarray:
        scores, good = np.full(len(residuals), -np.inf), ~np.isnan(residuals[:, 0])
        if good.any():
            scores[good] = self._traced.log_likelihood(self._by_case(residuals[good]))
        return np.where(np.isnan(scores), -np.inf, scores)

    def gradients(self, residuals: np.ndarray) -> np.ndarray:
        """For a user's noise model, those of the least squares that stands in for it."""
        with float64():
            return np.asarray(self._gradients(residuals))


class Sampled(NamedTuple):
    """The point of highest density that was found, and what to conclude but for the run at it."""

    peak: np.ndarray
    conclusion: Conclusion


def sample_posterior(study: Context, model: CheapSimulator) -> Sampled:
    """Find the modes, weigh the errors at the best, and sample. If the draws find a better mode, do so again."""
    problem, space, history, rng = study.problem, study.problem.space, study.history, np.random.default_rng(study.seed)
    prior, first = prior_of(space), np.concatenate([block[np.argmin(history.losses)] for block in history.residuals])

    def weigh(optimum: Optimum) -> Whiten:
        return noise_weights(problem, optimum.residual, n_fitted(prior, optimum))

    objective = Objective(model, prior, noise_weights(problem, first), lambda cost: 1e-2)
    objective, modes = find_optima(study, objective, weigh, lambda cost: NEGLIGIBLE, _POSTERIOR_STARTS)
    for is_last in (False, True):
        problem.check_noise_can_be_learnt(round(n_fitted(prior, modes[0]) + 0.5))
        errors = errors_at(problem, prior, modes[0], study.seed)
        likelihood = Likelihood(problem, errors, modes[0])
        exact = objective._replace(whiten=likelihood.whiten, tolerance=lambda cost: 1e-3)
        modes = exact.optima(np.array([one.point for one in modes[:32]]), 32, lambda cost: NEGLIGIBLE)
        sample = _sample(rng, problem, exact, likelihood, modes)
        points = np.vstack([modes[0].point, space.domain.snap(sample.draws[: 8 * _N_BAND_DRAWS])])
        residuals = model.residuals(points)
        densities = likelihood(residuals) + prior.log_density(points)
        if is_last or densities.max() < densities[0] + NEGLIGIBLE / 2:
            break
        objective, better = reweighted(objective, objective.descend(points[densities.argmax()]), weigh)
        modes = [better, *modes]

    findings = [finding("converged" if sample.mixed else "not_converged", reason="chains")]
    if (
        len(space.names) > FEW_PARAMETERS
        and (count := round(n_fitted(prior, modes[0]))) < len(space.names)
        and sample.mixed
    ):
        findings.append(finding("informed_directions", count=count, total=len(space.names)))
    findings.append(finding("evaluations", count=model.n_evaluations))
    mean, sd = [problem.by_case(moment(residuals[1:], axis=0)) for moment in (np.nanmean, np.nanstd)]
    posterior = Posterior(
        space.domain.canonical(sample.draws[:N_DRAWS]), errors, mean, sd, [0.0] * len(problem.channels)
    )
    fields = evidence_fields(problem, sample.log_evidence, sample.log_evidence_error) if sample.mixed else {}
    settings = {"method": {"name": sample.method}, "evaluations": model.n_evaluations}
    return Sampled(
        space.domain.canonical(points[densities.argmax()]),
        Conclusion(sample.mixed, findings, None, posterior, fields, settings),
    )


def _sample(
    rng: np.random.Generator, problem: Problem, objective: Objective, likelihood: Likelihood, modes: list[Optimum]
) -> Sample:
    space, model = problem.space, objective.model
    prior, centre = prior_of(space, modes[0].point), modes[0].point
    masses = np.array([log_mass(prior, one) for one in modes])
    kept = [modes[i] for i in np.argsort(-masses) if masses[i] > masses.max() - NEGLIGIBLE]
    kept = [one._replace(point=space.domain.wrap(one.point, centre)) for one in kept]
    if len(centre) <= FEW_PARAMETERS:
        return tempered(
            rng,
            prior,
            lambda n: space.domain.wrap(space.prior.draws(rng, n), centre),
            lambda x: likelihood(model.residuals(x)),
            kept,
        )
    zeros = np.where(space.log, np.inf, space.start - space.decode(space.start) / space.widths)
    is_plain = np.array([kind == "real" for kind in space.kinds.values()])
    scores = Scores(np.asarray(space.tables.quantiles), is_plain, zeros)
    return Chains(rng, objective._replace(prior=prior), scores, likelihood, kept).sample()
