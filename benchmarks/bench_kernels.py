"""The kernels on whatever device JAX finds.

On a GPU or TPU the sizes are 64 times those on a CPU, which should fill it. Times are the least of two calls after
compiling: CPU seconds on a CPU, and wall seconds elsewhere. Everything is in float32, with matrix products at JAX's
"highest" precision. The SMC problems are those of the `smc` benchmark with eight parameters, and BlackJAX runs the same
waste-free algorithm on the same device. The other kernels have no counterpart in BlackJAX.
"""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Normal

from benchmarks import bench_smc
from benchmarks.harness import Row, seconds, separately
from jaxcal import aggregation, losses, samplers, surrogates

ACCELERATOR_SCALE = 64
Work = Callable[[], object]


def timed(case: str, work: Work, peer: Work | None = None) -> Iterator[Row]:
    def times(work: Work) -> tuple[float, float]:
        first, later = seconds(work, 1), seconds(work, 2)
        return later, max(first - later, 0)

    theirs = times(peer) if peer else (None, None)
    for quantity, *values in zip(("seconds", "compile seconds"), times(work), theirs, strict=True):
        yield Row(case, quantity, values[0], "BlackJAX" if peer else "", values[1])


def tempering(scale: int, costly: bool) -> Iterator[Row]:
    data, n_chains = bench_smc.problem(8, costly), (64 if costly else 256) * scale
    ours = bench_smc.ours(*data, n_chains, move="random_walk", batch_size=1024 * scale)
    case = f"SMC, {n_chains * bench_smc.LENGTH:,} particles, {'costly' if costly else 'small'} network"
    yield from timed(case, partial(ours, 0), partial(bench_smc.with_blackjax(*data, n_chains), 0))


def _noisy(key: jax.Array, theta: jax.Array) -> jax.Array:
    return theta + 0.5 * jax.random.normal(key, theta.shape)


def rejection(scale: int) -> Iterator[Row]:
    n, prior = 200_000 * scale, Normal(jnp.zeros(8))
    work = partial(samplers.rejection_abc, jax.random.key(0), _noisy, jnp.ones(8), prior, n, batch_size=1024 * scale)
    yield from timed(f"rejection ABC, {n:,} simulations", work)


def warping(scale: int) -> Iterator[Row]:
    n = 128 * scale
    pairs = jax.random.normal(jax.random.key(0), (2, n, 200)).cumsum(-1)
    for name, loss in (("DTW", losses.dtw), ("soft-DTW gradient", jax.grad(losses.soft_dtw))):
        yield from timed(f"{name}, {n:,} pairs of length 200", partial(jax.jit(jax.vmap(loss)), *pairs))


def blending(scale: int) -> Iterator[Row]:
    n = 1000 * scale
    moments = aggregation.error_moments(1 + jax.random.normal(jax.random.key(0), (40, n, 16)))
    yield from timed(f"exact weights, {n:,} times, 16 experts", partial(aggregation.solve, moments))


def training(scale: int) -> Iterator[Row]:
    batch_size, rng = 64 * scale, np.random.default_rng(0)
    x = rng.uniform(-1, 1, (max(4000, 2 * batch_size), 8))
    y = np.sin(x @ rng.normal(size=(8, 64)))
    fit = partial(surrogates.MLP(steps=500, batch_size=batch_size).fit, jax.random.key(0), x, y)
    yield from timed(f"perceptron, 500 steps of {batch_size:,} runs", partial(fit, surrogates.Grid.regular(64)))


def run() -> Iterator[Row]:
    scale = 1 if jax.default_backend() == "cpu" else ACCELERATOR_SCALE
    others = (part(scale) for part in (rejection, warping, blending, training))
    with jax.default_matmul_precision("highest"):
        yield from separately(tempering(scale, costly=False), tempering(scale, costly=True), *others)
