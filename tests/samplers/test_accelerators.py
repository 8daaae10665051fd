import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest
from numpyro.distributions import MultivariateNormal

from benchmarks.harness import ROOT
from jaxcal import samplers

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
