"""What one design and direct sampling share: a design, then a chosen method on a model, then a run at its estimate."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import float64
from jaxcal.samplers import effective_size
from jaxcal.workflow.conclusion import N_DRAWS, Best, Conclusion, Posterior
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.methods.catalogue import ALGORITHMS, configured
from jaxcal.workflow.methods.dispatch import Inference, drawn, solve
from jaxcal.workflow.methods.forward import Forward
from jaxcal.workflow.methods.simulated_logs import added_errors
from jaxcal.workflow.strategy import Context, Proposal

CHECK = "check"
_N_BAND_DRAWS = 100
_FEW_DRAWS = 30


class ChosenMethod(ABC):
    """A strategy that solves once. An object serves one study, because it keeps the solution for its conclusion."""

    phase: str
    """The label of the design's runs."""

    needs_runs = True
    """Whether it makes a design, and so has nothing to conclude without a good run."""

    def __init__(self, algorithm: str | None, options: Mapping[str, Any]) -> None:
        self._needs_noise = ALGORITHMS[algorithm or "smc"].kind in ("likelihood", "summaries")
        self._chosen, self._options = algorithm, options
        self._inference: Inference | None = None

    @abstractmethod
    def design_size(self, study: Context, n_made: int, n_left: int) -> int:
        """How many points the design has in all."""

    @abstractmethod
    def solve(self, study: Context) -> Inference:
        """Build the model, and call :meth:`solve_on` with it."""

    def describe(self, study: Context, check: int | None) -> tuple[list[Finding], dict[str, Any]]:
        """Findings and settings about the model. ``check`` is the run at the estimate, good or failed, if any."""
        return [], {}

    def check(self, study: Context) -> None:
        """Refuse, before any run, what the method cannot take."""
        _check_priors(study)
        if not (study.simulator and study.simulator.takes_seed) and self._needs_noise:
            study.problem.check_noise_can_be_learnt()

    def estimate(self, study: Context) -> np.ndarray:
        """The point to check by a run."""
        return self._solved(study).estimate

    def checks(self, state: dict[str, Any], study: Context) -> list[int]:
        """The rows of the history that were run at the estimate."""
        estimate = self.estimate(study)
        rows = np.flatnonzero(np.abs(study.history.points - estimate).max(axis=1) < 1e-9).tolist()
        # A template may have rounded it.
        return rows + _rows(study, CHECK)[-1:] if state.get("checked") == [estimate.tolist()] else rows

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        self.check(study)
        if len(study.history.pending):
            return Proposal([], state)
        if self.needs_runs:
            n_made = state.get("n_design", len(_rows(study, self.phase)))
            if (n := self.design_size(study, n_made, n_left)) > n_made:
                points = study.problem.space.design(n, study.seed)[n_made:]
                return Proposal(points, {"n_design": n}, self.phase)
            if study.evaluations.best_loss == np.inf:
                return Proposal([], state)
        estimate = [self.estimate(study).tolist()]
        return Proposal([] if state.get("checked") == estimate else estimate, state | {"checked": estimate}, CHECK)

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        """The best point is the estimate, unless the best fit is wanted and a real run fits better."""
        inference, options, losses = self._solved(study), self.method.options, study.history.losses
        rows = self.checks(state, study)
        good = [row for row in rows if np.isfinite(losses[row])]
        findings, settings = self.describe(study, next(iter(good or rows), None))
        refuted = any(one.kind == "not_converged" for one in findings)
        findings += [one for one in inference.findings if not (refuted and one.kind == "converged")]
        best: int | Best | None = next(iter(good), None)
        if good:
            if self.method.estimate == "best" and "loss" not in options and not self.forward.random:
                best = _best_run(study, inference)
        elif np.isfinite(self.modelled).all():
            best = Best(study.problem.space.values(inference.estimate), study.problem.by_case(self.modelled))
        elif np.isfinite(losses).any():
            findings.append(finding("estimate_failed"))
        else:
            raise JaxcalError('The model fails at the estimate. Choose estimate="best", or narrow the priors.')
        if self.forward.errors is None:
            findings.append(finding("evaluations", count=inference.details["evaluations"]))
        shown = {name: one if isinstance(one, int | float | str) else repr(one) for name, one in options.items()}
        settings |= {"method": {"name": self.method.name, **shown}, **inference.details}
        converged = all(one.kind not in ("not_converged", "model_error") for one in findings)
        random = self.forward.random and inference.least_squares is None
        return Conclusion(converged, findings, best, self.posterior, inference.evidence, settings, random)

    def solve_on(self, forward: Forward, seed: int) -> Inference:
        """Run the method, and evaluate the model wherever the conclusion needs it."""
        self.forward = forward
        self.method = configured(self._chosen or ("bsl" if forward.random else "smc"), self._options, forward.in_python)
        if self._needs_noise and not forward.random:
            forward.problem.check_noise_can_be_learnt()
        with float64():
            inference = solve(self.method, forward, seed)
            self.modelled = forward.run(inference.estimate[None])[0]
            self.posterior = None if inference.draws is None else _posterior(forward, inference, seed)
            if inference.draws is not None and (size := float(effective_size(inference.weights))) < _FEW_DRAWS:
                inference.findings.insert(0, finding("not_converged", reason="particles", effective_draws=size))
        return inference

    def _solved(self, study: Context) -> Inference:
        _check_priors(study)
        self._inference = self._inference or self.solve(study)
        return self._inference


def _check_priors(study: Context) -> None:
    remedy = "Use the default method: give a simulator, and no method or emulator."
    study.problem.space.refuse("a chosen method", remedy, "integer", "choice", "joint", "constraints")


def _rows(study: Context, phase: str) -> list[int]:
    return [row for row, runs in enumerate(study.evaluations.members) if runs[0].job.phase == phase]


def _best_run(study: Context, inference: Inference) -> int:
    """The likeliest run if the method has a noise model, and otherwise that of least loss."""
    if (fit := inference.least_squares) is None:
        return int(np.argmin(study.history.losses))
    return int(np.argmax(fit.model.log_likelihood(study.history.residuals)))


def _posterior(forward: Forward, inference: Inference, seed: int) -> Posterior:
    problem, fit = forward.problem, inference.least_squares
    draws = drawn(inference, N_DRAWS, seed)
    residuals = problem.residual_map(forward.run(draws[:_N_BAND_DRAWS], jax.random.key(seed)))
    mean, variance = np.nanmean(residuals, axis=0), np.nanvar(residuals, axis=0)
    model: Any = fit and fit.model
    if forward.random and not fit:  # its scatter is in the runs, and is counted only there
        model = added_errors(problem, inference.noise_sds)
    errors = 0 * mean if forward.errors is None else np.mean(forward.residual_errors(draws[0]) ** 2, axis=0)
    sd = np.sqrt(errors + (0 if forward.random and fit else variance))
    sizes = [float(np.sqrt(errors[span].mean())) for span in problem.channel_spans]
    return Posterior(draws, model, problem.by_case(mean), problem.by_case(sd), sizes)
