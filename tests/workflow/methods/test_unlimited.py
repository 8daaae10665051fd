"""Fits and posteriors without a budget, against closed forms and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import digamma, logsumexp, polygamma, softmax

import jaxcal
from jaxcal import Experiment, Parameter, Simulator
from jaxcal.problem import Problem
from jaxcal.strategies.curvature import hamiltonian
from jaxcal.workflow.methods.curvature.cheap import CheapSimulator, JaxSimulator
from tests.samplers.compiling import quick_compiling  # noqa: F401

TIME, CELLS = np.linspace(0, 1, 30), np.linspace(0, 1, 40)
NOISE = np.random.default_rng(0).standard_normal(30)
BLUR = np.exp(-(((TIME[:, None] - CELLS) / 0.2) ** 2))
BOUNDS, LOG = {"size": (1, 9), "rate": (0.2, 4)}, {"time": TIME, "y": 4 * np.exp(-2 * TIME) + 0.3 * NOISE}


def decay(p):
    return {"time": TIME, "y": p["size"] * jnp.exp(-p["rate"] * TIME)}


def blurred(p):
    return {"time": TIME, "y": BLUR @ p["k"] + p.get("level", 0) * TIME}


def calibrate(function, parameters, log, **options):
    simulator = function if isinstance(function, Simulator) else Simulator(function, jax=True)
    return jaxcal.calibrate(simulator, parameters, log, budget=None, progress=False, **options)


def assert_like(result, names, means, sds):
    assert result.converged
    np.testing.assert_allclose((result.draws[names].mean() - means) / sds, 0, atol=0.2)
    np.testing.assert_allclose(result.draws[names].std() / sds, 1, atol=0.15)


def linear_posterior(design, prior, y, sd):
    covariance = np.linalg.inv(design.T @ design / sd**2 + np.linalg.inv(prior))
    return covariance @ design.T @ y / sd**2, np.sqrt(np.diag(covariance))


@jax.custom_vjp
def reverse_only(x):
    return jnp.exp(x)


reverse_only.defvjp(lambda x: (jnp.exp(x), jnp.exp(x)), lambda y, pull: (y * pull,))


def forward_only(x):
    return jax.lax.while_loop(lambda pair: pair[0] < 1, lambda pair: (pair[0] + 1, jnp.exp(pair[1])), (0, x))[1]


@pytest.mark.parametrize("exp", [forward_only, reverse_only])
def test_derivatives_pass_through_the_logger_the_log_scale_and_the_experiments(exp):
    def simulate(p, conditions):
        time = jnp.linspace(-0.2, 1.2, 57)
        return {"time": time, "y": conditions["load"] * p["w"][0] * exp(-p["w"][1] * time), "top": p["w"].prod()}

    logs = [
        Experiment({"time": TIME, "y": np.exp(NOISE)}, {"load": 1.0}, shift=(-0.1, 0.1), noise="lognormal"),
        Experiment(LOG | {"top": 3.0}, {"load": 2.0}, gain={"y": (0.5, 2)}, noise=0.1),
    ]
    problem, x = Problem({"w": Parameter((0.5, 5), log=True, shape=2)}, logs), np.array([0.3, 0.6, 0.53, 0.4])
    model = JaxSimulator(problem, Simulator(simulate, jax=True), x)
    secants, model._tries_secants = CheapSimulator.slopes(model, x), False
    np.testing.assert_allclose(model.slopes(x), secants, atol=2e-3 * np.abs(secants).max())
    residuals, gradients = model.gradients(x[None], lambda residuals: residuals)
    assert model.has_gradients and gradients[0] == pytest.approx(secants @ residuals[0], rel=0.02)


@pytest.mark.parametrize(("highest", "is_compiled"), [(4, False), (4000, True)])
def test_reverse_mode_is_compiled_only_where_secants_are_too_coarse(highest, is_compiled):
    passes = []
    exp = jax.custom_vjp(lambda x: jnp.exp(x))
    exp.defvjp(lambda x: (jnp.exp(x), jnp.exp(x)), lambda y, pull: passes.append(1) or (y * pull,))
    simulator = Simulator(lambda p: {"time": TIME, "y": p["size"] * exp(-p["rate"] * TIME)}, jax=True)
    result = jaxcal.fit(simulator, BOUNDS | {"rate": (0.2, highest)}, LOG, budget=None, progress=False)
    exact = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), TIME, LOG["y"])[0]
    assert result.converged and list(result.best.values()) == pytest.approx(exact, rel=2e-3)
    assert bool(passes) == is_compiled


def test_a_secant_that_a_bound_cuts_short_is_checked_too():
    problem = Problem(BOUNDS | {"rate": (0.2, 4000)}, LOG)
    x = np.array([0.5, 1.8 / 3999.8])
    simulator = Simulator(lambda p: {"time": TIME, "y": p["size"] * reverse_only(-p["rate"] * TIME)}, jax=True)
    by_size, by_rate = JaxSimulator(problem, simulator, x).slopes(x)
    np.testing.assert_allclose(by_rate / by_size, -5 * TIME * 3999.8 / 8, rtol=1e-4)


def test_the_gradients_of_a_fine_field_are_trusted_in_spite_of_rounding():
    def simulate(p):
        exact = jnp.cumsum(p["k"])[9::10] / 300
        return {"time": TIME, "y": exact + jax.lax.stop_gradient(jnp.round(exact, 3) - exact)}

    problem, x = Problem({"k": Parameter((0, 1), shape=300)}, LOG), np.random.default_rng(0).uniform(0.2, 0.8, 300)
    model = JaxSimulator(problem, Simulator(simulate, jax=True), x)
    model.slopes(x)
    assert model.has_gradients


@pytest.mark.parametrize("is_useless", [False, True])
def test_a_fit_is_that_of_least_squares_whatever_the_gradients_are_worth(is_useless):
    def simulate(p):
        return decay(p | {"rate": 3 * jax.lax.stop_gradient(p["rate"]) - 2 * p["rate"]} if is_useless else p)

    exact = optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), TIME, LOG["y"])[0]
    result = jaxcal.fit(Simulator(simulate, jax=True), BOUNDS, LOG, budget=None, progress=False)
    assert result.converged and list(result.best.values()) == pytest.approx(exact, rel=2e-3)
    assert is_useless or result.n_runs == 11


def test_a_fit_ends_on_the_edge_of_a_constraint():
    def cost(rate):
        return np.sum((6 / rate * np.exp(-rate * TIME) - LOG["y"]) ** 2)

    options = {"budget": None, "constraints": ["size * rate < 6"], "progress": False}
    result = jaxcal.fit(Simulator(decay, jax=True), BOUNDS, LOG, **options)
    assert result.best["rate"] == pytest.approx(optimize.minimize_scalar(cost, bounds=(1, 3)).x, rel=0.01)


def test_an_integer_a_choice_and_a_constraint_give_the_posterior_and_evidence_of_quadrature():
    def simulate(p):
        return {"time": TIME, "y": decay(p)["y"] + {"dry": 0.0, "wet": 0.1}[p["floor"]]}

    parameters = BOUNDS | {"size": Parameter((1, 9), integer=True), "floor": Parameter(choices=["dry", "wet"])}
    result = calibrate(simulate, parameters, LOG, noise=1.0, constraints=["size * rate < 12"])
    grid = np.stack(np.meshgrid(np.arange(1, 10), np.linspace(0.2, 4, 800), [0, 0.1]), -1).reshape(-1, 3)
    size, rate, floor = (grid := grid[grid[:, 0] * grid[:, 1] < 12]).T[..., None]
    scores = stats.norm.logpdf(size * np.exp(-rate * TIME) + floor, LOG["y"]).sum(1)
    means = softmax(scores) @ grid
    assert_like(result, ["size", "rate"], means[:2], np.sqrt(softmax(scores) @ (grid - means) ** 2)[:2])
    assert result.probabilities["floor"]["wet"] == pytest.approx(10 * means[2], abs=0.05)
    assert result.log_evidence == pytest.approx(logsumexp(scores) - np.log(len(grid)), abs=0.15)


def test_two_narrow_modes_get_their_shares():
    log = {"time": TIME, "y": 4 * TIME + 0.01 * NOISE}
    result = calibrate(lambda p: {"time": TIME, "y": p["a"] ** 2 * TIME}, {"a": stats.norm(0.5, 2)}, log, noise=0.01)
    assert result.converged and (result.draws["a"] > 0).mean() == pytest.approx(1 / (1 + np.exp(-0.5)), abs=0.05)


@pytest.mark.parametrize("in_jax", [True, False])
def test_a_smooth_field_has_the_exact_posterior_with_or_without_gradients(in_jax):
    prior = np.exp(-np.abs(CELLS - CELLS[:, None]) / 0.3)
    y = BLUR @ np.sin(5 * CELLS) + 0.05 * NOISE
    parameters = {"k": stats.multivariate_normal(0 * CELLS, prior)}
    result = calibrate(Simulator(blurred, jax=in_jax), parameters, {"time": TIME, "y": y}, noise=0.05)
    assert_like(result, list(result.draws), *linear_posterior(BLUR, prior, y, 0.05))


def test_sums_of_exponentials_have_the_exact_curved_posterior_after_few_evaluations():
    """Given their sum, gamma variables have Dirichlet shares."""
    totals, time = np.array([7.0, 12.0, 20.0]), np.arange(3.0)
    parameters, log = {"k": Parameter(stats.loggamma(2), shape=(3, 6))}, {"time": time, "y": totals}
    result = calibrate(lambda p: {"time": time, "y": jnp.exp(p["k"]).sum(1)}, parameters, log, noise=0.05)
    means = np.repeat(np.log(totals), 6) + digamma(2) - digamma(12)
    assert_like(result, list(result.draws), means, np.sqrt(polygamma(1, 2) - polygamma(1, 12)))
    assert result.settings["evaluations"] < 50_000


def test_many_parameters_keep_both_signs_of_a_square_and_the_right_side_of_a_constraint():
    """Each parameter is seen once, so the posterior is normal but for two narrow modes and one half-normal."""
    time, parameters = np.arange(14.0), {"a": stats.norm(), "b": stats.norm(), "k": Parameter(stats.norm(), shape=12)}
    log = {"time": time, "y": 4.0 * (time == 0)}

    def simulate(p):
        return {"time": time, "y": jnp.r_[p["a"] ** 2, p["b"], p["k"]]}

    result = calibrate(simulate, parameters, log, noise=0.1, constraints=["b > 0"])
    sd = 101**-0.5
    means, sds = [0, stats.halfnorm.mean(0, sd), *[0] * 12], [2, stats.halfnorm.std(0, sd), *[sd] * 12]
    assert_like(result, list(result.draws), means, sds)
    assert result.settings["evaluations"] < 50_000


def test_a_field_with_more_cells_than_samples_lets_the_noise_be_learnt_and_takes_an_integer():
    y = BLUR @ np.random.default_rng(1).standard_normal(40) + 3 * TIME + 0.05 * NOISE
    parameters = {"k": Parameter(stats.norm(), shape=40), "level": Parameter((-30, 30), integer=True)}
    result = calibrate(blurred, parameters, {"time": TIME, "y": y})
    assert result.channels["noise_sd"].item() == pytest.approx(0.05 * NOISE.std(), rel=0.3)
    exact = linear_posterior(np.column_stack([BLUR, TIME]), np.diag([*np.ones(40), 1e4]), y, 0.045)
    assert_like(result, list(result.draws), *exact)
    assert "model_error" not in [one.kind for one in result.findings]


def test_noise_that_cannot_be_learnt_is_asked_for():
    with pytest.raises(jaxcal.JaxcalError, match="too few measured numbers"):
        calibrate(decay, BOUNDS, {"time": TIME[[0, 15]], "y": LOG["y"][[0, 15]]})


def test_chains_that_have_not_mixed_claim_nothing(monkeypatch):
    monkeypatch.setattr(hamiltonian, "_MOST_GRADIENTS", 0)
    circles = Simulator(lambda p: {"time": TIME[:7], "y": np.hypot(*p["k"])})
    log = {"time": TIME[:7], "y": 1 + 0.01 * NOISE[:7]}
    result = calibrate(circles, {"k": Parameter(stats.norm(), shape=(2, 7))}, log, noise=0.01)
    assert not result.converged and not any("determin" in one.kind for one in result.findings)


def test_a_budget_that_ends_too_soon_suggests_none():
    result = jaxcal.fit(Simulator(decay, jax=True), BOUNDS, LOG, budget=4, progress=False)
    assert any("budget=None" in sentence for sentence in result.verdict)
