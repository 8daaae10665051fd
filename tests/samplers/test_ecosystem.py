"""Pytrees of parameters, NumPyro models, BlackJAX kernels and derivatives, each against an independent answer."""

from dataclasses import dataclass

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.distributions.transforms import AffineTransform, ExpTransform
from scipy import special, stats

from jaxcal import JaxcalError, samplers
from tests.samplers.problems import assert_matches, linear, normal

KEY = jax.random.key(0)
COUNTS = np.array([7.0, 2.0, 1.0])


def columns(result, *names):
    draws = np.column_stack([np.reshape(result.draws[name], (len(result.weights), -1)) for name in names])
    return result._replace(draws=draws)


def test_a_dict_of_a_scalar_a_matrix_and_a_simplex_has_its_conjugate_posterior_and_evidence():
    def log_likelihood(p):
        return dist.Normal(p["mean"], 0.5).log_prob(1.0) - 3 * p["rates"].sum() + COUNTS @ jnp.log(p["shares"])

    prior = {"mean": dist.Normal(), "rates": dist.Exponential(jnp.ones((2, 2))), "shares": dist.Dirichlet(jnp.ones(3))}
    result = samplers.smc(KEY, log_likelihood, prior, n_chains=800)
    shares = stats.dirichlet(COUNTS + 1)
    mean, sd = np.r_[0.8, [0.25] * 4, shares.mean()], np.r_[0.2**0.5, [0.25] * 4, shares.var() ** 0.5]
    assert_matches(columns(result, *prior), mean, sd)
    exact = (
        stats.norm.logpdf(1, 0, 1.25**0.5) - 4 * np.log(4) + np.log(2 * special.factorial(COUNTS).prod() / 479001600)
    )
    assert result.log_evidence == pytest.approx(exact, abs=0.15)
    for summary in (samplers.weighted_mean, samplers.marginal_mode):
        point = summary(result.draws, result.weights)
        assert point["rates"].shape == (2, 2) and point["mean"] == pytest.approx(0.8, abs=0.15)


def stretched(low, width):
    return dist.TransformedDistribution(dist.Uniform(), AffineTransform(low, width))


MIRROR = AffineTransform(2.0, -1.0, domain=dist.constraints.positive)
# Priors whose support NumPyro misstates under jit, and their equals in SciPy.
MISSTATED = {
    "affine": (stretched(2.0, -1.5).expand([2]).to_event(1), stats.uniform(0.5, 1.5)),
    "exp": (dist.TransformedDistribution(dist.Uniform(), ExpTransform()), stats.loguniform(1, np.e)),
    "folded": (dist.FoldedDistribution(dist.Uniform(-2.0, 2.0)), stats.uniform(0, 2)),
    "mirrored": (dist.TransformedDistribution(dist.Exponential(), MIRROR), stats.weibull_max(1, 2)),
    "mixed": (
        dist.MixtureGeneral(dist.Categorical(jnp.ones(2) / 2), [stretched(0.0, 1.0), stretched(1.0, 1.0)]),
        stats.uniform(0, 2),
    ),
}


@pytest.mark.parametrize("move", ["random_walk", "mala"])
def test_smc_keeps_to_priors_that_are_made_of_others(move):
    def log_likelihood(p):
        return 2 * sum(map(jnp.sum, p.values()))

    result = samplers.smc(KEY, log_likelihood, {name: pair[0] for name, pair in MISSTATED.items()}, 400, move=move)
    evidence = 0
    for name, (prior, exact) in MISSTATED.items():
        ends = {"lb": exact.ppf(1e-12), "ub": exact.support()[1]}
        mass, first, second = (exact.expect(lambda x, k=k: x**k * np.exp(2 * x), **ends) for k in range(3))
        assert exact.support()[0] <= result.draws[name].min() and result.draws[name].max() <= ends["ub"] + 1e-6
        assert_matches(columns(result, name), first / mass, np.sqrt(second / mass - (first / mass) ** 2), 0.15)
        evidence += np.prod(prior.shape()) * np.log(mass)
    assert result.log_evidence == pytest.approx(evidence, abs=0.2)


