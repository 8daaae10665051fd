"""Gradient-free moves that leave a tempered posterior invariant, and the interface of every move."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.geometry import Frame, by_fold, fit_each, fold_weights
from jaxcal.samplers.mixture import Mixture, fit_mixture
from jaxcal.samplers.straightening import Bend, fit_bend
from jaxcal.samplers.target import Layout, Particles, Target, select
from jaxcal.samplers.weights import resample

CHAINS_PER_COMPONENT = 3  # and parameter; with fewer, a mixture would fit the chains' own scatter
_ACCEPTANCE = 0.28
_SIZE_JITTER = 0.5  # a cloud has thick and thin parts, and no one step size suits both
_FITTED_POINTS = 2000
_N_LEVELS = 2**16
_NORMAL_QUANTILES = ndtri((np.arange(_N_LEVELS) + 0.5) / _N_LEVELS).astype(np.float32)


class Stage(NamedTuple):
    """What a move may tune itself from. Positions are vectors ``(p,)``, whatever the form of the parameters."""

    target: Target  #: Its ``evaluate(key, position, fallback)`` gives one point's particle, and whether it failed.
    temperature: Array  #: The power of the likelihood.
    particles: Particles  #: The whole cloud, before resampling.
    weights: Array  #: Of the cloud, summing to one.
    frame: Frame  #: The cloud's ``mean`` and the ``root`` of its covariance, with ``whiten`` and ``colour``.
    folds: Frame  #: Stacked frames for runs of consecutive chains, each fitted without the starts of its own.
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

    Two optional functions take more work out of the loop, for sizes that are tuned only between sweeps.
    ``prepare(numbers, log_sizes, index)`` does to the numbers all that needs no state. ``settle(state, log_sizes)``
    returns after a sweep what ``step`` would, for all its steps together. ``step`` then gives None for its info.
    ``cross_fitted`` says that no chain's proposal was fitted to its own start.
    """

    state: tuple[Any, ...]
    draw: Callable[[Array], Any]
    step: Callable[[Any, Array, Array, Any], tuple[Any, Array, StepInfo | None]]
    prepare: Callable[[Any, Array, Array], Any] = lambda numbers, log_sizes, index: numbers
    settle: Callable[[Any, Array], tuple[Any, Array, StepInfo]] | None = None
    cross_fitted: bool = False


class Move(Protocol):
    """A hashable recipe for a kernel."""

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """The step sizes to start from, in units of the cloud's spread."""

    def build(self, key: Array, stage: Stage, start: Particles) -> ChainKernel:
        """Chains at ``start`` that leave the stage's posterior invariant."""


