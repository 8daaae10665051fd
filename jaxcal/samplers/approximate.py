"""Approximate Bayesian computation: keep the points whose simulations fall near the data."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array, Device
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError
from jaxcal.model.kde import fit_kde
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.tracing import as_pytree, is_traced
from jaxcal.samplers.checks import check_counts, check_fractions, without_gradient
from jaxcal.samplers.coordinates import Coordinates
from jaxcal.samplers.target import Layout, Particles, Priors, Target, layout, summarise
from jaxcal.samplers.weights import normalise, weighted_quantile


class Stop(IntEnum):
    """Why a sampler with a falling tolerance ended. Read a result's with ``Stop(int(result.reason))``."""

    RUNNING = 0
    TOLERANCE = 1  #: It reached the tolerance asked for.
    BUDGET = 2  #: Its simulations or rounds ran out.
    STALLED = 3  #: Nothing came any nearer.


class ABCResult(NamedTuple):
    """The last complete population."""

    draws: Any  #: In the form of the prior, with ``n`` rows.
    weights: Array  #: Shape ``(n,)``, summing to one. Zero for a draw beyond the tolerance.
    distances: Array  #: Shape ``(n,)``. Infinite for a failed simulation.
    tolerance: Array  #: The tolerance that this population meets.
    reason: Array  #: A :class:`Stop`.
    n_rounds: Array  #: The number of complete populations.
    n_simulations: Array  #: Calls of the simulator.
    n_failed: Array  #: Simulations whose distance was NaN.


def euclidean(simulated: Array, observed: Array) -> Array:
    """The default distance between summaries."""
    return jnp.linalg.norm((simulated - observed).ravel())


def rejection_abc(
    key: Array,
    simulate: Callable[[Array, Any], Array],
    observed: ArrayLike,
    prior: Priors,
    n_simulations: int = 100_000,
    *,
    tolerance: float | None = None,
    quantile: float = 0.01,
    distance: Callable[[Array, Array], Array] = euclidean,
    batch_size: int | None = None,
    devices: Sequence[Device] | None = None,
) -> ABCResult:
    r"""Draw from the prior, and give equal weight to the draws with :math:`d(S(\theta), y) \le h`.

    Args:
        key: Random key.
        simulate: Maps ``(key, point)`` to summaries.
        observed: The measured summaries, in the same shape.
        prior: A distribution, or a pytree of them.
        n_simulations: Prior draws, all of which are returned.
        tolerance: :math:`h`. If nothing meets it, ``quantile`` sets it instead, and the reason is ``Stop.BUDGET``.
        quantile: The share of successful simulations to keep when no tolerance is given.
        distance: Maps ``(simulated, observed)`` to a scalar.
        batch_size: The most simulations at once on a device. By default their memory decides.
        devices: The devices to shard the simulations over. All by default.

    References:
        Carlier (2024), Algorithms 1 and 5.
    """
    check_counts(n_simulations=n_simulations)
    check_fractions(quantile=quantile)
    closeness, sizes = _closeness_of(simulate, observed, distance), (n_simulations, layout(batch_size, devices))
    return run_abc(_reject, key, prior, closeness, (tolerance, quantile), sizes)


def abc_smc(
    key: Array,
    simulate: Callable[[Array, Any], Array],
    observed: ArrayLike,
    prior: Priors,
    n_particles: int = 1000,
    *,
    tolerance: float = 0.0,
    budget: int = 1_000_000,
    quantile: float = 0.5,
    distance: Callable[[Array, Array], Array] = euclidean,
    batch_size: int | None = None,
    devices: Sequence[Device] | None = None,
) -> ABCResult:
    r"""ABC with adaptive tolerances. Each round proposes from a KDE :math:`q` of the population before it, until
    ``n_particles`` meet the tolerance, and weights them by :math:`\pi_0 / q`.

    Args:
        key: Random key.
        simulate: Maps ``(key, point)`` to summaries, and is never called outside the prior's support.
        observed: The measured summaries, in the same shape.
        prior: A distribution, or a pytree of them.
        n_particles: The size of each population.
        tolerance: Stop once a population meets it.
        budget: The most simulations. If they run out, the last complete population comes back.
        quantile: Each tolerance is this quantile of the distances before it.
        distance: Maps ``(simulated, observed)`` to a scalar.
        batch_size: The most simulations at once on a device. By default their memory decides.
        devices: The devices to shard the simulations over. All by default.

    References:
        Beaumont, Cornuet, Marin and Robert (2009), Adaptive approximate Bayesian computation.
    """
    check_counts(2, n_particles=n_particles)
    check_fractions(quantile=quantile)
    if not is_traced(budget) and not n_particles <= budget < 2**31:
        raise JaxcalError(f"The budget must lie between n_particles ({n_particles}) and 2 billion, not {budget}.")
    closeness, sizes = _closeness_of(simulate, observed, distance), (n_particles, layout(batch_size, devices))
    return run_abc(_populations, key, prior, closeness, (tolerance, budget, quantile), sizes)