def test_synthetic_likelihood_keeps_to_a_transformed_prior():
    result = samplers.bsl(KEY, lambda key, x: x + jax.random.normal(key), 3.0, stretched(2.0, -2.0), n_chains=200)
    exact = stats.truncnorm(-3, -1, 3)
    assert result.draws.max() <= 2
    assert_matches(result, exact.mean(), exact.std())


def simulate(key, p):
    return jnp.append(p["a"], p["b"]) + 0.5 * jax.random.normal(key, (2,))


@pytest.mark.parametrize(
    "sample",
    [
        lambda *problem: samplers.bsl(KEY, *problem, n_simulations=50, n_chains=400),
        lambda *problem: samplers.rejection_abc(KEY, *problem, 400_000, tolerance=0.15),
    ],
    ids=["bsl", "abc"],
)
def test_samplers_without_a_likelihood_take_a_dict(sample):
    result = sample(simulate, np.array([1.0, -0.5]), {"a": dist.Normal(), "b": dist.Normal(jnp.zeros(1))})
    assert (result.draws["a"].ndim, result.draws["b"].ndim) == (1, 2)
    assert_matches(columns(result, "a", "b"), [0.8, -0.4], 0.2**0.5)


def test_a_numpyro_model_with_a_dependent_support_matches_quadrature():
    y = np.array([0.9, 1.4, 1.1])

    def model(y):
        top = numpyro.sample("top", dist.Gamma(3.0, 2.0))
        level = numpyro.sample("level", dist.Uniform(0, top))
        numpyro.factor("penalty", -top / 2)
        with numpyro.plate("points", len(y)), numpyro.handlers.scale(scale=2.0):
            numpyro.sample("y", dist.Normal(level, 0.5), obs=y)

    result = samplers.smc(KEY, *samplers.from_numpyro(model, y), move="random_walk")
    top, level = np.meshgrid(np.arange(0.005, 10, 0.01), np.arange(0.0025, 3, 0.005))
    density = stats.gamma.pdf(top, 3, scale=0.5) * (level < top) / top * np.exp(-top / 2)
    density *= stats.norm.pdf(y, level[..., None], 0.5).prod(-1) ** 2
    points = np.c_[top.ravel(), level.ravel()]
    sd = np.sqrt(np.diag(np.cov(points.T, aweights=density.ravel())))
    assert_matches(columns(result, "top", "level"), np.average(points, 0, density.ravel()), sd)
    assert result.log_evidence == pytest.approx(np.log(density.sum() * 0.01 * 0.005), abs=0.1)


@pytest.mark.parametrize(
    ("site", "message"),
    [
        (lambda: numpyro.sample("k", dist.Poisson(2.0)), "'k' is discrete"),
        (lambda: numpyro.sample("x", dist.Normal().mask(False)), "scaled or masked"),
        (lambda: numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), ())), "proper prior"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "no latent site"),
        (lambda: (numpyro.sample("x", dist.Normal()), numpyro.plate("n", 10, subsample_size=2)), "subsample"),
    ],
)
def test_a_numpyro_model_that_smc_cannot_sample_is_refused(site, message):
    with pytest.raises(JaxcalError, match=message):
        samplers.from_numpyro(site)


@dataclass(frozen=True)
class Independent:
    """A move written from the documented protocol alone."""

    def first_sizes(self, p):
        return (1.0,)

    def build(self, key, stage, start):
        n, p = start.position.shape

        def excess(particles):
            return (
                particles.log_density(stage.temperature) + jnp.sum(stage.frame.whiten(particles.position) ** 2, 1) / 2
            )

        def step(state, log_sizes, index, key):
            draw, decide = jax.random.split(key)
            positions = stage.frame.mean + stage.frame.colour(jax.random.normal(draw, (n, p)))
            new, failed = stage.layout.map(
                stage.target.evaluate, jax.random.split(key, n), positions, state[0].position
            )
            accepted = jnp.log(jax.random.uniform(decide, (n,))) < excess(new) - excess(state[0])
            chains = jax.vmap(lambda take, a, b: jax.tree.map(lambda x, y: jnp.where(take, x, y), a, b))
            return (chains(accepted, new, state[0]),), log_sizes, samplers.StepInfo(accepted.mean(), n, failed.sum())

        return samplers.ChainKernel((start,), lambda key: key, step)


