"""Moves on BlackJAX's kernels, in coordinates where the particles are standard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.checks import check_counts, check_fractions
from jaxcal.samplers.moves import ChainKernel, Stage, StepInfo
from jaxcal.samplers.target import Particles, select

if TYPE_CHECKING:
    from blackjax.base import SamplingAlgorithm

LogDensity = Callable[[Array], Array]
_QUARTER_TURN = 1.5  # the time in which a standard Gaussian's orbit forgets its start


@dataclass(frozen=True, eq=False)
class BlackJAXMove:
    """Any BlackJAX kernel as a move, as in ``BlackJAXMove(blackjax.nuts)``.

    The kernel sees unbounded coordinates in which the particles have unit covariance, so it needs no mass matrix of its
    own. Its step size is tuned as the chains run.

    Args:
        algorithm: Maps a log-density, a step size and a diagonal inverse mass matrix ``(p,)``, which is all ones, to a
            BlackJAX ``SamplingAlgorithm``.
        acceptance: The step size is tuned until the kernel's ``acceptance_rate`` is this. A kernel that reports none
            keeps its first size.
    """

    algorithm: "Callable[[LogDensity, Array, Array], SamplingAlgorithm]"
    acceptance: float = 0.7

    def __post_init__(self) -> None:
        check_fractions(acceptance=self.acceptance)

    # BlackJAX's own algorithms have no hash, and moves that are equal share compiled code.
    def __hash__(self) -> int:
        return id(self.algorithm)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlackJAXMove) and vars(other) == vars(self)

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """The leapfrog step that suits a Gaussian."""
        return (p**-0.25,)

    def build(self, key: Array, stage: Stage, start: Particles) -> ChainKernel:
        """See :class:`Move`."""
        ones = jnp.ones_like(start.position[0])
        return _kernel(
            key, stage, start, lambda f, size, jitter: self.algorithm(f, size * jitter, ones), self.acceptance
        )


@dataclass(frozen=True)
class Hamiltonian:
    """HMC with the particles' covariance as inverse mass. Step size and path length are tuned as the chains run.

    Args:
        max_steps: The most leapfrog steps in a move. With one, the move is exactly preconditioned MALA.

    References:
        Neal (2011), MCMC using Hamiltonian dynamics. Buchholz, Chopin and Jacob (2021), Adaptive tuning of
        Hamiltonian Monte Carlo within sequential Monte Carlo.
    """

    max_steps: int = 16

    def __post_init__(self) -> None:
        check_counts(max_steps=self.max_steps)

    def first_sizes(self, p: int) -> tuple[float, ...]:
        """The leapfrog step that suits a Gaussian."""
        return (p**-0.25,)

    def build(self, key: Array, stage: Stage, start: Particles) -> ChainKernel:
        """See :class:`Move`."""
        import blackjax  # slow to import, and most calls never need it

        def algorithm(density: LogDensity, size: Array, jitter: Array) -> "SamplingAlgorithm":
            n_steps = jnp.clip(jnp.ceil(_QUARTER_TURN / size), 1, self.max_steps).astype(int)
            return blackjax.hmc(density, size * jitter, jnp.ones_like(start.position[0]), n_steps)

        return _kernel(key, stage, start, algorithm, 0.57 if self.max_steps == 1 else 0.7)


def _kernel(key: Array, stage: Stage, start: Particles, algorithm: Callable, wanted: float) -> ChainKernel:
    """``algorithm`` takes a log-density, the step size of all chains, and one chain's random factor on it."""
    n, dtype, frame = len(start.position), start.position.dtype, stage.frame

    def locate(white: Array, fallback: Array) -> Particles:
        return stage.target.evaluate(key, frame.mean + frame.colour(white), fallback)[0]

    def sampler(fallback: Array, size: Array, jitter: Array) -> "SamplingAlgorithm":
        return algorithm(lambda white: locate(white, fallback).log_density(stage.temperature), size, jitter)

    def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, StepInfo]:
        def advance(chain: Particles, before: Any, key: Array, jitter: Array) -> Any:
            point, info = sampler(chain.position, jnp.exp(log_sizes[0]), jitter).step(key, before)
            # BlackJAX keeps only the sum, from which a small temperature's likelihood cannot be recovered.
            chain = select((point.position != before.position).any(), locate(point.position, chain.position), chain)
            return chain, point, getattr(info, "acceptance_rate", wanted), getattr(info, "num_integration_steps", 1)

        chains, points, rates, counts = stage.layout.map(advance, *state, *numbers)
        acceptance = jnp.nan_to_num(rates).mean(dtype=dtype)
        info = StepInfo(acceptance, n + counts.sum(dtype=int), jnp.zeros((), int))
        return (chains, points), _tune(log_sizes, acceptance, wanted, n), info

    def draw(key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key, n + 1)
        return keys[1:], jax.random.uniform(keys[0], (n,), dtype, 0.5, 1.3)

    def begin(position: Array, key: Array) -> Any:
        one = jnp.ones((), dtype)
        return sampler(position, one, one).init(frame.whiten(position), key)

    return ChainKernel((start, stage.layout.map(begin, start.position, jax.random.split(key, n))), draw, step)


def _tune(log_size: Array, acceptance: Array, wanted: float, n_chains: int) -> Array:
    """Nudge a step size. One chain moves it by at most 1%, so it hardly depends on that chain's own state."""
    return jnp.clip(log_size + min(1.0, n_chains / 100) * (acceptance - wanted), -12, 1)