def run_abc(
    method: Callable, key: Array, prior: Priors, closeness: Callable, settings: tuple, sizes: tuple
) -> ABCResult:
    """Compile and call ``method(key, target, *settings, *sizes)``, which works on vectors. The sizes are static.

    A population with no weight is refused, unless a JAX transformation hides it.
    """
    result = _on_vectors(method, key, prior, closeness, settings, sizes)
    if not is_traced(result.weights) and not result.weights.any():
        raise JaxcalError(
            f"No prior draw came within the first tolerance ({int(result.n_failed)} of {int(result.n_simulations)} "
            "simulations gave NaN). Check the simulator at one point, raise the tolerance, or use more particles."
        )
    return without_gradient(result)


@partial(jax.jit, static_argnames=("method", "sizes"))
@full_precision()
def _on_vectors(
    method: Callable, key: Array, prior: Priors, closeness: Callable, settings: tuple, sizes: tuple
) -> ABCResult:
    space = Coordinates(prior)
    result = method(key, space.target(closeness), *settings, *sizes)
    return result._replace(draws=jax.vmap(space.parameters)(result.draws))


def _closeness_of(simulate: Callable, observed: ArrayLike, distance: Callable) -> Partial:
    """Minus the distance takes the likelihood's place, so failures and the support are handled as in SMC."""
    return Partial(_closeness, as_pytree(simulate), jnp.asarray(observed), as_pytree(distance))


def _closeness(simulate: Callable, observed: Array, distance: Callable, key: Array, position: ArrayTree) -> Array:
    return -distance(summarise(simulate, observed, key, position), observed)


def _reject(
    key: Array, target: Target, tolerance: Array | float | None, quantile: Array, n: int, spread: Layout
) -> ABCResult:
    first, second = jax.random.split(key)
    draws = target.prior.sample(first, (n,))
    particles, failed = spread.map(target.evaluate, jax.random.split(second, n), draws, draws)
    distances = -particles.log_likelihood
    finite = jnp.isfinite(distances)
    reached = weighted_quantile(distances, finite.astype(int), quantile)
    met = jnp.asarray(tolerance is None)
    if tolerance is not None:
        met = distances.min() <= tolerance
        reached = jnp.where(met, tolerance, reached)
    weights, _ = normalise(jnp.log((finite & (distances <= reached)).astype(draws.dtype)))
    reason = jnp.where(met, Stop.TOLERANCE.value, Stop.BUDGET.value)
    return ABCResult(draws, weights, distances, reached, reason, jnp.ones((), int), jnp.asarray(n), failed.sum())


class _Harvest(NamedTuple):
    particles: Particles
    n_kept: Array
    n_simulations: Array
    n_failed: Array


def _populations(
    key: Array, target: Target, goal: Array, budget: Array, quantile: Array, n: int, spread: Layout
) -> ABCResult:
    first, key = jax.random.split(key)

    def advance(last: ABCResult) -> ABCResult:
        nearer = jnp.max(jnp.where(last.distances < last.tolerance, last.distances, -jnp.inf))
        tolerance = jnp.maximum(jnp.minimum(weighted_quantile(last.distances, last.weights, quantile), nearer), goal)
        proposal = fit_kde(last.draws, last.weights)

        def gather(harvest: _Harvest) -> _Harvest:
            keys = jax.random.split(jax.random.fold_in(key, harvest.n_simulations), n + 1)
            batch, failed = spread.map(target.evaluate, keys[1:], proposal.sample(keys[0], (n,)), last.draws)
            near = -batch.log_likelihood <= tolerance
            slots = jnp.where(near, harvest.n_kept + jnp.cumsum(near) - 1, n)
            kept = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), harvest.particles, batch)
            return _Harvest(
                kept, harvest.n_kept + near.sum(), harvest.n_simulations + n, harvest.n_failed + failed.sum()
            )

        blank = Particles(last.draws, last.weights, last.distances)
        harvest = jax.lax.while_loop(
            lambda harvest: (harvest.n_kept < n) & (harvest.n_simulations <= budget - n) & (nearer > -jnp.inf),
            gather,
            _Harvest(blank, jnp.zeros((), int), last.n_simulations, last.n_failed),
        )
        found, complete = harvest.particles, harvest.n_kept >= n
        weights, _ = normalise(found.log_prior - proposal.log_prob(found.position))
        reason = jnp.where(tolerance <= goal, Stop.TOLERANCE.value, Stop.RUNNING.value)
        new = ABCResult(
            found.position, weights, -found.log_likelihood, tolerance, reason, last.n_rounds + 1, *last[-2:]
        )
        old = last._replace(reason=jnp.where(nearer > -jnp.inf, Stop.BUDGET.value, Stop.STALLED.value))
        chosen = jax.tree.map(partial(jnp.where, complete), new, old)
        return chosen._replace(n_simulations=harvest.n_simulations, n_failed=harvest.n_failed)

    start = _reject(first, target, jnp.inf, quantile, n, spread)
    start = start._replace(reason=jnp.where(start.weights.any(), Stop.RUNNING.value, Stop.STALLED.value))
    return jax.lax.while_loop(lambda result: result.reason == Stop.RUNNING.value, advance, start)
