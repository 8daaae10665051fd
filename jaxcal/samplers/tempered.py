"""Adaptive tempered sequential Monte Carlo, waste-free or standard, as one compiled loop."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, Device
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.numerics.compiling import quick_jit
from jaxcal.numerics.keys import share_of
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.tracing import as_pytree, is_traced
from jaxcal.samplers.chains import Sweeps, run_chains
from jaxcal.samplers.checks import check_counts, check_fractions, check_positive, without_gradient
from jaxcal.samplers.coordinates import Coordinates
from jaxcal.samplers.geometry import N_FOLDS, Frame, axis_frame, refit
from jaxcal.samplers.hamiltonian import BlackJAXMove, Hamiltonian
from jaxcal.samplers.lineage import Lineage
from jaxcal.samplers.mixing import FORGOTTEN, Mixing, harmless_memory, has_settled, is_slow
from jaxcal.samplers.moves import CHAINS_PER_COMPONENT, Move, RandomWalk, Stage
from jaxcal.samplers.target import Layout, Particles, Priors, Target, layout, without_key
from jaxcal.samplers.walls import Opening
from jaxcal.samplers.weights import effective_size, next_increment, normalise, systematic

MOVES: dict[str, tuple[Move, ...]] = {
    "auto": (RandomWalk(), RandomWalk(n_components=8)),
    "random_walk": (RandomWalk(),),
    "mixture": (RandomWalk(n_components=8),),
    "ridge": (RandomWalk(n_components=4, straighten=True),),
    "mala": (Hamiltonian(max_steps=1),),
    "hmc": (Hamiltonian(),),
}
_STUCK, _FROZEN = 0.6, 0.95  # correlations; what frozen chains have lost, later stages do not bring back
_AUTO_SWEEPS = 20
_NARROWING = 0.025  # memory per chain and stage, beyond which some sds of a Gaussian are over a fifth too small
_CROSS_FITTED = 1 / 8  # the weight of a cross-fitted move's memory, which reaches its fit only by earlier frames
_BIAS = 1 / 8  # of the log evidence, per unit of memory and leverage; generous on curved ridges and corners


class Stages(NamedTuple):
    """One entry per stage, shape ``(max_stages,)``, and NaN after the last."""

    temperature: Array  #: Reached by the stage's reweighting.
    ess: Array  #: Effective sample size after it.
    log_evidence: Array  #: At that temperature.
    acceptance: Array  #: Of the moves that follow. The last stage makes none.
    step_size: Array  #: At the end of those moves, in units of the particles' spread.
    correlation: Array  #: Between the chains' starts and ends, in the slowest direction. Near 1, they hardly moved.
    between_chains: Array  #: The largest variance of the chains' means, over the cloud's. Near 0, all roamed widely.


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
    converged: Array  #: False if the run ended early or its chains mixed poorly. The draws may then be too narrow.


class Plan(NamedTuple):
    """The sizes and choices that fix the compiled program."""

    n_chains: int
    chain_length: int
    move: Move
    hands_over: bool  # to the next move, once a stage has mixed poorly
    automatic: bool  # open the coordinates at walls, and sweep until the evidence is safe
    unbounded: bool
    waste_free: bool
    max_sweeps: int
    settles: bool  # give slow chains a further stage at the final temperature
    max_stages: int
    layout: Layout


class _State(NamedTuple):
    particles: Particles
    frame: Frame
    lineage: Lineage
    log_sizes: Array
    was_stuck: Array  # some stage mixed poorly
    memory: Array  # summed over the stages
    mixing: Mixing  # of the latest moves
    n_evaluations: Array
    n_failed: Array


class _Progress(NamedTuple):
    n_stages: Array
    temperature: Array
    weights: Array
    log_evidence: Array
    table: Array
    goes_on: Array  # the stage has moved its particles, so another follows


_Carry = tuple[_State, _Progress]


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
    batch_size: int | None = None,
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
            their starts. By default it is 20 for ``"auto"``, and 1 for other moves. Slow chains then get a further
            stage at the final temperature, of up to 20 sweeps or as many as all the others could have had. An explicit
            1 forbids that too.
        ess_fraction: Higher takes more and gentler stages.
        max_temperature: Stop early, at this power of the likelihood.
        max_stages: A cap on the stages.
        takes_key: The likelihood is an estimate, called as ``log_likelihood(key, point)``.
        batch_size: The most points evaluated at once on a device. By default their memory decides.
        devices: Those to shard the particles over. All by default.

    Raises:
        JaxcalError: No prior draw has a finite likelihood. Under ``jit`` the weights are zero instead, and the log
            evidence minus infinity.

    References:
        Dau and Chopin (2022), Waste-free sequential Monte Carlo. Carlier (2024), Algorithm 4.
    """
    check_counts(2, n_chains=n_chains, chain_length=chain_length)
    settles = max_sweeps != 1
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
    temper, carry = _temper_random if takes_key else _temper_exact, None
    for index, one in enumerate(moves):  # a later move is compiled only if it is needed
        choices = index < len(moves) - 1, move == "auto", unbounded, waste_free
        plan = Plan(n_chains, chain_length, one, *choices, max_sweeps, settles, max_stages, spread)
        result, carry = temper(key, prior, function, ess_fraction, max_temperature, carry, plan)
        if carry is None or not (is_traced(carry[0].was_stuck) or carry[0].was_stuck):
            break
    if not is_traced(result.log_evidence) and float(result.log_evidence) == -float("inf"):
        raise JaxcalError(
            f"None of the {len(result.weights)} prior draws has a finite likelihood ({int(result.n_failed)} gave NaN). "
            "Check the likelihood at one point, narrow the prior, or use more particles."
        )
    return without_gradient(result)


