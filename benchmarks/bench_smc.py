"""Waste-free SMC.

200 chains of 50 states, a standard normal prior and an ESS target of one half, for jaxcal, BlackJAX and particles.
The likelihood is Gaussian in the outputs of a float32 tanh network with two layers of 64 units. The small network has
32 outputs, and the costly one decodes them to 2,600. Times are means over seeds, after compiling. The error, for the
small network, is the root-mean-square distance of the posterior means from those of a run with ten times the chains,
in posterior standard deviations. The scaled time assumes that the error falls as the root of the work. The peer is
whichever was faster; particles gets plain arrays and a vectorised likelihood.
Compile time is a first call less a later one. jaxcal asks XLA for its older CPU code generator, and BlackJAX does not.
With 50 parameters, jaxcal's chains count as slow and get a further stage, which the peers lack.
The bare likelihood is a compiled loop that makes as many evaluations, one for each chain at a time, and nothing else.
"""

import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpyro.distributions import Normal

from benchmarks.harness import ROOT, Row, seconds
from jaxcal import samplers

CHAINS, LENGTH = 200, 50
Run = Callable[[int], tuple[Any, Any, Any]]  # seed -> draws, weights, evaluations


def forward(xp: Any, layers: list, theta: Any) -> Any:
    values = xp.tanh(xp.tanh(theta @ layers[0]) @ layers[1])
    for layer in layers[2:]:
        values = values @ layer
    return values


def log_likelihood(xp: Any, layers: list, observed: Any, theta: Any) -> Any:
    return -xp.sum((forward(xp, layers, theta) - observed) ** 2, -1) / 2


def problem(p: int, costly: bool) -> tuple[list, np.ndarray]:
    rng = np.random.default_rng(p)
    sizes = [(p, 64, 0.3), (64, 64, 1), (64, 32, 40)]
    layers = [gain * rng.normal(size=(rows, columns)) / np.sqrt(rows) for rows, columns, gain in sizes]
    if costly:
        layers.append(np.linalg.qr(rng.normal(size=(2600, 32)))[0].T)
    observed = forward(np, layers, rng.normal(size=p))
    return [np.ascontiguousarray(layer, np.float32) for layer in layers], observed.astype(np.float32)


def ours(layers: list, observed: np.ndarray, n_chains: int = CHAINS, **options: Any) -> Run:
    function = Partial(_in_jax, *jax.device_put((layers, observed)))
    prior = Normal(jnp.zeros(len(layers[0]))).to_event(1)

    def run(seed: int) -> tuple:
        result = samplers.smc(jax.random.key(seed), function, prior, n_chains, LENGTH, **options)
        return result.draws, result.weights, result.n_evaluations

    return run


_in_jax = partial(log_likelihood, jnp)


def with_blackjax(layers: list, observed: np.ndarray, n_chains: int = CHAINS) -> Run:
    import blackjax
    from blackjax.mcmc.random_walk import build_additive_step, init
    from blackjax.smc import extend_params, resampling, waste_free

    p, n = len(layers[0]), n_chains * LENGTH

    def move(key: Any, state: Any, density: Callable, root: Any) -> Any:
        return build_additive_step()(key, state, density, lambda key, x: root @ jax.random.normal(key, x.shape))

    def stage(carry: tuple) -> tuple:
        key, state, count = carry
        root = 2.38 / p**0.5 * jnp.linalg.cholesky(jnp.cov(state.particles.T, aweights=state.weights))
        algorithm = blackjax.adaptive_tempered_smc(
            lambda x: -jnp.sum(x**2) / 2,
            partial(_in_jax, layers, observed),
            move,
            init,
            extend_params({"root": root}),
            resampling.systematic,
            0.5,
            num_mcmc_steps=None,
            update_strategy=waste_free.waste_free_smc(n, LENGTH),
        )
        return key, algorithm.step(jax.random.fold_in(key, count), state)[0], count + 1

    @jax.jit
    def run(seed: int) -> tuple:
        first, key = jax.random.split(jax.random.key(seed))
        start = (key, blackjax.adaptive_tempered_smc.init(jax.random.normal(first, (n, p))), 0)
        _, state, count = jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, stage, start)
        return state.particles, state.weights, 3 * n * count

    return run


