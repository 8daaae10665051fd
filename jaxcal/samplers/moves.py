"""Gradient-free moves that leave a tempered posterior invariant, and the interface of every move."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.mixture import fit_mixture
from jaxcal.samplers.straightening import Bend, fit_bend
from jaxcal.samplers.target import Layout, Particles, Target, select

_ACCEPTANCE = 0.28
_SIZE_JITTER = 0.5  # a cloud has thick and thin parts, and no one step size suits both
_N_LEVELS = 2**16
_NORMAL_QUANTILES = ndtri((np.arange(_N_LEVELS) + 0.5) / _N_LEVELS).astype(np.float32)


class Stage(NamedTuple):
    """What a move may tune itself from. Positions are vectors ``(p,)``, whatever the form of the parameters."""

    target: Target  #: Its ``evaluate(key, position, fallback)`` gives one point's particle, and whether it failed.
    temperature: Array  #: The power of the likelihood.
    particles: Particles  #: The whole cloud, before resampling.
    weights: Array  #: Of the cloud, summing to one.
    frame: Frame  #: The cloud's ``mean`` and the ``root`` of its covariance, with ``whiten`` and ``colour``.
    layout: Layout  #: Its ``map`` is a ``vmap`` that keeps to the batch size and the devices.


class StepInfo(NamedTuple):
    """One step of all chains."""

    acceptance: Array  #: The share of proposals that were accepted.
    n_evaluations: Array  #: Calls of the likelihood.
    n_failed: Array  #: Those that failed.


class ChainKernel(NamedTuple):
    """A batch of Markov chains. A state is a tuple that begins with the chains' ``Particles``.

    ``draw(key)`` makes one step's random numbers apart from ``step(state, log_sizes, index, numbers)``, so that those
    of many steps can be made at once. ``step`` returns the state, the tuned log step sizes and a ``StepInfo``.
    """

    state: tuple[Any, ...]
    draw: Callable[[Array], Any]
    step: Callable[[Any, Array, Array, Any], tuple[Any, Array, StepInfo]]


class Move(Protocol):
    """A hashable recipe for a kernel."""

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """The step sizes to start from, in units of the cloud's spread."""

    def build(self, key: Array, stage: Stage, start: Particles) -> ChainKernel:
        """Chains at ``start`` that leave the stage's posterior invariant."""


def tune(log_size: Array, acceptance: Array, wanted: float, n_chains: int) -> Array:
    """Nudge a step size. One chain moves it by at most 1%, so it hardly depends on that chain's own state."""
    return jnp.clip(log_size + min(1.0, n_chains / 100) * (acceptance - wanted), -12, 1)


