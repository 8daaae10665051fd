"""Hand a model to a sampler or an optimiser, as the likelihood, the summaries or the loss that it takes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal import samplers
from jaxcal.errors import JaxcalError
from jaxcal.model.prior import TabulatedPrior
from jaxcal.numerics.precision import float64
from jaxcal.problem import Channel, Problem
from jaxcal.problem.loss import SeriesLoss
from jaxcal.strategies.stochastic.checks import discrepancies
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.methods.algorithms.forward import Forward, Residuals, each, prior_box
from jaxcal.workflow.methods.algorithms.likelihood import LeastSquaresFit, fit_least_squares, starting_points
from jaxcal.workflow.methods.algorithms.summaries import Summariser, summariser, users_summaries
from jaxcal.workflow.methods.catalogue import EXTRAS, Algorithm
from jaxcal.workflow.methods.evidence import evidence_fields
from jaxcal.workflow.methods.stochastic.simulated_logs import check_summary, noise_findings, simulated_logs, unlike_runs

_N_STARTS = 4
_N_CHECKS, _FEWEST_CHECKS = 200, 20  # runs at the draws, to compare with the log


class Inference(NamedTuple):
    """What an algorithm found, in coordinates. It has converged unless a finding says otherwise."""

    estimate: np.ndarray
    findings: list[Finding]
    details: dict[str, Any]  # for the result's settings
    draws: np.ndarray | None = None
    weights: Any = None
    least_squares: LeastSquaresFit | None = None
    evidence: Mapping[str, float] = {}  # fields of the result
    noise_sds: Mapping[Channel, float] = {}  # of the noise that a random simulator's runs got


class _BoundedPrior(TabulatedPrior):
    """A prior that states its support, so that a sampler's moves can keep within the bounds."""

    @property
    def support(self) -> Any:
        from numpyro.distributions import constraints

        return constraints.interval(self.quantiles[:, 0], self.quantiles[:, -1])


def check_functions(problem: Problem, options: Mapping[str, Any]) -> None:
    """Refuse a ``loss`` or a ``summary`` that an algorithm cannot use, before any run is spent on its model."""
    functions: dict[str, Callable[[Array], Array]] = {}
    if (loss := options.get("loss")) is not None:
        functions["loss"] = SeriesLoss(problem, loss).of_simulated
    if (summary := options.get("summary")) is not None:
        check_summary(summary)
        functions["summary"] = partial(users_summaries, problem, summary, problem.residual_map)
    for name, function in functions.items():
        try:
            with float64():
                jax.eval_shape(function, np.zeros(problem.size))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise JaxcalError(
                f"This method compiles the {name}, and JAX cannot trace yours ({type(error).__name__}). Write it with "
                "jax.numpy, with no branch on its values and no conversion to float or to NumPy."
            ) from error


def check_settings(problem: Problem, algorithm: Algorithm) -> None:
    """Trace the algorithm on a stand-in for the model, so that it refuses a bad setting before any run is spent."""
    settings = {name: value for name, value in algorithm.options.items() if name not in EXTRAS[algorithm.kind]}
    prior, key = _BoundedPrior(*problem.space.tables), jax.random.key(0)
    arguments = {
        "likelihood": (key, jnp.sum, prior),
        "anneal": (key, jnp.sum, prior),
        "summaries": (key, lambda key, x: x[:1], np.zeros(1), prior),
        "minimise": (*[key] * (algorithm.name != "powell"), jnp.sum, *prior_box(problem)),
    }
    settings.pop("distance", None)  # a function of the real summaries
    if algorithm.kind == "anneal":
        settings.setdefault("tolerance", 1.0)
    try:
        with float64():
            jax.eval_shape(lambda: algorithm.kernel(*arguments[algorithm.kind], **settings))
    except TypeError as error:
        raise JaxcalError(f"The method {algorithm.name!r} cannot take the options {settings}: {error}") from error