def with_particles(layers: list, observed: np.ndarray) -> Run:
    import particles
    from particles import smc_samplers

    class Prior:
        def rvs(self, size: int) -> np.ndarray:
            return np.random.default_rng(self.seed).normal(size=(size, len(layers[0])))

        def logpdf(self, theta: np.ndarray) -> np.ndarray:
            return -np.sum(theta**2, 1) / 2

    class Model:
        prior, count = Prior(), 0

        def loglik(self, theta: np.ndarray) -> np.ndarray:
            self.count += len(theta)
            return log_likelihood(np, layers, observed, theta.astype(np.float32)).astype(float)

    def run(seed: int) -> tuple:
        np.random.seed(seed)  # noqa: NPY002, the only seed that particles has
        model = Model()
        model.prior.seed = seed
        algorithm = particles.SMC(fk=smc_samplers.AdaptiveTempering(model, len_chain=LENGTH), N=CHAINS)
        algorithm.run()
        return algorithm.X.theta, algorithm.W, model.count

    return run


def measure(run: Run, reference: tuple[np.ndarray, np.ndarray], n_seeds: int) -> dict[str, float]:
    first, results = seconds(lambda: run(0), 1), []

    def all_seeds() -> list:
        results.extend(run(seed) for seed in range(1, n_seeds + 1))
        return results

    time = seconds(all_seeds, 1) / n_seeds
    errors = [(np.average(draws, 0, weights) - reference[0]) / reference[1] for draws, weights, _ in results]
    error, evaluations = np.sqrt(np.mean(np.square(errors))), np.mean([result[2] for result in results])
    return {
        "seconds": time,
        "error, sd": error,
        "seconds scaled to an error of 0.05": time * (error / 0.05) ** 2,
        "evaluations": evaluations,
        "compile seconds": max(first - time, 0),
    }


def bare_row(p: int) -> Row:
    data = problem(p, False)
    run, batch = ours(*data), jax.vmap(partial(_in_jax, *data))
    points = jax.random.normal(jax.random.key(0), (int(run(0)[2]) // CHAINS, CHAINS, p))
    bare = jax.jit(partial(jax.lax.map, batch))
    times = seconds(lambda: run(0), 5), seconds(lambda: bare(points), 5)
    return Row(f"{p} parameters, small network", "seconds of one run", times[0], "the bare likelihood", times[1])


def million() -> None:
    """Print the peak memory in GB of two stages with a million particles."""
    jax.block_until_ready(ours(*problem(8, True), n_chains=20_000, max_stages=2, move="random_walk")(0))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20))


def run() -> Iterator[Row]:
    for p in (2, 8, 50):
        draws, weights, _ = ours(*problem(p, False), n_chains=10 * CHAINS, move="random_walk")(99)
        reference = np.average(draws, 0, weights), np.sqrt(np.diag(np.cov(draws.T, aweights=weights)))
        for costly in (False, True):
            data, n_seeds = problem(p, costly), 2 if costly else 8
            mine = measure(ours(*data), reference, n_seeds)
            peers = {"particles": measure(with_particles(*data), reference, n_seeds)}
            peers["BlackJAX"] = measure(with_blackjax(*data), reference, n_seeds // 2)
            peer = min(peers, key=lambda name: peers[name]["seconds"])
            case = f"{p} parameters, {'costly' if costly else 'small'} network"
            targets = {"seconds": "1.5x", "evaluations": "no more"} if costly else {"seconds": "5x"}
            for quantity, value in mine.items():
                if costly and "error" in quantity:  # the reference is the small network's
                    continue
                name = "BlackJAX" if quantity == "compile seconds" else peer
                yield Row(case, quantity, value, name, peers[name][quantity], targets.get(quantity, ""))
        yield bare_row(p)
    command = [sys.executable, "-c", f"from {__name__} import million; million()"]
    peak = float(subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout)
    yield Row("a million particles, costly network", "peak memory, GB", peak, target="under 4")