MOVES = {
    "nuts": samplers.BlackJAXMove(blackjax.nuts),
    "barker": samplers.BlackJAXMove(blackjax.barker, acceptance=0.5),
    "own": Independent(),
}


@pytest.mark.parametrize("name", MOVES)
def test_other_moves_find_the_conjugate_posterior_and_evidence(name):
    problem = linear()
    result = samplers.smc(KEY, problem.log_likelihood, normal(3), 400, 15, move=MOVES[name])
    assert_matches(result, problem.mean, problem.sd)
    assert result.log_evidence == pytest.approx(problem.log_evidence, abs=0.25)


def test_grad_through_a_sampler_says_why_not_and_what_to_do():
    def run(y):
        return samplers.rejection_abc(KEY, lambda key, x: x, y[None], dist.Normal(), 2000, quantile=0.1)

    with pytest.raises(JaxcalError, match="cannot pass through a sampler"):
        jax.grad(lambda y: run(y).tolerance)(1.0)
    assert jax.grad(lambda y: y * jax.lax.stop_gradient(run(y).weights.sum()))(1.0) == pytest.approx(1)


OPTIMISERS = {
    "hill_climb": lambda *problem: samplers.hill_climb(KEY, *problem),
    "powell": samplers.powell,
    "gradient_descent": lambda *problem: samplers.gradient_descent(KEY, *problem),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_the_derivative_of_a_bounded_minimum_over_a_dict_equals_that_of_least_squares(name):
    design = np.random.default_rng(0).normal(size=(8, 4))
    y = design @ [0.3, -0.2, 2.0, 0.5]

    def solve(y, cap, rows):
        def loss(p):
            return jnp.sum((jnp.asarray(design)[rows] @ jnp.hstack([p["free"], p["capped"], p["fixed"]]) - y) ** 2)

        lower, upper = {"free": [-5, -5], "capped": 0, "fixed": 0.5}, {"free": 5, "capped": cap, "fixed": 0.5}
        found = OPTIMISERS[name](loss, lower, upper)
        return found.position["free"], found.position["capped"], found.value

    free, capped, value = jax.jit(jax.jacrev(solve, (0, 1)))(y, 1.0, np.arange(8))
    inverse, rest = np.linalg.pinv(design[:, :2]), y - design[:, 2:] @ [1.0, 0.5]
    residual = rest - design[:, :2] @ inverse @ rest
    np.testing.assert_allclose(free[0], inverse, atol=1e-3)
    np.testing.assert_allclose(free[1], -inverse @ design[:, 2], atol=1e-3)
    np.testing.assert_allclose(np.append(*capped), np.eye(9)[8], atol=1e-3)
    np.testing.assert_allclose(np.append(*value), np.append(2 * residual, -2 * residual @ design[:, 2]), atol=0.02)


def test_a_loss_without_derivatives_is_minimised_and_its_grad_says_why_not():
    def least(centre):
        def loss(x):
            return jax.pure_callback(lambda gap: np.sum(gap**2), jnp.zeros(()), x - centre)

        return samplers.powell(loss, [0.0], [1.0]).position[0]

    assert jax.jit(least)(0.3) == pytest.approx(0.3, abs=1e-3)
    with pytest.raises(JaxcalError, match="second derivatives of the loss"):
        jax.grad(least)(0.3)


def test_bounds_with_other_names_are_refused():
    with pytest.raises(JaxcalError, match="same names and shapes"):
        samplers.powell(jnp.sum, {"a": 0.0}, {"b": 1.0})