@dataclass(frozen=True)
class RandomWalk:
    r"""Metropolis steps shaped by the particles' covariance, with sizes tuned after each sweep.

    In whitened coordinates, even steps propose :math:`z + s\xi`. Odd ones propose :math:`\sqrt{1-s^2}\,z + s\xi`
    (Cotter et al., 2013), which grows into an independent draw where the posterior is near Gaussian. So the cost of
    mixing need not rise with the dimension. Each chain's proposal is fitted to particles from which it does not
    descend, since one that was fitted to its own start would draw the chain in from the tails.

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
        n_components = min(self.n_components, n // (CHAINS_PER_COMPONENT * p))
        if self.straighten or n_components > 1:
            proposer = _local_proposer(key, stage, n, max(n_components, 1), self.straighten)
        else:
            proposer = _global_proposer(stage, n)

        def prepare(key: Array, log_sizes: Array, index: Array) -> tuple[Array, ...]:
            levels = _levels(key, n * (p + 3))
            normal = jnp.asarray(_NORMAL_QUANTILES).at[levels[2 * n :]].get(mode="promise_in_bounds").astype(dtype)
            uniform = (levels[: 2 * n].astype(dtype) + 0.5) / _N_LEVELS
            reverts = index % 2 == 0
            size = jnp.exp(_SIZE_JITTER * normal[:n, None] + jnp.where(reverts, log_sizes[1], log_sizes[0]))
            size = jnp.where(reverts, jnp.minimum(size, 1), size)
            pull = jnp.where(reverts, size**2 / (1 + jnp.sqrt(jnp.abs(1 - size**2))), 0)
            noise = proposer.prepare(stage.layout.shard(size * normal[n:].reshape(n, p)), uniform[n:, None])
            return jax.random.split(jax.random.fold_in(key, 2**31), n), jnp.log(uniform[:n]), pull, noise

        def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, None]:
            (chains, known, tally), (keys, threshold, pull, noise) = state, numbers
            position, now_known, correction = proposer.propose(chains.position, known, noise, pull)
            proposal, failed = stage.layout.map(stage.target.evaluate, keys, position, chains.position)
            gain = stage.temperature * (proposal.log_likelihood - chains.log_likelihood)
            accepted = threshold < gain + proposal.log_prior - chains.log_prior + correction
            outcome = 4 * failed + 2 * (pull[:, 0] > 0) + accepted
            tally += outcome == jnp.arange(8)[:, None]
            return (*select(accepted, (proposal, now_known), (chains, known)), tally), log_sizes, None

        def settle(state: Any, log_sizes: Array) -> tuple[Any, Array, StepInfo]:
            counts = state[-1].sum(1).reshape(2, 2, 2)  # by failure, kind of step and acceptance
            if self.adapt:
                log_sizes = _retune(log_sizes, *counts.sum(0).T.astype(dtype))
            acceptance = counts[..., 1].sum(dtype=dtype) / counts.sum(dtype=dtype)
            return (*state[:-1], 0 * state[-1]), log_sizes, StepInfo(acceptance, counts.sum(), counts[1].sum())

        state = start, proposer.describe(start.position), jnp.zeros((8, n), int)
        return ChainKernel(state, lambda key: key, step, prepare, settle, cross_fitted=True)


def _retune(log_sizes: Array, rejected: Array, accepted: Array) -> Array:
    """A Newton step, since the log odds of acceptance fall about 1.7 times as fast as the log size rises."""
    odds = (accepted + 10 * _ACCEPTANCE) / (rejected + 10 * (1 - _ACCEPTANCE))  # few steps say little
    change = jnp.log(odds * (1 / _ACCEPTANCE - 1)) / 1.7
    # Above 1 a reverting step grows no longer, so it must start from there to shrink.
    return jnp.clip(jnp.minimum(log_sizes, jnp.array([1, _SIZE_JITTER], change.dtype)) + change, -12, 1)


def _levels(key: Array, n: int) -> Array:
    """Random 16-bit numbers. They are ample for a proposal, and drawing finer ones costs more than a small network."""
    words = jax.random.bits(key, (-(-n // 2),), jnp.uint32)
    return jax.lax.bitcast_convert_type(words, jnp.uint16).ravel()[:n].astype(jnp.int32)


class _Proposer(NamedTuple):
    describe: Callable[[Array], Any]  # what a chain remembers about its position
    prepare: Callable[[Array, Array], Any]  # work on the random numbers alone
    propose: Callable[..., tuple[Array, Any, Array]]  # position, description, log Hastings ratio


def _global_proposer(stage: Stage, n: int) -> _Proposer:
    means = stage.folds.mean.repeat(-(-n // len(stage.folds.mean)), 0)[:n]

    def prepare(normal: Array, _: Array) -> tuple[Array, Array]:
        return normal, by_fold(Frame.colour, stage.folds, normal)

    def propose(position: Array, white: Array, noise: Any, pull: Array) -> Any:
        moved = white - pull * white + noise[0]
        correction = jnp.where(pull > 0, moved**2 - white**2, 0).sum(1) / 2
        return position + (noise[1] - pull * (position - means)), moved, correction

    return _Proposer(partial(by_fold, Frame.whiten, stage.folds), prepare, propose)


_LocalFit = tuple[Frame | Bend, Mixture]


def _local_proposer(key: Array, stage: Stage, n: int, n_components: int, straighten: bool) -> _Proposer:
    """Draw a component from its responsibility for the chain, then move the chain given that component."""

    def fit(weights: Array) -> _LocalFit:
        points = stage.particles.position[resample(key, weights, min(len(weights), _FITTED_POINTS))]
        chart = fit_bend(points) if straighten else stage.frame
        return chart, fit_mixture(chart.whiten(points), n_components)

    def locate(mixture: Mixture, white: Array) -> tuple[Array, Array, Array]:
        joint = mixture.log_joint(white)
        density = jax.nn.logsumexp(joint, 1)
        return white, joint - density[:, None], density

    def describe(fit: _LocalFit, position: Array) -> tuple[Array, Array, Array]:
        chart, mixture = fit
        return locate(mixture, chart.whiten(position))

    def propose(fit: _LocalFit, position: Array, known: Any, noise: Any, pull: Array) -> Any:
        (chart, mixture), (white, log_shares, density), (normal, uniform) = fit, known, noise
        # An independent draw forgets the chain, so it may come from any component.
        shares = jnp.exp(jnp.where(pull >= 1, mixture.log_weights, log_shares))
        component = jnp.sum(jnp.cumsum(shares, 1)[:, :-1] < uniform, 1)
        shaped = (mixture.roots[component] @ normal[:, :, None])[..., 0]
        offsets = shaped - pull * (white - mixture.means[component])
        _, new_shares, new_density = now_known = locate(mixture, white + offsets)
        share_ratio = jnp.take_along_axis(new_shares - log_shares, component[:, None], 1)[:, 0]
        correction = jnp.where(pull[:, 0] > 0, density - new_density, share_ratio)
        return chart.move(position, white, offsets), now_known, correction

    fits = fit_each(fit, fold_weights(stage.weights, n))
    return _Proposer(partial(by_fold, describe, fits), lambda *noise: noise, partial(by_fold, propose, fits))
