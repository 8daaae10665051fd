"""Adaptive tempered sequential Monte Carlo, waste-free or standard, as one compiled loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, Device
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.tracing import as_pytree, is_traced
from jaxcal.samplers.chains import Sweeps, run_chains
from jaxcal.samplers.checks import check_counts, check_fractions, check_positive, without_gradient
from jaxcal.samplers.coordinates import Coordinates
from jaxcal.samplers.geometry import Frame, axis_frame, refit
from jaxcal.samplers.hamiltonian import BlackJAXMove, Hamiltonian
from jaxcal.samplers.lineage import Lineage
from jaxcal.samplers.moves import Move, RandomWalk, Stage
from jaxcal.samplers.target import Layout, Particles, Priors, Target, layout, without_key
from jaxcal.samplers.walls import Opening
from jaxcal.samplers.weights import effective_size, next_increment, normalise, resample

MOVES: dict[str, tuple[Move, ...]] = {
    "auto": (RandomWalk(), RandomWalk(n_components=8)),
    "random_walk": (RandomWalk(),),
    "mixture": (RandomWalk(n_components=8),),
    "ridge": (RandomWalk(n_components=4, straighten=True),),
    "mala": (Hamiltonian(max_steps=1),),
    "hmc": (Hamiltonian(),),
}
_STUCK = 0.6
_AUTO_SWEEPS = 20
_BIAS = 1 / 8  # measured on curved ridges and corners, where it errs on the large side


class Stages(NamedTuple):
    """One entry per stage, shape ``(max_stages,)``, and NaN after the last."""

    temperature: Array  #: Reached by the stage's reweighting.
    ess: Array  #: Effective sample size after it.
    log_evidence: Array  #: At that temperature.
    acceptance: Array  #: Of the moves that follow. The last stage makes none.
    step_size: Array  #: At the end of those moves, in units of the particles' spread.
    correlation: Array  #: Between the chains' starts and ends, in the slowest direction. Near 1, they hardly moved.


class SMCResult(NamedTuple):
    """Weighted draws from ``prior * likelihood ** temperature``."""

    draws: Any  #: In the form of the prior, with ``n`` rows.
    weights: Array  #: Shape ``(n,)``, summing to one.
    log_evidence: Array  #: Log of the normalising constant.
    log_evidence_error: Array  #: Its standard error, with an allowance for the bias of chains that mix poorly.
    log_likelihoods: Array  #: Of the draws, shape ``(n,)``.
    temperature: Array  #: Below ``max_temperature`` only if ``max_stages`` ran out or every likelihood failed.
    n_stages: Array  #: How many entries of ``stages`` are filled.
    n_evaluations: Array  #: Calls of the likelihood.
    n_failed: Array  #: NaN or plus-infinite likelihoods among the prior draws and gradient-free proposals.
    stages: Stages  #: Diagnostics.


class Plan(NamedTuple):
    """The sizes and choices that fix the compiled program."""

    n_chains: int
    chain_length: int
    moves: tuple[Move, ...]  # the last takes over once the first mixes poorly
    automatic: bool  # open the coordinates at walls, and sweep until the evidence is safe
    unbounded: bool
    waste_free: bool
    max_sweeps: int
    max_stages: int
    layout: Layout


class _State(NamedTuple):
    particles: Particles
    frame: Frame
    lineage: Lineage
    log_sizes: Array
    was_stuck: Array
    memory: Array  # summed over the stages
    n_evaluations: Array
    n_failed: Array


class _Progress(NamedTuple):
    n_stages: Array
    temperature: Array
    weights: Array
    log_evidence: Array
    table: Array


def smc(
    key: Array,
    log_likelihood: Callable[..., Array],
    prior: Priors,
    n_chains: int = 200,
    chain_length: int = 50,
    *,
    move: str | Move = "auto",
    unbounded: bool = False,
    waste_free: bool = True,
    max_sweeps: int | None = None,
    ess_fraction: float = 0.5,
    max_temperature: float = 1.0,
    max_stages: int = 1000,
    takes_key: bool = False,
    batch_size: int = 1024,
    devices: Sequence[Device] | None = None,
) -> SMCResult:
    r"""Sample a posterior, and estimate its evidence, through the targets :math:`\pi_0 \exp(\lambda\,l)`.

    Each stage raises :math:`\lambda` until the effective sample size falls to ``ess_fraction`` of the particles,
    resamples ``n_chains`` ancestors, and moves each one ``chain_length - 1`` times.

    Args:
        key: Random key.
        log_likelihood: Maps one point to a scalar, and is never called outside the prior's support. NaN has weight
            zero. ``jax.tree_util.Partial(function, data)`` compiles once for all data of one shape.
        prior: A distribution, or a pytree of them such as a dict. Points and draws have the same form.
        n_chains: Ancestors in each stage.
        chain_length: States in each chain, the ancestor included.
        move: ``"random_walk"``, ``"mixture"``, ``"ridge"``, ``"mala"``, ``"hmc"``, or a :class:`Move`. ``"auto"``
            is the first of those until a stage mixes poorly, and the second from then on. It also opens out any
            coordinate in which the particles are pressed against a bound.
        unbounded: Always move in coordinates without bounds, as gradient moves do. It needs a prior with a NumPyro
            ``support``.
        waste_free: Keep all ``n_chains * chain_length`` states. Otherwise keep each chain's last.
        max_sweeps: Run the chains on, up to this many times their length, while their ends are correlated with
            their starts. The last sweep is kept. By default it is 20 for ``"auto"``, and 1 for other moves.
        ess_fraction: Higher takes more and gentler stages.
        max_temperature: Stop early, at this power of the likelihood.
        max_stages: A cap on the stages.
        takes_key: The likelihood is an estimate, called as ``log_likelihood(key, point)``.
        batch_size: The most points evaluated at once on a device.
        devices: Those to shard the particles over. All by default.

    Raises:
        JaxcalError: No prior draw has a finite likelihood. Under ``jit`` the weights are zero instead, and the log
            evidence minus infinity.

    References:
        Dau and Chopin (2022), Waste-free sequential Monte Carlo. Carlier (2024), Algorithm 4.
    """
    check_counts(2, n_chains=n_chains, chain_length=chain_length)
    if max_sweeps is None:
        max_sweeps = _AUTO_SWEEPS if move == "auto" else 1
    check_counts(max_sweeps=max_sweeps, max_stages=max_stages)
    check_fractions(ess_fraction=ess_fraction)
    check_positive(max_temperature=max_temperature)
    if isinstance(move, str):
        check_choice("move", move, MOVES)
    elif not (hasattr(move, "first_sizes") and hasattr(move, "build")):
        raise JaxcalError(
            "The move must be a name or a Move. Wrap a BlackJAX kernel, as in BlackJAXMove(blackjax.nuts)."
        )
    moves = MOVES[move] if isinstance(move, str) else (move,)
    needs_gradients = isinstance(moves[0], Hamiltonian | BlackJAXMove)
    if takes_key and needs_gradients:
        raise JaxcalError('A random likelihood has no gradient to follow. Use move="random_walk" or "mixture".')
    function = as_pytree(log_likelihood)
    function = function if takes_key else Partial(without_key, function)
    spread, unbounded = layout(batch_size, devices), unbounded or needs_gradients
    plan = Plan(n_chains, chain_length, moves, move == "auto", unbounded, waste_free, max_sweeps, max_stages, spread)
    result = _temper(key, prior, function, ess_fraction, max_temperature, plan)
    if not is_traced(result.log_evidence) and float(result.log_evidence) == -float("inf"):
        raise JaxcalError(
            f"None of the {len(result.weights)} prior draws has a finite likelihood ({int(result.n_failed)} gave NaN). "
            "Check the likelihood at one point, narrow the prior, or use more particles."
        )
    return without_gradient(result)


@partial(jax.jit, static_argnames="plan")
@full_precision()
def _temper(key: Array, prior: Priors, function: Callable, ess_fraction: Array, limit: Array, plan: Plan) -> SMCResult:
    space = Coordinates(prior, plan.unbounded)
    target, bounds = space.target(function), space.bounds() if plan.automatic else None
    n = plan.n_chains * (plan.chain_length if plan.waste_free else 1)
    draw_key, run_key, key = jax.random.split(key, 3)
    positions = space.sample(draw_key, (n,))
    particles, failed = plan.layout.map(target.evaluate, jax.random.split(run_key, n), positions, positions)
    dtype = positions.dtype
    ess_fraction, limit = jnp.asarray(ess_fraction, dtype), jnp.asarray(limit, dtype)

    def is_unfinished(progress: _Progress) -> Array:
        return (
            (progress.temperature < limit) & (progress.n_stages < plan.max_stages) & (progress.log_evidence > -jnp.inf)
        )

    def advance(carry: tuple[_State, _Progress]) -> tuple[_State, _Progress]:
        state, before = carry
        remaining = limit - before.temperature
        increment = next_increment(state.particles.log_likelihood, remaining, ess_fraction)
        temperature = jnp.where(increment >= remaining, limit, before.temperature + increment)
        weights, gain = normalise(increment * state.particles.log_likelihood)
        state = state._replace(lineage=state.lineage.reweigh(weights))
        now = _Progress(before.n_stages + 1, temperature, weights, before.log_evidence + gain, before.table)
        state, tuning = jax.lax.cond(
            is_unfinished(now),
            lambda: _rejuvenate(jax.random.fold_in(key, now.n_stages), target, bounds, state, now, plan),
            lambda: (state, jnp.full(3, jnp.nan, dtype)),
        )
        row = jnp.append(jnp.stack([temperature, effective_size(weights), now.log_evidence]), tuning)
        return state, now._replace(table=now.table.at[before.n_stages].set(row))

    zero = jnp.zeros((), dtype)
    log_sizes = jnp.log(jnp.array(plan.moves[0].first_sizes(positions.shape[1]), dtype))
    lineage = Lineage.start(plan.n_chains, dtype)
    state = _State(
        particles, axis_frame(positions), lineage, log_sizes, jnp.asarray(False), zero, jnp.asarray(n), failed.sum()
    )
    table = jnp.full((plan.max_stages, len(Stages._fields)), jnp.nan, dtype)
    first = state, _Progress(jnp.zeros((), int), zero, jnp.zeros(n, dtype), zero, table)
    state, progress = jax.lax.while_loop(lambda carry: is_unfinished(carry[1]), advance, first)
    # Moves are tuned to the chains' own starts, each with a leverage of p / n_chains. That biases the evidence for as
    # long as the chains remember those starts, and all families alike, so their scatter cannot show it.
    bias = _BIAS * state.memory * positions.shape[1] / plan.n_chains
    return SMCResult(
        draws=jax.vmap(space.parameters)(state.particles.position),
        weights=progress.weights,
        log_evidence=progress.log_evidence,
        log_evidence_error=jnp.sqrt(state.lineage.variance + bias**2),
        log_likelihoods=state.particles.log_likelihood,
        temperature=progress.temperature,
        n_stages=progress.n_stages,
        n_evaluations=state.n_evaluations,
        n_failed=state.n_failed,
        stages=Stages(*progress.table.T),
    )


def _rejuvenate(
    key: Array, target: Target, bounds: tuple[Array, Array] | None, state: _State, progress: _Progress, plan: Plan
) -> tuple[_State, Array]:
    """Resample and move. Also returns the last three entries of ``Stages``."""
    pick, build, walk = jax.random.split(key, 3)
    frame = refit(state.frame, state.particles.position, progress.weights, plan.n_chains)
    stage = Stage(target, progress.temperature, state.particles, progress.weights, frame, plan.layout)
    if bounds is not None:
        opening = Opening.of(bounds, frame)
        opened = opening.open(state.particles)
        carried = opening.carry(state.frame, state.particles.position, opened.position, progress.weights)
        opened_frame = refit(carried, opened.position, progress.weights, plan.n_chains)
        stage = stage._replace(target=opening.target(target), particles=opened, frame=opened_frame)
    ancestors = resample(pick, progress.weights, plan.n_chains)
    start = jax.tree.map(lambda leaf: plan.layout.shard(leaf[ancestors]), stage.particles)
    sweep = partial(
        run_chains,
        length=plan.chain_length,
        keep_all=plan.waste_free,
        max_sweeps=plan.max_sweeps,
        thorough=plan.automatic,
    )

    def run(move: Move) -> Sweeps:
        return sweep(walk, move.build(build, stage, start), state.log_sizes, stage.frame)._replace(state=None)

    chains = jax.lax.switch(state.was_stuck.astype(int), [partial(run, move) for move in plan.moves])
    state = _State(
        particles=jax.tree.map(plan.layout.shard, chains.kept if bounds is None else opening.close(chains.kept)),
        frame=frame,
        lineage=state.lineage.descend(ancestors // (len(progress.weights) // plan.n_chains)),
        log_sizes=chains.log_sizes,
        was_stuck=state.was_stuck | (chains.correlation > _STUCK) | (chains.n_sweeps > 2),
        memory=state.memory + chains.memory,
        n_evaluations=state.n_evaluations + chains.n_evaluations,
        n_failed=state.n_failed + chains.n_failed,
    )
    return state, jnp.stack([chains.acceptance, jnp.exp(chains.log_sizes[0]), chains.correlation])
