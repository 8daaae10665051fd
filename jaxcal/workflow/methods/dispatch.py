"""Hand a model to the chosen kernel, in the form that the kernel takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal import samplers
from jaxcal.errors import JaxcalError
from jaxcal.model.prior import TabulatedPrior
from jaxcal.workflow.methods.catalogue import Method
from jaxcal.workflow.methods.evidence import evidence_fields
from jaxcal.workflow.methods.forward import Forward, Residuals, each
from jaxcal.workflow.methods.likelihood import LeastSquaresFit, fit_least_squares, starting_points
from jaxcal.workflow.methods.summaries import summariser
from jaxcal.workflow.problem.loss import SeriesLoss
from jaxcal.workflow.result.findings import Finding, finding

_N_STARTS = 4
_MIXED = 0.8


class Inference(NamedTuple):
    """What a method found, in coordinates. It has converged unless a finding says otherwise."""

    estimate: np.ndarray
    findings: list[Finding]
    details: dict[str, Any]  # for the result's settings
    draws: np.ndarray | None = None
    weights: Any = None
    least_squares: LeastSquaresFit | None = None
    evidence: Mapping[str, float] = {}  # fields of the result


class _BoundedPrior(TabulatedPrior):
    """With a support, the moves can keep clear of the bounds."""

    @property
    def support(self) -> Any:
        from numpyro.distributions import constraints

        return constraints.interval(self.quantiles[:, 0], self.quantiles[:, -1])


def solve(method: Method, forward: Forward, seed: int) -> Inference:
    """Run the method. Needs float64."""
    options = dict(method.options)
    if forward.in_python and method.kind != "minimise":
        options["devices"] = ()
    if "batch_size" in inspect.signature(method.kernel).parameters:
        options.setdefault("batch_size", forward.batch_size)
    if method.needs_gradients:
        _check_gradient(method, forward, seed)
    estimate = options.pop("estimate", "best" if method.kind == "likelihood" else "mean")
    inference = _KINDS[method.kind](method, forward, seed, options)
    if forward.random and method.kind != "summaries":
        inference.findings.append(finding("seed_held"))
    if inference.draws is None or estimate == "best":
        return inference
    summary = samplers.weighted_mean if estimate == "mean" else samplers.marginal_mode
    return inference._replace(estimate=np.asarray(summary(inference.draws, inference.weights)))


def _by_likelihood(method: Method, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    prior = _BoundedPrior(*forward.problem.space.tables)
    fit = fit_least_squares(forward, starting_points(forward, seed)[:_N_STARTS])
    for _ in range(2):  # the sampler may find a better optimum than the one at which the noise was estimated
        run = jax.device_get(method.kernel(jax.random.key(seed), fit.likelihood, prior, **options))
        nearby = fit_least_squares(forward, run.draws[np.argmax(run.log_likelihoods)][None].clip(*forward.box))
        if nearby.loss > 0.9 * fit.loss:
            break
        fit = nearby
    finished = run.temperature == options.get("max_temperature", 1.0)
    mixed = finished and not run.stages.correlation[run.n_stages - 2] > _MIXED
    findings = [] if mixed else [finding("not_converged", reason="mixing")]
    if run.temperature < 1:
        findings.append(finding("widened", reason="tempering", temperature=run.temperature))
    details = {"evaluations": int(run.n_evaluations), "stages": int(run.n_stages)}
    evidence = {}
    if forward.errors is None and not forward.random and run.temperature == 1:
        evidence = evidence_fields(forward.problem, fit.noises, run.log_evidence, run.log_evidence_error)
    return Inference(fit.point, findings, details, run.draws, run.weights, fit, evidence)


def _by_summaries(method: Method, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    fit = None if forward.random else fit_least_squares(forward, starting_points(forward, seed)[:_N_STARTS])
    simulate = summariser(forward, fit, options.pop("summary", None), seed)
    observed = np.zeros(simulate.coefficients.shape[1])
    if method.name == "bsl":
        options.setdefault("n_simulations", 20 + 5 * len(observed))
    prior = forward.problem.space.tables
    run = jax.device_get(method.kernel(jax.random.key(seed), simulate, observed, prior, **options))
    findings = [finding("widened", reason="summaries", count=len(observed))]
    if method.name != "bsl":
        return _within_tolerance(run, "tolerance" in options, findings)._replace(least_squares=fit)
    if run.acceptance < 0.05:
        findings.append(finding("not_converged", reason="noisy_likelihood"))
    likeliest = np.asarray(run.tempering.draws[np.argmax(run.tempering.log_likelihoods)])
    details = {"evaluations": int(run.n_evaluations) * options["n_simulations"]}
    return Inference(likeliest, findings, details, run.draws, run.weights, fit)


def _by_annealing(method: Method, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    loss, start = _loss(forward, options.pop("loss", None)), _start(forward, seed)
    if "tolerance" not in options:  # a nominal run that fits well would leave no prior draw within its loss
        points = np.vstack([start, starting_points(forward, seed)])
        values = np.asarray(each(loss, points))
        options["tolerance"] = float(max(values[0], np.nanquantile(values, 0.05)))
    run = jax.device_get(method.kernel(jax.random.key(seed), loss, forward.problem.space.tables, **options))
    return _within_tolerance(run, False, [finding("uncalibrated")])


def _by_minimising(method: Method, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    keys = () if method.name == "powell" else (jax.random.key(seed),)
    loss = _loss(forward, options.pop("loss", None))
    found = method.kernel(*keys, loss, *forward.box, start=_start(forward, seed), **options)
    position, value, count = jax.device_get(found)
    # It has converged if a search along the axes, from where it ended, gains next to nothing.
    polished = samplers.powell(loss, *forward.box, start=position, max_iterations=1)
    converged = bool(value - polished.value <= 1e-3 * abs(value) + 1e-6)
    ending = finding("converged" if converged else "not_converged", reason="optimiser")
    return Inference(position, [ending], {"evaluations": int(count), "objective": float(value)})


_KINDS = {"likelihood": _by_likelihood, "summaries": _by_summaries, "anneal": _by_annealing, "minimise": _by_minimising}


def _start(forward: Forward, seed: int) -> np.ndarray:
    start = forward.problem.space.start.clip(*forward.box)
    return start if np.isfinite(forward.run(start[None])).all() else starting_points(forward, seed)[0]


def _within_tolerance(run: Any, asked: bool, findings: list[Finding]) -> Inference:
    reason = samplers.Stop(int(run.reason))
    if asked and reason != samplers.Stop.TOLERANCE:
        cause = "simulations" if reason == samplers.Stop.BUDGET else "stalled"
        findings = [*findings, finding("not_converged", reason=cause, tolerance=run.tolerance)]
    details = {"evaluations": int(run.n_simulations), "tolerance": float(run.tolerance), "stop": reason.name.lower()}
    return Inference(run.draws[np.argmin(run.distances)], findings, details, run.draws, run.weights)


def _s_rmse(residuals: Residuals, x: Array) -> Array:
    return jnp.sqrt(jnp.sum(residuals(jax.random.key(0), x) ** 2) + 1e-300)


_gradient = jax.jit(jax.grad(_s_rmse, 1))


def _loss(forward: Forward, loss: str | Callable | None) -> Partial:
    """The s-RMSE, or another loss."""
    if loss is None:
        return Partial(_s_rmse, forward.residuals)
    series_loss = SeriesLoss(forward.problem, loss)

    def total(simulate: Callable[[Array, Array], Array], x: Array) -> Array:
        simulated = simulate(jax.random.key(0), x)
        return jnp.where(jnp.isfinite(simulated).all(), series_loss.of_simulated(simulated), jnp.nan)

    return Partial(total, forward.simulate)


def _check_gradient(method: Method, forward: Forward, seed: int) -> None:
    if forward.in_python:
        raise JaxcalError(
            f"{method.name!r} needs gradients. Declare a JAX simulator with jaxcal.Simulator(f, jax=True), give a "
            "budget so that an emulator is built, or choose another method."
        )
    if not np.any(_gradient(forward.residuals, starting_points(forward, seed)[-1] * 0.999 + 5e-4)):
        raise JaxcalError(f'{method.name!r} needs gradients, and this model is flat in steps. Use "gp", or "smc".')
