"""The kernels on whatever device JAX finds.

Each runs with the defaults that users get, at a small size and at a large one, which on a GPU or TPU should fill it.
Times are after compiling: CPU seconds on a CPU, and wall seconds elsewhere. Everything is in float32, with matrix
products at JAX's "highest" precision. The SMC problems are those of the `smc` benchmark with eight parameters.

Peers run on the same device. BlackJAX runs waste-free SMC. The plain JAX peers are the textbook loops: a scan over
anti-diagonals for the warping losses, and Optax's projection or a softmax for the descents. The bare work is a compiled
loop that makes as many evaluations or simulations, and nothing else. On an accelerator, the networks' peer is the same
machine's CPU.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro.distributions import Normal

import jaxcal
from benchmarks import bench_smc
from benchmarks.harness import Row, seconds, separately
from jaxcal import aggregation, losses, samplers

Work = Callable[[], object]
Comparison = tuple[Work, dict[str, Work]]  # ours, and the others by name
N_SIMULATIONS, N_STEPS, STEP = 500, 200, 0.01


def timed(case: str, work: Work, others: dict[str, Work]) -> Iterator[Row]:
    def times(work: Work) -> tuple[float, float]:
        first, later = seconds(work, 1), seconds(work, 1)
        later = min(later, seconds(work, 3)) if later < 1 else later
        return later, max(first - later, 0)

    ours = times(work)
    for peer, theirs in {name: times(other) for name, other in others.items()}.items() or [("", (None, None))]:
        yield Row(case, "seconds", ours[0], peer, theirs[0])
        if "bare" not in peer:
            yield Row(case, "compile seconds", ours[1], peer, theirs[1])


def tempering(n: int, costly: bool) -> Comparison:
    data, n_chains = bench_smc.problem(8, costly), n // bench_smc.LENGTH
    ours, batch = partial(bench_smc.ours(*data, n_chains), 0), jax.vmap(partial(bench_smc.log_likelihood, jnp, *data))
    points = jax.random.normal(jax.random.key(0), (n_chains, 8))
    steps = jax.jit(lambda shifts: jax.lax.map(lambda shift: batch(points + shift), shifts))
    n_steps = cache(lambda: int(ours()[2]) // n_chains)

    def bare() -> object:
        return steps(np.linspace(0, 1, n_steps()))

    return ours, {"BlackJAX": partial(bench_smc.with_blackjax(*data, n_chains), 0), "the bare likelihood": bare}


def _noisy(key: jax.Array, theta: jax.Array) -> jax.Array:
    return theta + 0.5 * jax.random.normal(key, theta.shape)


@partial(jax.jit, static_argnums=(0, 1))
def _bare_simulations(n_batches: int, size: int, key: jax.Array) -> jax.Array:
    def batch(key: jax.Array) -> jax.Array:
        return jax.vmap(_noisy, (0, None))(jax.random.split(key, size), jnp.ones(8)).sum(0)

    return jax.lax.map(batch, jax.random.split(key, n_batches))


def synthetic(n: int) -> Comparison:
    key = jax.random.key(0)
    ours = partial(samplers.bsl, key, _noisy, jnp.ones(8), Normal(jnp.zeros(8)), N_SIMULATIONS, n_chains=n)
    n_batches = cache(lambda: int(ours().n_evaluations) // n)
    return ours, {"the bare simulations": lambda: _bare_simulations(n_batches(), n * N_SIMULATIONS, key)}


def rejection(n: int) -> Comparison:
    ours = partial(samplers.rejection_abc, jax.random.key(0), _noisy, jnp.ones(8), Normal(jnp.zeros(8)), n)
    return ours, {"the bare simulations": partial(_bare_simulations, 1, n, jax.random.key(0))}


def plain_dtw(y: jax.Array, z: jax.Array, soft: bool) -> jax.Array:
    n, wall = len(y), 1e20
    columns = np.arange(2 * n - 1)[:, None] - np.arange(n)
    costs = jnp.where((columns >= 0) & (columns < n), (y - z[columns.clip(0, n - 1)]) ** 2, wall)

    def diagonal(last: tuple, cost: jax.Array) -> tuple:
        ways = jnp.stack([last[0][:-1], last[1][:-1], last[1][1:]])
        best = -0.01 * jax.nn.logsumexp(-ways / 0.01, 0) if soft else ways.min(0)
        return (last[1], jnp.append(wall, cost + best)), None

    return jax.lax.scan(diagonal, (jnp.full(n + 1, wall).at[0].set(0), jnp.full(n + 1, wall)), costs)[0][1][-1]


def warping(n: int, soft: bool) -> Comparison:
    pairs, plain = jax.random.normal(jax.random.key(0), (2, n, 200)).cumsum(-1), partial(plain_dtw, soft=soft)
    both = (jax.grad(losses.soft_dtw), jax.grad(plain)) if soft else (losses.dtw, plain)
    ours, theirs = (partial(jax.jit(jax.vmap(loss)), *pairs) for loss in both)
    return ours, {"plain JAX": theirs}


def _moments(n: int) -> jax.Array:
    return jax.jit(aggregation.error_moments)(1 + jax.random.normal(jax.random.key(0), (40, n, 16)))


def blending(n: int) -> Comparison:
    return partial(aggregation.solve, _moments(n)), {}


def descent(n: int, mirror: bool) -> Comparison:
    @jax.jit
    @jax.vmap
    def plain(moments: jax.Array) -> jax.Array:
        def step(_: int, weights: jax.Array) -> jax.Array:
            if mirror:
                return jax.nn.softmax(jnp.log(weights) - STEP * moments @ weights)
            return optax.projections.projection_simplex(weights - STEP * moments @ weights)

        return jax.lax.fori_loop(0, N_STEPS, step, jnp.full(16, 1 / 16))

    kernel, moments = (aggregation.mirror_descent if mirror else aggregation.projected_descent)(STEP), _moments(n)
    ours = jax.jit(lambda moments: aggregation.descend(kernel, moments, N_STEPS).weights)
    return partial(ours, moments), {"plain JAX": partial(plain, moments)}


def training(n: int, model: str) -> Comparison:
    rng, time = np.random.default_rng(0), np.linspace(0, 3, 64)
    a, b, c = x = rng.uniform(0.5, 2, (3, n, 1))
    outputs = {"time": time, "y": a * np.exp(-b * time) * np.cos(3 * c * time)}
    ours = partial(jaxcal.emulate, dict(zip("abc", x[..., 0], strict=True)), outputs, model)

    def on_cpu() -> object:
        with jax.default_device(jax.devices("cpu")[0]):
            return ours()

    return ours, {} if jax.default_backend() == "cpu" else {"the CPU": on_cpu}


KERNELS = (  # with the unit of size, the small size, and the large ones for a CPU and for an accelerator
    ("SMC on a small network", partial(tempering, costly=False), "particles", 10_000, 100_000, 10**6),
    ("SMC on a costly network", partial(tempering, costly=True), "particles", 10_000, 40_000, 10**6),
    ("synthetic likelihood", synthetic, "chains", 100, 400, 2_000),
    ("rejection ABC", rejection, "simulations", 10**4, 10**6, 10**7),
    ("DTW", partial(warping, soft=False), "pairs", 32, 512, 8_192),
    ("soft-DTW gradient", partial(warping, soft=True), "pairs", 32, 256, 8_192),
    ("exact weights", blending, "times", 100, 6_400, 64_000),
    ("projected descent", partial(descent, mirror=False), "times", 100, 3_200, 64_000),
    ("mirror descent", partial(descent, mirror=True), "times", 100, 3_200, 64_000),
    ("CNN", partial(training, model="cnn"), "runs", 400, 1_600, 4_500),
    ("LSTM", partial(training, model="lstm"), "runs", 400, 1_600, 4_500),
)


def sized(name: str, compare: Callable[[int], Comparison], unit: str, small: int, *large: int) -> Iterator[Row]:
    for n in (small, large[jax.default_backend() != "cpu"]):
        jax.clear_caches()
        yield from timed(f"{name}, {n:,} {unit}", *compare(n))


def run() -> Iterator[Row]:
    with jax.default_matmul_precision("highest"):
        yield from separately(*(sized(*kernel) for kernel in KERNELS))
