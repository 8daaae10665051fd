"""From what a method found to a result, with what real runs confirm of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.analysis import check_emulator
from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import float64
from jaxcal.samplers import effective_size, resample
from jaxcal.strategies.records import noise_at
from jaxcal.workflow.methods.catalogue import Method
from jaxcal.workflow.methods.dispatch import Found
from jaxcal.workflow.methods.forward import Forward
from jaxcal.workflow.methods.one_design import Emulation, held_out_outputs
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.result.build import N_DRAWS, Best, Conclusion, Posterior, build_result
from jaxcal.workflow.result.findings import Finding, finding
from jaxcal.workflow.study.design import design_points
from jaxcal.workflow.study.evaluations import Evaluations

_N_BAND_DRAWS = 100
_FEW_DRAWS = 30


class Outcome(NamedTuple):
    """All that needs the model, so that it can be closed."""

    method: Method
    forward: Forward
    found: Found
    modelled: np.ndarray  # the model's output at the estimate
    posterior: Posterior | None

    def adding(self, remarks: Sequence[Finding], **details: Any) -> "Outcome":
        found, details = self.found, self.found.details | details
        return self._replace(found=found._replace(findings=[*remarks, *found.findings], details=details))


def observe(method: Method, forward: Forward, found: Found, seed: int) -> Outcome:
    """Evaluate the model at the estimate and over the draws. Needs float64."""
    modelled = forward.run(found.estimate[None])[0]
    if found.draws is None:
        return Outcome(method, forward, found, modelled, None)
    rows = np.asarray(resample(jax.random.key(seed), found.weights, N_DRAWS))
    draws = np.random.default_rng(seed).permutation(found.draws[rows])
    residuals = forward.scaled(forward.run(draws[:_N_BAND_DRAWS], jax.random.key(seed)))
    mean, variance = np.nanmean(residuals, axis=0), np.nanvar(residuals, axis=0)
    # A random simulator's own scatter is what the data show around its mean, so it is counted once, as noise.
    noises = found.settled.noises if found.settled else noise_at(forward.problem.records, forward.by_case(mean))
    errors = 0 * mean if forward.errors is None else np.mean((forward.residual_errors(draws[0])) ** 2, axis=0)
    sd = np.sqrt(errors + (0 if forward.random else variance))
    sizes = [float(np.sqrt(errors[span].mean())) for span in forward.spans]
    posterior = Posterior(draws, noises, forward.by_case(mean), forward.by_case(sd), sizes)
    outcome = Outcome(method, forward, found, modelled, posterior)
    if (size := float(effective_size(found.weights))) < _FEW_DRAWS:
        outcome = outcome._replace(found=found._replace(converged=False))
        return outcome.adding([finding("not_converged", reason="particles", effective_draws=size)])
    return outcome


def emulator_remarks(
    outcome: Outcome, evaluations: Evaluations, emulations: Sequence[Emulation], n_left_out: int
) -> Outcome:
    """Say what the emulator was, and how it compares with the real run at the estimate if there is one."""
    forward, emulator, point = outcome.forward, emulations[0].emulator, _run_at_estimate(outcome, evaluations)
    remarks = [finding("one_emulator", name=emulator.name, n_runs=emulator.n_runs, n_failed=n_left_out)]
    prior = design_points(evaluations.problem.space, 1024, 0)
    if (covered := np.mean(np.all((prior >= forward.box[0]) & (prior <= forward.box[1]), axis=1))) < 0.7:
        remarks.append(finding("prior_cut", share=covered))
    details: dict[str, Any] = {"emulator": emulator.name, "confirmed": point is not None}
    if point is None:
        unconfirmed = finding("unconfirmed")
        return outcome.adding([unconfirmed, *remarks], **details)
    with float64():
        others, real = held_out_outputs(emulations, forward), np.concatenate(evaluations.simulated(point))
        vectors = map(forward.scaled, (real, outcome.modelled, others - forward.errors, others))
        check = jax.device_get(_check(np.zeros(len(real)), *vectors))
    figures = {name: float(getattr(check, name)) for name in check._fields[:4]}
    remarks.append(finding("emulator_check", loss=evaluations.losses[point], **figures))
    return outcome.adding(remarks, **details, **figures)


@jax.jit
def _check(*vectors: Any) -> Any:
    return check_emulator(lambda one, other: jax.numpy.linalg.norm(one - other), *vectors)


def conclude(outcome: Outcome, evaluations: Evaluations, settings: Mapping[str, Any], simulator: Any) -> FitResult:
    """The result. Its best point is the estimate, unless the least loss is wanted and a real run has less."""
    method, forward, found = outcome.method, outcome.forward, outcome.found
    point, remarks = _run_at_estimate(outcome, evaluations), list(found.findings)
    wants_least = method.options.get("estimate", "best") == "best" and "loss" not in method.options
    if point is not None:
        best = Best.of(evaluations, int(np.argmin(evaluations.losses)) if wants_least and not forward.random else point)
    elif np.isfinite(outcome.modelled).all():
        best = Best(evaluations.problem.space.values(found.estimate), forward.by_case(outcome.modelled))
    elif np.isfinite(evaluations.best_loss):
        best = Best.of(evaluations, int(np.argmin(evaluations.losses)))
        remarks.append(finding("estimate_failed"))
    else:
        raise JaxcalError('The model fails at the estimate. Choose estimate="best", or narrow the priors.')
    if forward.errors is None:
        remarks.append(finding("evaluations", count=found.details["evaluations"]))
    options = {
        name: value if isinstance(value, int | float | str) else repr(value) for name, value in method.options.items()
    }
    settings = {**settings, "method": {"name": method.name, **options}, **found.details}
    return build_result(evaluations, Conclusion(found.converged, remarks, best, outcome.posterior), settings, simulator)


def _run_at_estimate(outcome: Outcome, evaluations: Evaluations) -> int | None:
    wanted = evaluations.problem.space.values(outcome.found.estimate)
    good = (point for point in reversed(range(len(evaluations.losses))) if np.isfinite(evaluations.losses[point]))
    return next((point for point in good if evaluations.values(point) == wanted), None)