@full_precision()
def _temper(
    key: Array, prior: Priors, function: Callable, ess_fraction: Any, limit: Any, carry: _Carry | None, plan: Plan
) -> tuple[SMCResult, _Carry | None]:
    """Start, or go on from ``carry``. Also returns where it stopped, if another move may take over."""
    space = Coordinates(prior, plan.unbounded)
    target, bounds = space.target(function), space.bounds() if plan.automatic else None
    keys = jax.random.split(key, (plan.max_stages + 1, 3))  # at once, since every split is compiled anew
    first = carry or _start(keys[0], target, plan)
    dtype, p = first[1].weights.dtype, len(first[0].frame.mean)
    ess_fraction, limit = jnp.asarray(ess_fraction, dtype), jnp.asarray(limit, dtype)
    hands_over = plan.hands_over and plan.n_chains >= 2 * CHAINS_PER_COMPONENT * p

    def advance(carry: _Carry) -> _Carry:
        state, before = carry
        remaining = limit - before.temperature
        increment = jnp.where(remaining > 0, next_increment(state.particles.log_likelihood, remaining, ess_fraction), 0)
        temperature = jnp.where(increment >= remaining, limit, before.temperature + increment)
        weights, gain = normalise(increment * state.particles.log_likelihood)
        n_stages, log_evidence = before.n_stages + 1, before.log_evidence + gain
        # Slow chains get one more stage of each move, at the final temperature, in which to fill the tails.
        is_due = (remaining > 0) | (before.n_stages == first[1].n_stages)
        settles = plan.settles & is_due & is_slow(state.mixing, plan.n_chains)
        goes_on = ((temperature < limit) | settles) & (n_stages < plan.max_stages) & (log_evidence > -jnp.inf)
        now = _Progress(n_stages, temperature, weights, log_evidence, before.table, goes_on)
        state = state._replace(lineage=state.lineage.reweigh(weights))
        state, tuning = jax.lax.cond(
            goes_on,
            lambda: _rejuvenate(keys[n_stages], target, bounds, state, now, temperature >= limit, plan),
            lambda: (state, jnp.full(4, jnp.nan, dtype)),
        )
        row = jnp.append(jnp.stack([temperature, effective_size(weights), log_evidence]), tuning)
        return state, now._replace(table=now.table.at[before.n_stages].set(row))

    last = jax.lax.while_loop(lambda now: now[1].goes_on & ~(hands_over & now[0].was_stuck), advance, first)
    state, progress = last
    # A move that is fitted to the chains' own starts gives each a leverage of p / n_chains. While the chains remember
    # those starts, that narrows the cloud and biases the evidence, for all families alike, so no scatter can show it.
    bias = _BIAS * state.memory * p / plan.n_chains
    narrowed = state.memory > _NARROWING * plan.n_chains * progress.n_stages
    stages = Stages(*progress.table.T)
    stuck = (stages.correlation[progress.n_stages - 2] > _STUCK) | (stages.correlation > _FROZEN).any()
    stuck |= is_slow(state.mixing, plan.n_chains)
    result = SMCResult(
        draws=jax.vmap(space.parameters)(state.particles.position),
        weights=progress.weights,
        log_evidence=progress.log_evidence,
        log_evidence_error=jnp.sqrt(state.lineage.variance + bias**2),
        log_likelihoods=state.particles.log_likelihood,
        temperature=progress.temperature,
        n_stages=progress.n_stages,
        n_evaluations=state.n_evaluations,
        n_failed=state.n_failed,
        stages=stages,
        converged=(progress.temperature >= limit) & (progress.log_evidence > -jnp.inf) & ~narrowed & ~stuck,
    )
    return result, last if hands_over else None


