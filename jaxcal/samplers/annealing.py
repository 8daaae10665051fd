"""Carlier's RD-SMC, as published and with the importance correction that makes it a sampler."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array, Device
from jax.tree_util import Partial

from jaxcal.model.kde import fit_kde
from jaxcal.numerics.tracing import as_pytree
from jaxcal.samplers.approximate import ABCResult, Stop, run_abc
from jaxcal.samplers.checks import check_counts, check_positive
from jaxcal.samplers.target import Layout, Priors, Target, layout
from jaxcal.samplers.weights import normalise


def rd_smc(
    key: Array,
    loss: Callable[[Any], Array],
    prior: Priors,
    n_particles: int = 500,
    *,
    tolerance: float | Array,
    corrected: bool = True,
    gamma: float = 6.0,
    max_rounds: int = 100,
    batch_size: int | None = None,
    devices: Sequence[Device] | None = None,
) -> ABCResult:
    r"""Concentrate particles where a deterministic loss :math:`d` is small.

    Round :math:`k` keeps the particles with :math:`d \le h_k = h_0 k^{-1/\gamma}`, weights them by
    :math:`\exp(-d / h_k)`, and draws the next round's from their KDE :math:`\pi_k`. When none is kept, the population
    before comes back with ``Stop.STALLED``.

    Args:
        key: Random key.
        loss: Maps one point to a non-negative scalar, and is never called outside the prior's support.
        prior: A distribution, or a pytree of them.
        n_particles: Proposals in each round.
        tolerance: :math:`h_0`. The source takes the loss at the nominal inputs.
        corrected: Multiply the weights by :math:`\pi_0 / \pi_k`, so that the draws follow
            :math:`\pi_0 \exp(-d / h) 1\{d \le h\}`. Without it, as published, the method is an optimiser whose
            spread says nothing.
        gamma: Larger makes the tolerance fall more slowly.
        max_rounds: A cap on the rounds.
        batch_size: The most points evaluated at once on a device. By default their memory decides.
        devices: The devices to shard the particles over. All by default.

    References:
        Carlier (2024), Algorithm 7.
    """
    check_counts(2, n_particles=n_particles)
    check_counts(max_rounds=max_rounds)
    check_positive(tolerance=tolerance, gamma=gamma)
    sizes = (corrected, n_particles, layout(batch_size, devices))
    return run_abc(_rounds, key, prior, Partial(_minus_loss, as_pytree(loss)), (tolerance, gamma, max_rounds), sizes)


def _minus_loss(loss: Callable[[Any], Array], key: Array, position: ArrayTree) -> Array:
    return -loss(position)


def _rounds(
    key: Array, target: Target, first: Array, gamma: Array, max_rounds: Array, corrected: bool, n: int, spread: Layout
) -> ABCResult:
    draws = target.prior.sample(jax.random.fold_in(key, 0), (n,))

    def advance(last: ABCResult) -> ABCResult:
        k = last.n_rounds + 1
        proposal = fit_kde(last.draws, last.weights)
        positions = jnp.where(k == 1, draws, proposal.sample(jax.random.fold_in(key, k), (n,)))
        particles, failed = spread.map(partial(target.evaluate, key), positions, last.draws)
        tolerance, distances = (first * k ** (-1 / gamma)).astype(draws.dtype), -particles.log_likelihood
        log_weights = -distances / tolerance
        if corrected:
            log_weights += jnp.where(k == 1, 0, particles.log_prior - proposal.log_prob(positions))
        weights, _ = normalise(jnp.where(distances <= tolerance, log_weights, -jnp.inf))
        positions = jnp.where(particles.log_prior[:, None] > -jnp.inf, positions, last.draws)
        reason = jnp.where(k >= max_rounds, Stop.BUDGET.value, Stop.RUNNING.value)
        new = ABCResult(positions, weights, distances, tolerance, reason, k, *last[-2:])
        chosen = jax.tree.map(
            partial(jnp.where, weights.any()), new, last._replace(reason=jnp.asarray(Stop.STALLED.value))
        )
        return chosen._replace(n_simulations=last.n_simulations + n, n_failed=last.n_failed + failed.sum())

    none, blank = jnp.zeros((), int), jnp.zeros(n, draws.dtype)
    start = ABCResult(draws, blank, blank + jnp.inf, jnp.asarray(first, draws.dtype), none, none, none, none)
    return jax.lax.while_loop(lambda result: result.reason == Stop.RUNNING.value, advance, start)
