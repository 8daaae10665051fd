"""What the methods that do not adapt share: a design, one solution on a model, and a run at its estimate."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import float64
from jaxcal.samplers import effective_size
from jaxcal.workflow.conclusion import N_DRAWS, Best, Conclusion, Posterior
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.algorithms.dispatch import Inference, equal_draws, infer
from jaxcal.workflow.methods.algorithms.forward import Forward
from jaxcal.workflow.methods.algorithms.likelihood import LeastSquaresFit
from jaxcal.workflow.methods.catalogue import ALGORITHMS, configured
from jaxcal.workflow.methods.stochastic.simulated_logs import added_errors
from jaxcal.workflow.strategy import Context, Proposal

CHECK = "check"
ONLY_FOR_THE_DEFAULT = "integer", "choice", "joint", "constraints"
_N_BAND_DRAWS = 100
_FEW_DRAWS = 30


class Solution(NamedTuple):
    """What an algorithm found on a model.

    Attributes:
        estimate: The point to report, in coordinates.
        conclusion: What stands unless a run at the estimate shows otherwise. Its ``best`` is the model's output there.
        is_best_fit: Whether the estimate is meant to be the best fit, so that a run which fits better replaces it.
        fit: The least-squares fit at which the errors were learnt, if they were.
    """

    estimate: np.ndarray
    conclusion: Conclusion
    is_best_fit: bool = False
    fit: LeastSquaresFit | None = None


class SolvedOnce(ABC):
    """A strategy that solves on a model once its design has been run. It keeps the solution, so it serves one study."""

    phase: str
    """The label of the design's runs."""

    needs_runs = True
    """Whether it makes a design, and so has nothing to conclude without a good run."""

    def __init__(self, algorithm: str | None, options: Mapping[str, Any]) -> None:
        self.algorithm, self.options = algorithm, options
        self._solutions: dict[int, Solution] = {}  # the last one, by the count of runs that it rests on

    @abstractmethod
    def design_size(self, study: Context, n_made: int, n_left: int) -> int:
        """How many points the design has in all."""

    @abstractmethod
    def solve(self, study: Context) -> Solution:
        """Build the model, and run the algorithm on it."""

    def n_learnt_from(self, study: Context) -> int:
        """How many of the study's runs the model rests on. It is solved again when there are more."""
        return 0

    def checked(self, study: Context, solution: Solution, row: int | None) -> Conclusion:
        """The conclusion in the light of the run at the estimate, which is this ``row`` of the history if any."""
        return solution.conclusion

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        self._check_problem(study)
        if len(study.history.pending):
            return Proposal([], state)
        if self.needs_runs:
            n_made = state.get("n_design", len(_rows(study, self.phase)))
            if (n := self.design_size(study, n_made, n_left)) > n_made:
                points = study.problem.space.design(n, study.seed)[n_made:]
                return Proposal(points, {"n_design": n}, self.phase)
            if study.evaluations.best_loss == np.inf:
                return Proposal([], state)
        estimate = [self._solved(study).estimate.tolist()]
        return Proposal([] if state.get("checked") == estimate else estimate, state | {"checked": estimate}, CHECK)

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        solution, history = self._solved(study), study.history
        rows = np.flatnonzero(np.abs(history.points - solution.estimate).max(axis=1) < 1e-9).tolist()
        if state.get("checked") == [solution.estimate.tolist()]:  # a template may have rounded its inputs
            rows += _rows(study, CHECK)[-1:]
        good = [row for row in rows if np.isfinite(history.losses[row])]
        conclusion = self.checked(study, solution, next(iter(good or rows), None))
        if good:
            return conclusion._replace(best=_best_run(study, solution.fit) if solution.is_best_fit else good[0])
        if conclusion.best is not None:
            return conclusion
        if not np.isfinite(history.losses).any():
            raise JaxcalError('The model fails at the estimate. Choose estimate="best", or narrow the priors.')
        return conclusion._replace(findings=[*conclusion.findings, finding("estimate_failed")])

    def _solved(self, study: Context) -> Solution:
        self._check_problem(study)
        if (n_runs := self.n_learnt_from(study)) not in self._solutions:
            self._solutions = {n_runs: self.solve(study)}
        return self._solutions[n_runs]

    def _check_problem(self, study: Context) -> None:
        """Refuse, before any run, what the algorithm cannot take."""
        if self.algorithm:
            remedy = "Use the default method: give a simulator, and no method or emulator."
            study.problem.space.refuse("a chosen method", remedy, *ONLY_FOR_THE_DEFAULT)
        if ALGORITHMS[self.algorithm or "smc"].needs_noise and not (study.simulator and study.simulator.takes_seed):
            study.problem.check_noise_can_be_learnt(None if self.algorithm else 0)


def solve_on(forward: Forward, name: str, options: Mapping[str, Any], seed: int) -> Solution:
    """Run an algorithm on a model, and evaluate the model wherever the conclusion needs it."""
    problem, algorithm = forward.problem, configured(name, options, forward.in_python)
    if algorithm.needs_noise and not forward.random:
        problem.check_noise_can_be_learnt()
    with float64():
        inference = infer(algorithm, forward, seed)
        estimate, findings, fit = inference.estimate, inference.findings, inference.least_squares
        output = forward.run(estimate[None])[0]
        posterior = None if inference.draws is None else _posterior(forward, inference, seed)
        if posterior and (size := float(effective_size(inference.weights))) < _FEW_DRAWS:
            findings.insert(0, finding("not_converged", reason="particles", effective_draws=size))
    if forward.errors is None:
        findings.append(finding("evaluations", count=inference.details["evaluations"]))
    best = Best(problem.space.values(estimate), problem.by_case(output)) if np.isfinite(output).all() else None
    shown = {key: one if isinstance(one, int | float | str) else repr(one) for key, one in algorithm.options.items()}
    settings = {"method": {"name": name, **shown}, **inference.details}
    converged = all(one.kind not in ("not_converged", "model_error") for one in findings)
    is_random = forward.random and fit is None
    conclusion = Conclusion(converged, findings, best, posterior, inference.evidence, settings, is_random)
    is_best_fit = algorithm.estimate == "best" and not ("loss" in options or forward.random)
    return Solution(estimate, conclusion, is_best_fit, fit)


def _rows(study: Context, phase: str) -> list[int]:
    return [row for row, runs in enumerate(study.evaluations.members) if runs[0].job.phase == phase]


def _best_run(study: Context, fit: LeastSquaresFit | None) -> int:
    """The likeliest run if there is an error model, and otherwise that of least loss."""
    return int(np.argmax(fit.model.log_likelihood(study.history.residuals) if fit else -study.history.losses))


def _posterior(forward: Forward, inference: Inference, seed: int) -> Posterior:
    problem, fit = forward.problem, inference.least_squares
    draws = equal_draws(inference, N_DRAWS, seed)
    residuals = problem.residual_map(forward.run(draws[:_N_BAND_DRAWS], jax.random.key(seed)))
    mean, variance = np.nanmean(residuals, axis=0), np.nanvar(residuals, axis=0)
    model: Any = fit and fit.model
    if forward.random and not fit:  # its scatter is in the runs, and is counted only there
        model = added_errors(problem, inference.noise_sds)
    errors = 0 * mean if forward.errors is None else np.mean(forward.residual_errors(draws[0]) ** 2, axis=0)
    sd = np.sqrt(errors + (0 if forward.random and fit else variance))
    sizes = [float(np.sqrt(errors[span].mean())) for span in problem.channel_spans]
    return Posterior(draws, model, problem.by_case(mean), problem.by_case(sd), sizes)
