"""Bayesian synthetic likelihood: a Gaussian fitted to simulated summaries stands in for the likelihood."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, Device
from jax.tree_util import Partial, register_static
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.tracing import as_pytree
from jaxcal.samplers.chains import run_chains
from jaxcal.samplers.checks import check_counts, check_fractions, without_gradient
from jaxcal.samplers.coordinates import Coordinates
from jaxcal.samplers.geometry import axis_frame, refit
from jaxcal.samplers.moves import RandomWalk, Stage
from jaxcal.samplers.target import Layout, Priors, layout, select, summarise
from jaxcal.samplers.tempered import SMCResult, smc
from jaxcal.samplers.weights import resample

_BLOCKS, _WARM_UP = 15, 30
_MOVE = RandomWalk(adapt=False)


class BSLResult(NamedTuple):
    """Weighted draws from the synthetic-likelihood posterior."""

    draws: Any  #: In the form of the prior, with ``n`` rows, chain by chain.
    weights: Array  #: Shape ``(n,)``, summing to one.
    acceptance: Array  #: Of the last moves, if any. Below about 0.1, the estimate is too noisy: simulate more.
    n_evaluations: Array  #: Likelihood estimates, each of ``n_simulations`` simulations.
    tempering: SMCResult  #: The SMC run, of one sweep a stage: the answer, or the start of the Markov chains.


@full_precision()
def synthetic_log_likelihood(
    simulated: Array, observed: Array, estimator: str = "standard", shrinkage: float | None = None
) -> Array:
    r"""Estimate :math:`\log N(s_\text{obs}; \mu, \Sigma)` from simulations at one point.

    Args:
        simulated: Summaries, shape ``(m, d)``. A NaN or a constant column gives NaN.
        observed: Shape ``(d,)``.
        estimator: ``"standard"`` plugs in the sample mean and covariance, and needs ``m > d``. ``"unbiased"`` is
            Ghurye and Olkin's estimate of the density, which may be zero, and needs ``m > d + 3``. ``"shrinkage"``
            pulls the sample correlations towards zero (Warton, 2008), and works for any ``m > 2``.
        shrinkage: The share of each correlation to remove. By default Schäfer and Strimmer's (2005) estimate.

    References:
        Price, Drovandi, Lee and Nott (2018), Bayesian synthetic likelihood.
    """
    chex.assert_shape(simulated, (None, *jnp.shape(observed)))
    m, d = simulated.shape
    least = {"standard": d + 1, "unbiased": d + 4, "shrinkage": 3}
    check_choice("estimator", estimator, least)
    if m < least[estimator]:
        raise JaxcalError(
            f"The {estimator} estimator needs at least {least[estimator]} simulations for {d} summaries, not {m}. "
            'Simulate more, use fewer summaries, or use estimator="shrinkage".'
        )
    if shrinkage is not None and estimator != "shrinkage":
        raise JaxcalError('A shrinkage is given, but the estimator does not use it. Add estimator="shrinkage".')
    mean = simulated.mean(0)
    centred = simulated - mean
    covariance = centred.T @ centred / (m - 1)
    sd = jnp.sqrt(jnp.diag(covariance))
    correlation = covariance / sd / sd[:, None]
    if estimator == "shrinkage":
        off = 1 - jnp.eye(d, dtype=sd.dtype)
        noise = jnp.sum(off * (1 - correlation**2) ** 2) / (m - 1)
        share = jnp.clip(noise / (jnp.sum(off * correlation**2) + 1e-30), 1 / m, 1) if shrinkage is None else shrinkage
        correlation *= 1 - share * off
    root = jnp.linalg.cholesky(correlation, symmetrize_input=False)
    squared = jnp.sum(jax.scipy.linalg.solve_triangular(root, (observed - mean) / sd, lower=True) ** 2)
    log_scale = jnp.log(jnp.diag(root) * sd).sum() + d * math.log(2 * math.pi) / 2
    if estimator != "unbiased":
        return -squared / 2 - log_scale
    constant = math.lgamma((m - 1) / 2) - math.lgamma((m - d - 1) / 2) + d / 2 * math.log(2 * m / (m - 1) ** 2)
    is_zero = (share := squared * m / (m - 1) ** 2) >= 1
    value = constant - log_scale + (m - d - 3) / 2 * jnp.log1p(-jnp.where(is_zero, 0, share))
    return jnp.where(is_zero, -jnp.inf, value)  # with a gradient of zero there, and not NaN


@register_static
class _Estimator(tuple):
    """The number of simulations and the estimator's name, which ``jit`` must not trace."""