_temper_exact = quick_jit(_temper, static_argnames="plan")
_temper_random = jax.jit(_temper, static_argnames="plan")


def _start(keys: Array, target: Target, plan: Plan) -> _Carry:
    n = plan.n_chains * (plan.chain_length if plan.waste_free else 1)
    positions = target.prior.sample(keys[0], (n,))
    particles, failed = plan.layout.map(target.evaluate, jax.random.split(keys[1], n), positions, positions)
    zero = jnp.zeros((), dtype := positions.dtype)
    log_sizes = jnp.log(jnp.array(plan.move.first_sizes(positions.shape[1]), dtype))
    lineage = Lineage.start(plan.n_chains, dtype)
    counts, unmoved = (jnp.asarray(n), failed.sum()), Mixing(zero, zero, zero)
    state = _State(particles, axis_frame(positions), lineage, log_sizes, jnp.asarray(False), zero, unmoved, *counts)
    table = jnp.full((plan.max_stages, len(Stages._fields)), jnp.nan, dtype)
    return state, _Progress(jnp.zeros((), int), zero, jnp.zeros(n, dtype), zero, table, jnp.asarray(True))


def _rejuvenate(
    keys: Array,
    target: Target,
    bounds: tuple[Array, Array] | None,
    state: _State,
    progress: _Progress,
    is_final: Array,
    plan: Plan,
) -> tuple[_State, Array]:
    """Resample and move. Also returns the last four entries of ``Stages``."""
    pick, build, walk = keys
    n_folds = N_FOLDS if bounds is None else 0
    frame, folds = refit(state.frame, state.particles.position, progress.weights, plan.n_chains, n_folds)
    stage = Stage(target, progress.temperature, state.particles, progress.weights, frame, folds, plan.layout)
    if bounds is not None:
        opening = Opening.of(bounds, frame)
        opened = opening.open(state.particles)
        carried = opening.carry(state.frame, state.particles.position, opened.position, progress.weights)
        opened_frame, folds = refit(carried, opened.position, progress.weights, plan.n_chains)
        stage = stage._replace(target=opening.target(target), particles=opened, frame=opened_frame, folds=folds)
    ancestors = systematic(share_of(pick), progress.weights, plan.n_chains)
    start = jax.tree.map(lambda leaf: plan.layout.shard(leaf[ancestors]), stage.particles)
    kernel = plan.move.build(build, stage, start)
    harmless = harmless_memory(plan.n_chains, len(frame.mean), kernel.cross_fitted) if plan.automatic else jnp.inf
    most_sweeps = jnp.where(is_final, jnp.maximum(plan.max_sweeps * progress.n_stages, _AUTO_SWEEPS), plan.max_sweeps)

    def goes_on(now: Sweeps) -> Array:
        remembers = (now.mixing.correlation > FORGOTTEN) | (now.mixing.memory > harmless)
        return (now.n_sweeps < most_sweeps) & (remembers | (is_final & ~has_settled(now.mixing, plan.n_chains)))

    sweeps = plan.chain_length, plan.waste_free, goes_on if plan.settles else None
    chains = run_chains(walk, kernel, state.log_sizes, stage.frame, *sweeps)
    correlation, memory, between = chains.mixing
    is_guarded = kernel.cross_fitted & (correlation <= FORGOTTEN)  # no fit helps chains that hardly move
    is_stuck = jnp.where(
        is_final, is_slow(chains.mixing, plan.n_chains), (correlation > _STUCK) | (chains.n_sweeps > 2)
    )
    state = _State(
        particles=jax.tree.map(plan.layout.shard, chains.kept if bounds is None else opening.close(chains.kept)),
        frame=frame,
        lineage=state.lineage.descend(ancestors // (len(progress.weights) // plan.n_chains)),
        log_sizes=chains.log_sizes,
        was_stuck=state.was_stuck | is_stuck,
        memory=state.memory + memory * jnp.where(is_guarded, _CROSS_FITTED, 1),
        mixing=chains.mixing,
        n_evaluations=state.n_evaluations + chains.n_evaluations,
        n_failed=state.n_failed + chains.n_failed,
    )
    return state, jnp.stack([chains.acceptance, jnp.exp(chains.log_sizes[0]), correlation, between])
