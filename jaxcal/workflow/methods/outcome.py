"""From what a method found to a result, with what real runs confirm of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from jaxcal.workflow.result.build import N_DRAWS, Best, Posterior, calibration_result, fit_result
from jaxcal.workflow.result.findings import fit_progress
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

    def adding(self, remarks: Sequence[str], **details: Any) -> "Outcome":
        found = self.found
        return self._replace(found=found._replace(remarks=[*remarks, *found.remarks], details=found.details | details))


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
        return outcome.adding([f"The draws count as only {size:.0f} independent ones. Give the method more particles."])
    return outcome


def emulator_remarks(
    outcome: Outcome, evaluations: Evaluations, emulations: Sequence[Emulation], n_left_out: int
) -> Outcome:
    """Say what the emulator was, and how it compares with the real run at the estimate if there is one."""
    forward, emulator, point = outcome.forward, emulations[0].emulator, _run_at_estimate(outcome, evaluations)
    remarks = [f"The method worked on one emulator ({emulator.name}) of {emulator.n_runs} runs."]
    if n_left_out:
        remarks.append(f"{n_left_out} of the given runs had failed, and were left out.")
    prior = design_points(evaluations.problem.space, 1024, 0)
    if (covered := np.mean(np.all((prior >= forward.box[0]) & (prior <= forward.box[1]), axis=1))) < 0.7:
        remarks.append(f"The runs cover only {covered:.0%} of the prior, which was cut to their range.")
    details: dict[str, Any] = {"emulator": emulator.name, "confirmed": point is not None}
    if point is None:
        unconfirmed = "The best point is unconfirmed: its loss and series are the emulator's. Run the simulator there."
        return outcome.adding([unconfirmed, *remarks], **details)
    with float64():
        others, real = held_out_outputs(emulations, forward), np.concatenate(evaluations.simulated(point))
        vectors = map(forward.scaled, (real, outcome.modelled, others - forward.errors, others))
        check = jax.device_get(_check(np.zeros(len(real)), *vectors))
    remarks.append(
        f"A real run at the estimate has an s-RMSE of {evaluations.losses[point]:.3g}, a gap of {check.gap:.2g} "
        f"from the emulator's. The two series differ by {check.model_error:.2g} (the model error), which is more "
        f"than at "
        f"{check.model_error_rank:.0%} of the held-out runs."
    )
    return outcome.adding(remarks, **details, **{name: float(getattr(check, name)) for name in check._fields[:4]})


@jax.jit
def _check(*vectors: Any) -> Any:
    return check_emulator(lambda one, other: jax.numpy.linalg.norm(one - other), *vectors)


def conclude(outcome: Outcome, evaluations: Evaluations, settings: Mapping[str, Any], simulator: Any) -> FitResult:
    """The result. Its best point is the estimate, unless the least loss is wanted and a real run has less."""
    method, forward, found = outcome.method, outcome.forward, outcome.found
    point, remarks = _run_at_estimate(outcome, evaluations), list(found.remarks)
    wants_least = method.options.get("estimate", "best") == "best" and "loss" not in method.options
    if point is not None:
        best = Best.of(evaluations, int(np.argmin(evaluations.losses)) if wants_least and not forward.random else point)
    elif np.isfinite(outcome.modelled).all():
        best = Best(evaluations.problem.space.values(found.estimate), forward.by_case(outcome.modelled))
    elif np.isfinite(evaluations.best_loss):
        best = Best.of(evaluations, int(np.argmin(evaluations.losses)))
        remarks.append("The model fails at the method's estimate, so the best point is that of the best other run.")
    else:
        raise JaxcalError('The model fails at the estimate. Choose estimate="best", or narrow the priors.')
    if forward.errors is None:
        remarks.append(
            f"The method made about {found.details['evaluations']:,} evaluations, which are not among the runs."
        )
    options = {
        name: value if isinstance(value, int | float | str) else repr(value) for name, value in method.options.items()
    }
    settings = {**settings, "method": {"name": method.name, **options}, **found.details}
    common: dict[str, Any] = {"converged": found.converged, "settings": settings, "remarks": remarks}
    if outcome.posterior is None:
        fit = fit_result(evaluations, best, **common)
        ours = "The optimiser has converged." if found.converged else "The optimiser stopped short. Give it more steps."
        return replace(fit, verdict=[ours if line == fit_progress(found.converged) else line for line in fit.verdict])
    return calibration_result(evaluations, best, outcome.posterior, **common, simulator=simulator)


def _run_at_estimate(outcome: Outcome, evaluations: Evaluations) -> int | None:
    wanted = evaluations.problem.space.values(outcome.found.estimate)
    good = (point for point in reversed(range(len(evaluations.losses))) if np.isfinite(evaluations.losses[point]))
    return next((point for point in good if evaluations.values(point) == wanted), None)
