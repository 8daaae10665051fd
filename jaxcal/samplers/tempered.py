"""Adaptive tempered sequential Monte Carlo, waste-free or standard, as one compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxcal.samplers.geometry import axis_frame, refit
from jaxcal.samplers.target import Prior, Target, as_pytree, draw_prior, layout, select
from jaxcal.samplers.weights import next_increment, normalise, resample


class SMCResult(NamedTuple):
    draws: Array
    weights: Array
    log_evidence: Array
    log_likelihoods: Array
    temperature: Array
    n_stages: Array


def _ignore_key(function: Callable[[Array], Array], key: Array, position: Array) -> Array:
    return function(position)


def smc(
    key: Array,
    log_likelihood: Callable[[Array], Array],
    prior: Prior,
    n_chains: int = 200,
    chain_length: int = 50,
    *,
    max_temperature: float = 1.0,
) -> SMCResult:
    """Waste-free tempered SMC."""
    target = Target(prior, Partial(_ignore_key, as_pytree(log_likelihood)))
    return _run(key, target, max_temperature, n_chains, chain_length, layout(1024, None))


@partial(jax.jit, static_argnums=(3, 4, 5))
def _run(key, target, limit, n_chains, chain_length, spread):
    key, first = jax.random.split(key)
    x = draw_prior(first, target.prior, n_chains * chain_length)
    p, dtype = x.shape[1], x.dtype
    particles, _ = spread.map(partial(target.evaluate, first), x, x)
    half = jnp.asarray(0.5, dtype)

    def stage(state):
        key, particles, temperature, log_evidence, frame, scales, count, _ = state
        key, pick, walk = jax.random.split(key, 3)
        increment = next_increment(particles.log_likelihood, limit - temperature, half)
        weights, gain = normalise(increment * particles.log_likelihood)
        done = (increment >= limit - temperature) | (count >= 999)
        temperature = jnp.where(increment >= limit - temperature, limit, temperature + increment)

        def move():
            new = refit(frame, particles.position, weights)
            rows = resample(pick, weights, n_chains)
            start = jax.tree.map(lambda leaf: leaf[rows], particles)

            def step(carry, inputs):
                chains, white, scales = carry
                key, kind = inputs
                noise = jax.random.normal(key, (n_chains, p + 2), dtype)
                size = jnp.exp(scales[kind] + 0.5 * noise[:, -1:])
                size = jnp.where(kind, jnp.minimum(size, 1), size)
                moved = jnp.where(kind, jnp.sqrt(jnp.abs(1 - size**2)), 1) * white + size * noise[:, :p]
                proposal, _ = spread.map(
                    partial(target.evaluate, key), chains.position + new.colour(moved - white), chains.position
                )
                ratio = (
                    proposal.log_prior
                    - chains.log_prior
                    + temperature * (proposal.log_likelihood - chains.log_likelihood)
                )
                ratio += kind * jnp.sum(moved**2 - white**2, 1) / 2
                accept = jnp.log(jax.scipy.special.erfc(noise[:, -2] / 2**0.5) / 2) < ratio
                scales = jnp.minimum(scales.at[kind].add(accept.mean(dtype=dtype) - 0.28), 1.0)
                chains, white = select(accept, (proposal, moved), (chains, white))
                return (chains, white, scales), chains

            steps = (jax.random.split(walk, chain_length), jnp.arange(chain_length) % 2)
            (_, _, tuned), path = jax.lax.scan(step, (start, new.whiten(start.position), scales), steps)
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), path), new, tuned

        particles, frame, scales = jax.lax.cond(done, lambda: (particles, frame, scales), move)
        return key, particles, temperature, log_evidence + gain, frame, scales, count + 1, weights

    zero = jnp.zeros((), dtype)
    limit = jnp.asarray(limit, dtype)
    state = (key, particles, zero, zero, axis_frame(x), jnp.full(2, jnp.log(2 / p**0.5), dtype), 0, x[:, 0])
    _, particles, temperature, log_evidence, _, _, count, weights = jax.lax.while_loop(
        lambda s: (s[2] < limit) & (s[6] < 1000), stage, state
    )
    return SMCResult(particles.position, weights, log_evidence, particles.log_likelihood, temperature, count)
