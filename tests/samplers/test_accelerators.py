import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params
from numpyro.distributions import MultivariateNormal

from benchmarks.harness import ROOT
from jaxcal import aggregation, losses, samplers
from jaxcal.aggregation.accelerated import minimise
from jaxcal.aggregation.simplex import entropic_map, project, raise_to_floor
from jaxcal.numerics.chunks import map_chunks

OBSERVED, ONES = jnp.zeros(3), jnp.ones(3)
PRIOR = MultivariateNormal(OBSERVED, jnp.eye(3))  # it multiplies matrices too


def loss(theta):
    return jnp.sum(theta**2)


def simulate(key, theta):
    return theta + jax.random.normal(key, (3,))


def tempering(move):
    return lambda key: samplers.smc(key, lambda theta: -loss(theta), PRIOR, move=move, max_sweeps=2)


KERNELS = {
    "random walk": tempering("random_walk"),
    "ridge": tempering("ridge"),
    "hmc": tempering("hmc"),
    "bsl": lambda key: samplers.bsl(key, simulate, OBSERVED, PRIOR, sampler="mcmc", estimator="shrinkage"),
    "abc": lambda key: samplers.abc_smc(key, simulate, OBSERVED, PRIOR),
    "rd-smc": lambda key: samplers.marginal_mode(*samplers.rd_smc(key, loss, PRIOR, tolerance=1.0)[:2]),
    "hill climbing": lambda key: samplers.hill_climb(key, loss, -ONES, ONES),
    "powell": lambda key: samplers.powell(loss, -ONES, ONES, start=jax.random.uniform(key, (3,))),
    "gradient descent": lambda key: samplers.gradient_descent(key, loss, -ONES, ONES),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_lower_for_accelerators_without_callbacks_or_rough_products(name):
    traced = jax.jit(jax.vmap(KERNELS[name])).trace(jax.random.split(jax.random.key(0)))
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and "callback" not in text
        assert all("HIGHEST" in product for product in re.findall(r"stablehlo\.dot_general.*", text))


def steps_on_a_gpu(jaxpr):
    """The steps taken one after another, and how many loops have a length that is unknown in advance."""
    total = np.zeros(2, int)
    for equation in jaxpr.eqns:
        inner, name = [steps_on_a_gpu(one) for one in jaxprs_in_params(equation.params)], equation.primitive.name
        if platforms := equation.params.get("branches_platforms"):
            inner = [steps for steps, names in zip(inner, platforms, strict=True) if names is None or "cuda" in names]
        steps, unknown = np.max([[name in ("scan", "while"), 0], *inner], axis=0)
        total += steps * equation.params.get("length", 1), unknown + (name == "while")
    return total


KEY = jax.random.key(0)
SIZED = {
    "smc": (lambda n: samplers.smc(KEY, lambda x: -loss(x), PRIOR, n, move="random_walk"), 200, 20_000),
    "bsl": (lambda n: samplers.bsl(KEY, simulate, OBSERVED, PRIOR, 500, n_chains=n), 100, 2_000),
    "rejection": (lambda n: samplers.rejection_abc(KEY, simulate, OBSERVED, PRIOR, n), 10**4, 10**7),
    "soft-DTW": (lambda n: jax.vmap(jax.grad(losses.soft_dtw))(*jnp.ones((2, n, 200))), 32, 8_192),
    "weights": (lambda n: aggregation.solve(aggregation.error_moments(jnp.ones((40, n, 16)))), 100, 64_000),
}


@pytest.mark.parametrize(("run", "small", "large"), SIZED.values(), ids=SIZED)
def test_a_batch_that_fits_a_gpu_takes_no_more_steps_than_a_small_one(run, small, large):
    few, many = (steps_on_a_gpu(jax.make_jaxpr(run, static_argnums=0)(n).jaxpr) for n in (small, large))
    assert many[0] <= 1.5 * few[0] and many[1] == few[1]


def test_a_batch_too_large_for_a_gpu_is_cut_into_chunks():
    costly = jax.vmap(lambda x: jnp.tanh(x * jnp.ones(10**5)).sum())  # 400 GB for a million rows
    traced = jax.make_jaxpr(lambda rows: map_chunks(costly, rows))(jax.ShapeDtypeStruct((10**6,), "f4"))
    assert 50 < steps_on_a_gpu(traced.jaxpr)[0] < 500


def test_the_accelerators_projections_equal_optaxs_and_the_cpus(monkeypatch):
    points = jax.random.normal(KEY, (50, 7)).round(1)  # with ties
    on_cpu = raise_to_floor(jax.nn.softmax(3 * points), 0.05)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    np.testing.assert_allclose(project(points), jax.vmap(optax.projections.projection_simplex)(points), atol=1e-6)
    np.testing.assert_allclose(raise_to_floor(jax.nn.softmax(3 * points), 0.05), on_cpu, atol=1e-6)


def test_the_accelerators_entropic_step_is_a_softmax(monkeypatch):
    duals = (50 * jax.random.normal(KEY, (50, 7))).at[0, :2].set(-jnp.inf)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    weights, shifted = entropic_map(duals)
    np.testing.assert_allclose(weights, jax.nn.softmax(duals), atol=1e-6)
    np.testing.assert_allclose(shifted[1:], (duals - duals.max(1, keepdims=True))[1:], atol=1e-4)


@pytest.mark.parametrize("entropic", [False, True])
def test_the_accelerators_descents_reach_the_least_risk(monkeypatch, entropic):
    moments = aggregation.error_moments(1 + jax.random.normal(KEY, (40, 20, 6)))
    least = aggregation.solve(moments).weights
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda cpu, default: default())
    variances = jnp.diagonal(moments, axis1=1, axis2=2)[:, None]
    rows, _ = minimise(lambda rows: aggregation.exact_gradient(moments[:, None], rows), variances, entropic=entropic)
    found, best = (np.einsum("ti,tij,tj->t", weights, moments, weights) for weights in (rows[:, 0], least))
    np.testing.assert_allclose(found, best, rtol=1.1e-3)


SHARDED = """
import jax
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)
from jaxcal import samplers
from tests.samplers.problems import assert_matches, linear, normal

problem = linear()
run = jax.jit(lambda key: samplers.smc(key, problem.log_likelihood, normal(3), 202))
compiled = run.lower(jax.random.key(0)).compile()
result = compiled(jax.random.key(0))
assert_matches(result, problem.mean, problem.sd)
assert abs(result.log_evidence - problem.log_evidence) < 0.2
assert [shard.data.shape for shard in result.draws.addressable_shards] == [(2525, 3)] * 4
assert "f32[51,6]" in compiled.as_text()  # the likelihood's residuals, for a quarter of the chains
"""


def test_particles_shard_over_four_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARDED], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