def bsl(
    key: Array,
    simulate: Callable[[Array, Any], Array],
    observed: ArrayLike,
    prior: Priors,
    n_simulations: int = 100,
    *,
    estimator: str = "standard",
    shrinkage: float | None = None,
    sampler: str = "mcmc",
    n_chains: int = 100,
    chain_length: int = 50,
    devices: Sequence[Device] | None = None,
) -> BSLResult:
    """Sample the posterior of a random simulator whose summaries are roughly Gaussian.

    A particle keeps its likelihood estimate until it moves, so both samplers are pseudo-marginal.

    Args:
        key: Random key.
        simulate: Maps ``(key, point)`` to summaries. It is ``vmap``-ped, and never called outside the prior's support.
        observed: The measured summaries, in the same shape.
        prior: A distribution, or a pytree of them.
        n_simulations: The simulations behind each estimate. Ten per summary is a good start.
        estimator: See :func:`synthetic_log_likelihood`.
        shrinkage: See :func:`synthetic_log_likelihood`.
        sampler: ``"mcmc"`` runs Metropolis chains, which a short tempering run starts and tunes. Each step redraws
            only a block of the simulations' seeds (Tran et al., 2016). ``"smc"`` is waste-free tempering alone.
        n_chains: The number of chains, which with ``"smc"`` start afresh in each stage.
        chain_length: The number of draws from each chain.
        devices: The devices to shard the chains over. All by default.
    """
    check_counts(2, n_simulations=n_simulations, n_chains=n_chains, chain_length=chain_length)
    check_choice("sampler", sampler, ("smc", "mcmc"))
    if shrinkage is not None:
        check_fractions(shrinkage=shrinkage)
    choice = _Estimator((n_simulations, estimator))
    estimate = Partial(_estimate, as_pytree(simulate), jnp.asarray(observed), choice, shrinkage)
    first, second = jax.random.split(
        key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    )
    length = chain_length if sampler == "smc" else min(chain_length, 10)
    run = smc(first, estimate, prior, n_chains, length, move=_MOVE, max_sweeps=1, takes_key=True, devices=devices)
    if sampler == "smc":
        return BSLResult(run.draws, run.weights, run.stages.acceptance[run.n_stages - 2], run.n_evaluations, run)
    shape = (n_chains, chain_length)
    return without_gradient(_metropolis(second, prior, estimate, run, n_simulations, shape, layout(None, devices)))


def _estimate(
    simulate: Callable,
    observed: Array,
    choice: _Estimator,
    shrinkage: float | None,
    key: Array,
    position: chex.ArrayTree,
) -> Array:
    """``key`` is one key, or a key for each simulation."""
    n_simulations, estimator = choice
    keys = key if key.ndim else jax.random.split(key, n_simulations)
    simulated = jax.vmap(lambda key: summarise(simulate, observed, key, position))(keys)
    return synthetic_log_likelihood(simulated.reshape(n_simulations, -1), observed.ravel(), estimator, shrinkage)


@partial(jax.jit, static_argnums=(4, 5, 6))
@full_precision()
def _metropolis(
    key: Array, prior: Priors, estimate: Callable, run: SMCResult, m: int, shape: tuple[int, int], spread: Layout
) -> BSLResult:
    """Block pseudo-marginal chains: a step redraws only some of a chain's seeds, so the estimates' errors cancel."""
    space = Coordinates(prior)
    target, cloud = space.target(estimate), jax.vmap(space.position)(run.draws)
    (n, length), p = shape, cloud.shape[1]
    pick, first, build, walk = jax.random.split(key, 4)
    frame, folds = refit(axis_frame(cloud), cloud, run.weights, len(cloud))
    positions, seeds = cloud[resample(pick, run.weights, n)], jax.random.split(first, (n, m))
    start, _ = spread.map(target.evaluate, seeds, positions, positions)
    kernel = _MOVE.build(build, Stage(target, run.temperature, start, jnp.full(n, 1 / n), frame, folds, spread), start)
    size = -(-m // _BLOCKS)

    def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, None]:
        (chains, seeds, *rest), (keys, *others) = state, numbers
        fresh = jax.vmap(lambda key: jax.random.split(key, size))(keys)
        redrawn = seeds.at[:, (index * size + jnp.arange(size)) % m].set(fresh)
        (moved, *rest), log_sizes, _ = kernel.step((chains, *rest), log_sizes, index, (redrawn, *others))
        # Until a chain has a finite estimate, it has no seeds worth keeping.
        stayed = (moved.position == chains.position).all(1) & jnp.isfinite(chains.log_likelihood)
        return (moved, select(stayed, seeds, redrawn), *rest), log_sizes, None

    blocked = kernel._replace(state=(start, seeds, *kernel.state[1:]), step=step)
    log_sizes = jnp.log(jnp.array(_MOVE.first_sizes(p), positions.dtype))
    chains = run_chains(walk, blocked, log_sizes, frame, length=_WARM_UP + length, keep_all=True)
    draws = jax.vmap(space.parameters)(chains.kept.position.reshape(n, -1, p)[:, _WARM_UP:].reshape(-1, p))
    weights = jnp.full(n * length, run.weights.sum() / (n * length))
    return BSLResult(draws, weights, chains.acceptance, run.n_evaluations + n + chains.n_evaluations, run)
