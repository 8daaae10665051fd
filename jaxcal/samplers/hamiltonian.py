"""Gradient moves on BlackJAX's Hamiltonian kernel, in whitened coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.checks import check_counts
from jaxcal.samplers.moves import Kernel, Stage, StepInfo, tune
from jaxcal.samplers.target import Particles, full_precision, select

_QUARTER_TURN = 1.5  # the time in which a standard Gaussian's orbit forgets its start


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

    def build(self, key: Array, stage: Stage, start: Particles) -> Kernel:
        """See :class:`Move`."""
        from blackjax.mcmc import hmc  # slow to import, and most calls never need it

        n, p = start.position.shape
        dtype, frame, kernel = start.position.dtype, stage.frame, hmc.build_kernel()

        def locate(white: Array, fallback: Array) -> Particles:
            return stage.target.evaluate(key, frame.mean + frame.colour(white), fallback)[0]

        def density(fallback: Array) -> Callable[[Array], Array]:
            return lambda white: locate(white, fallback).log_density(stage.temperature)

        def step(state: Any, log_sizes: Array, index: Array, numbers: Any) -> tuple[Any, Array, StepInfo]:
            size = jnp.exp(log_sizes[0])
            n_steps = jnp.clip(jnp.ceil(_QUARTER_TURN / size), 1, self.max_steps).astype(int)

            def advance(chain: Particles, point: Any, key: Array, jitter: Array) -> Any:
                point, info = kernel(key, point, density(chain.position), size * jitter, jnp.ones(p, dtype), n_steps)
                # BlackJAX keeps only the sum, from which a small temperature's likelihood cannot be recovered.
                return locate(point.position, chain.position), point, info.is_accepted

            with full_precision():
                moved, points, accepted = stage.layout.map(advance, *state, *numbers)
            acceptance = accepted.mean(dtype=dtype)
            log_sizes = tune(log_sizes, acceptance, 0.57 if self.max_steps == 1 else 0.7, n)
            info = StepInfo(acceptance, n * (n_steps + 1), jnp.zeros((), int))
            return (select(accepted, moved, state[0]), points), log_sizes, info

        def draw(key: Array) -> tuple[Array, Array]:
            keys = jax.random.split(key, n + 1)
            return keys[1:], jax.random.uniform(keys[0], (n,), dtype, 0.5, 1.3)

        points = stage.layout.map(lambda x: hmc.init(frame.whiten(x), density(x)), start.position)
        return Kernel((start, points), draw, step)