@dataclass(frozen=True)
class RandomWalk:
    r"""Metropolis steps shaped by the particles' covariance, with sizes tuned as the chains run.

    In whitened coordinates, even steps propose :math:`z + s\xi`. Odd ones propose :math:`\sqrt{1-s^2}\,z + s\xi`
    (Cotter et al., 2013), which grows into an independent draw where the posterior is near Gaussian. So the cost of
    mixing need not rise with the dimension.

    Args:
        n_components: With more than one, each chain takes its shape from the nearby component of a Gaussian
            mixture fitted to the particles. That follows curved ridges and jumps between modes. At most
            ``n_chains / (3 p)`` are used.
        adapt: Tune the sizes. Turn it off for a noisy likelihood, which rejects steps of any size.
        straighten: Walk in coordinates where a cubic map has straightened the particles, for thin curved ridges.
    """

    n_components: int = 1
    adapt: bool = True
    straighten: bool = False

    def __post_init__(self) -> None:
        check_counts(n_components=self.n_components)

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """The classical random-walk size, and an independent draw."""
        return min(2.38 / p**0.5, 1.5), 1.5

    def build(self, key: Array, stage: Stage, start: Particles) -> ChainKernel:
        """See :class:`Move`."""
        n, p = start.position.shape
        dtype = start.position.dtype
        n_components = min(self.n_components, n // (3 * p))  # more would fit the chains' own scatter
        if self.straighten:
            bend = fit_bend(stage.particles.position, stage.weights)
            proposer = _local_proposer(key, stage, bend, max(n_components, 1))
        elif n_components > 1:
            proposer = _local_proposer(key, stage, stage.frame, n_components)
        else:
            proposer = _global_proposer(stage)

        def draw(key: Array) -> tuple[Array, ...]:
            levels = _levels(key, n * (p + 3))
            normal = jnp.asarray(_NORMAL_QUANTILES).at[levels[2 * n :]].get(mode="promise_in_bounds").astype(dtype)
            uniform = (levels[: 2 * n].astype(dtype) + 0.5) / _N_LEVELS
            keys = jax.random.split(jax.random.fold_in(key, 2**31), n)
            noise = proposer.prepare(stage.layout.shard(normal[n:].reshape(n, p)), uniform[n:, None])
            return keys, jnp.log(uniform[:n]), jnp.exp(_SIZE_JITTER * normal[:n, None]), noise

        def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, StepInfo]:
            (chains, known), (keys, threshold, jitter, noise) = state, numbers
            reverts = index % 2 == 0
            size = jitter * jnp.exp(jnp.where(reverts, log_sizes[1], log_sizes[0]))
            size = jnp.where(reverts, jnp.minimum(size, 1), size)
            pull = jnp.where(reverts, size**2 / (1 + jnp.sqrt(jnp.abs(1 - size**2))), 0)
            position, now_known, correction = proposer.propose(chains.position, known, noise, size, pull, reverts)
            proposal, failed = stage.layout.map(stage.target.evaluate, keys, position, chains.position)
            gain = stage.temperature * (proposal.log_likelihood - chains.log_likelihood)
            accepted = threshold < gain + proposal.log_prior - chains.log_prior + correction
            acceptance = accepted.mean(dtype=dtype)
            if self.adapt:
                tuned = tune(log_sizes, acceptance, _ACCEPTANCE, n)
                log_sizes = jnp.where(jnp.arange(2) == reverts, tuned, log_sizes)
            state = select(accepted, (proposal, now_known), state)
            return state, log_sizes, StepInfo(acceptance, jnp.asarray(n), failed.sum())

        return ChainKernel((start, proposer.describe(start.position)), draw, step)


def _levels(key: Array, n: int) -> Array:
    """Random 16-bit numbers. They are ample for a proposal, and drawing finer ones costs more than a small network."""
    words = jax.random.bits(key, (-(-n // 2),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint16).ravel()[:n].astype(jnp.int32)


class _Proposer(NamedTuple):
    describe: Callable[[Array], Any]  # what a chain remembers about its position
    prepare: Callable[[Array, Array], Any]  # work on the random numbers alone
    propose: Callable[..., tuple[Array, Any, Array]]  # position, description, log Hastings ratio


def _global_proposer(stage: Stage) -> _Proposer:
    frame = stage.frame

    def propose(position: Array, white: Array, noise: Any, size: Array, pull: Array, reverts: Array) -> Any:
        moved = white - pull * white + size * noise[0]
        correction = jnp.where(reverts, jnp.sum(moved**2 - white**2, 1) / 2, 0)
        return position + (size * noise[1] - pull * (position - frame.mean)), moved, correction

    return _Proposer(frame.whiten, lambda normal, _: (normal, frame.colour(normal)), propose)


def _local_proposer(key: Array, stage: Stage, chart: Frame | Bend, n_components: int) -> _Proposer:
    """Draw a component from its responsibility for the chain, then move the chain given that component."""
    mixture = fit_mixture(key, chart.whiten(stage.particles.position), stage.weights, n_components)

    def locate(white: Array) -> tuple[Array, Array, Array]:
        joint = mixture.log_joint(white)
        density = jax.nn.logsumexp(joint, 1)
        return white, joint - density[:, None], density

    def propose(position: Array, known: Any, noise: Any, size: Array, pull: Array, reverts: Array) -> Any:
        (white, log_shares, density), (normal, uniform) = known, noise
        # An independent draw forgets the chain, so it may come from any component.
        shares = jnp.exp(jnp.where(pull >= 1, mixture.log_weights, log_shares))
        component = jnp.sum(jnp.cumsum(shares, 1)[:, :-1] < uniform, 1)
        shaped = (mixture.roots[component] @ normal[:, :, None])[..., 0]
        offsets = size * shaped - pull * (white - mixture.means[component])
        _, new_shares, new_density = now_known = locate(white + offsets)
        share_ratio = jnp.take_along_axis(new_shares - log_shares, component[:, None], 1)[:, 0]
        return chart.move(position, white, offsets), now_known, jnp.where(reverts, density - new_density, share_ratio)

    return _Proposer(lambda position: locate(chart.whiten(position)), lambda *noise: noise, propose)