def infer(algorithm: Algorithm, forward: Forward, seed: int) -> Inference:
    """Run the algorithm. Needs float64."""
    options = {name: value for name, value in algorithm.options.items() if name != "estimate"}
    if forward.in_python and algorithm.kind != "minimise":
        options["devices"] = ()
    move = options.get("move")
    if algorithm.name == "gradient" or move in ("mala", "hmc") or isinstance(move, samplers.Hamiltonian):
        _check_gradient(algorithm, forward, seed)
    inference = _KINDS[algorithm.kind](algorithm, forward, seed, options)
    if forward.random and algorithm.kind != "summaries":
        inference.findings.append(finding("seed_held"))
    if algorithm.estimate == "best":
        return inference
    summary = samplers.weighted_mean if algorithm.estimate == "mean" else samplers.marginal_mode
    return inference._replace(estimate=np.asarray(summary(inference.draws, inference.weights)))


def equal_draws(inference: Inference, n: int, seed: int) -> np.ndarray:
    """``n`` equally weighted draws, in random order."""
    rows = np.asarray(samplers.resample(jax.random.key(seed), inference.weights, n))
    return np.random.default_rng(seed).permutation(np.asarray(inference.draws)[rows])


def _by_likelihood(algorithm: Algorithm, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    prior = _BoundedPrior(*forward.problem.space.tables)
    fit = fit_least_squares(forward, starting_points(forward, seed)[:_N_STARTS])
    for is_last in (False, True):  # the sampler may find a better optimum than the one where the noise was estimated
        run = jax.device_get(algorithm.kernel(jax.random.key(seed), fit.likelihood, prior, **options))
        nearby = fit_least_squares(forward, run.draws[np.argmax(run.log_likelihoods)][None].clip(*forward.box))
        before, after = (np.linalg.norm(fit.weigh(one.residual)) for one in (fit, nearby))
        if is_last or after >= 0.9 * before:
            break
        fit = nearby
    findings = [] if run.converged else [finding("not_converged", reason="mixing")]
    if run.temperature < 1:
        findings.append(finding("widened", reason="tempering", temperature=run.temperature))
    details = {"evaluations": int(run.n_evaluations), "stages": int(run.n_stages)}
    evidence = {}
    if forward.errors is None and not forward.random and run.temperature == 1:
        evidence = evidence_fields(forward.problem, run.log_evidence, run.log_evidence_error)
    return Inference(
        (nearby if after < before else fit).point, findings, details, run.draws, run.weights, fit, evidence
    )


def _by_summaries(algorithm: Algorithm, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    problem, summary, rng = forward.problem, options.pop("summary", None), np.random.default_rng(seed)
    if not forward.random:
        fit = fit_least_squares(forward, starting_points(forward, seed)[:_N_STARTS])
        inference = _sample_by_summaries(algorithm, summariser(forward, fit, summary, seed), problem, seed, options)
        return inference._replace(least_squares=fit)
    added, count = dict.fromkeys((c for c in problem.channels if not c.noise.has_size), 0.0), 0
    for _ in range(3):  # only runs near the posterior show how much noise the log has beyond their own scatter
        inference = _sample_by_summaries(algorithm, summariser(forward, added, summary, seed), problem, seed, options)
        inference.details["evaluations"] = count = count + inference.details["evaluations"]
        points = equal_draws(inference, _N_CHECKS, seed)
        residuals = problem.residual_map(forward.run(points, jax.random.key(seed)))
        if (good := np.isfinite(residuals).all(axis=1)).sum() < _FEWEST_CHECKS:
            return inference
        logs = simulated_logs(problem, problem.channels, points[good], problem.by_case(residuals[good]), rng)
        if all(logs.noise_sds[channel] <= 1.2 * sd for channel, sd in added.items()):
            break
        added = {channel: max(sd, logs.noise_sds[channel]) for channel, sd in added.items()}
    if odd := list(discrepancies(logs.traces)):
        inference.findings.insert(0, unlike_runs(odd))
    inference.findings.extend(noise_findings(problem, added))
    return inference._replace(noise_sds=logs.noise_sds | added)


def _sample_by_summaries(
    algorithm: Algorithm, simulate: Summariser, problem: Problem, seed: int, options: dict[str, Any]
) -> Inference:
    observed = np.zeros(simulate.coefficients.shape[1])
    if algorithm.name == "bsl":
        options = {"n_simulations": 20 + 5 * len(observed), **options}
    run = jax.device_get(algorithm.kernel(jax.random.key(seed), simulate, observed, problem.space.tables, **options))
    findings = [finding("widened", reason="summaries", count=len(observed))]
    if algorithm.name != "bsl":
        return _within_tolerance(run, "tolerance" in options, findings)
    if run.acceptance < 0.05:
        findings.append(finding("not_converged", reason="noisy_likelihood"))
    likeliest = np.asarray(run.tempering.draws[np.argmax(run.tempering.log_likelihoods)])
    details = {"evaluations": int(run.n_evaluations) * options["n_simulations"]}
    return Inference(likeliest, findings, details, run.draws, run.weights)


def _by_annealing(algorithm: Algorithm, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    loss = _loss(forward, options.pop("loss", None))
    if "tolerance" not in options:  # a nominal run that fits well would leave no prior draw within its loss
        values = _losses_across_priors(loss, forward, seed)
        options["tolerance"] = float(max(values[0], np.nanquantile(values, 0.05)))
    run = jax.device_get(algorithm.kernel(jax.random.key(seed), loss, forward.problem.space.tables, **options))
    return _within_tolerance(run, False, [finding("uncalibrated")])


def _by_minimising(algorithm: Algorithm, forward: Forward, seed: int, options: dict[str, Any]) -> Inference:
    keys = () if algorithm.name == "powell" else (jax.random.key(seed),)
    loss = _loss(forward, options.pop("loss", None))
    found = algorithm.kernel(*keys, loss, *forward.box, start=starting_points(forward, seed)[0], **options)
    position, value, count = jax.device_get(found)
    # It has converged if a search along the axes, from where it ended, gains next to nothing.
    gain = value - samplers.powell(loss, *forward.box, start=position, max_iterations=1).value
    if not (converged := gain <= 1e-3 * abs(value)):  # a perfect fit has no loss to compare the gain with
        converged = gain <= 1e-5 * np.nanquantile(abs(_losses_across_priors(loss, forward, seed)), 0.05)
    ending = finding("converged" if converged else "not_converged", reason="optimiser")
    return Inference(position, [ending], {"evaluations": int(count), "objective": float(value)})


_KINDS = {"likelihood": _by_likelihood, "summaries": _by_summaries, "anneal": _by_annealing, "minimise": _by_minimising}


def _losses_across_priors(loss: Partial, forward: Forward, seed: int) -> np.ndarray:
    """The loss at the nominal point, or at the best of a design if it fails there, and then over that design."""
    nominal, design = forward.problem.space.start.clip(*forward.box), starting_points(forward, seed)
    first = nominal if np.isfinite(forward.run(nominal[None])).all() else design[0]
    return np.asarray(each(loss, np.vstack([first, design])))


def _within_tolerance(run: Any, asked: bool, findings: list[Finding]) -> Inference:
    """Read the result of a sampler with a falling tolerance. One that the user ``asked`` for must be reached."""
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


def _check_gradient(algorithm: Algorithm, forward: Forward, seed: int) -> None:
    if forward.in_python:
        raise JaxcalError(
            f"{algorithm.name!r} needs gradients. Declare a JAX simulator with jaxcal.Simulator(f, jax=True), give a "
            "budget so that an emulator is built, or choose another method."
        )
    if not np.any(_gradient(forward.residuals, starting_points(forward, seed)[-1] * 0.999 + 5e-4)):
        raise JaxcalError(
            f"{algorithm.name!r} needs gradients, but this model's are zero, as a forest's are. "
            'Use emulator="gp", or method="smc".'
        )
