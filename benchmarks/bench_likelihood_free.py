"""Synthetic likelihood and ABC-SMC.

ABC-SMC runs on sbibm's two moons, with 1,000 particles, median tolerances and one final tolerance, near 0.02, for
jaxcal and pyabc (one core, history in memory). Accuracy is that of a classifier that tells 1,000 draws from the
reference's, where 0.5 is perfect.

Synthetic likelihood runs on the MA(2) series of the R package BSL, with its 50 values as summaries and 500 simulations
an estimate, and with three autocovariances and 50 simulations. The peer is pseudo-marginal random-walk Metropolis in
NumPy, vectorised over the simulations, and handed its start and its proposal covariance for nothing. jaxcal's time
includes finding them. Effective draws are ArviZ's bulk estimate, for the worse parameter. The bare simulations are
as many as jaxcal's estimates take, with their summaries, timed in a compiled loop that does nothing else.
"""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from benchmarks.harness import Row, seconds, separately
from benchmarks.public_data import public_data
from benchmarks.sampler_tasks import (
    TRIANGLE,
    classifier_accuracy,
    equally_weighted,
    ma2,
    ma2_exact,
    sbibm,
    two_moons,
    uniform,
)
from jaxcal import samplers

TOLERANCE = 0.02


def timed(work: Callable[[], Any], warm: bool) -> tuple[Any, float, float]:
    """The result, its time, and how much longer a first call took."""
    results: list[Any] = []
    times = [seconds(lambda: results.append(work()) or results[-1], 1) for _ in range(1 + warm)]
    return results[-1], times[-1], times[0] - times[-1]


def with_pyabc(observed: np.ndarray) -> tuple[np.ndarray, np.ndarray, int, float]:
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    rng = np.random.default_rng(0)
    sampler = pyabc.ABCSMC(
        lambda p: {"x": two_moons(np, rng.random(), rng.normal(), (p["a"], p["b"]))},
        pyabc.Distribution(a=pyabc.RV("uniform", -1, 2), b=pyabc.RV("uniform", -1, 2)),
        lambda one, other: np.linalg.norm(one["x"] - other["x"]),
        population_size=1000,
        eps=pyabc.MedianEpsilon(),
        sampler=pyabc.SingleCoreSampler(),
    )
    sampler.new("sqlite://", {"x": observed})
    history = sampler.run(minimum_epsilon=TOLERANCE)
    draws, weights = history.get_distribution()
    return draws.to_numpy(), weights, history.total_nr_simulations, history.get_all_populations()["epsilon"].iloc[-1]


def _moons(key: jax.Array, theta: jax.Array) -> jax.Array:
    share, other = jax.random.uniform(key, (2,), minval=1e-7)
    return two_moons(jnp, share, jax.scipy.special.ndtri(other), theta)


def abc_rows() -> Iterator[Row]:
    observed, reference = sbibm("two_moons")
    (*theirs, count, reached), peer_time, _ = timed(lambda: with_pyabc(observed), False)
    prior = uniform(1.0, 2)
    run = lambda: samplers.abc_smc(jax.random.key(0), _moons, observed, prior, tolerance=reached)  # noqa: E731
    ours, _, compiling = timed(run, True)
    accuracies = [classifier_accuracy(equally_weighted(*pair, 1000), reference) for pair in (ours[:2], theirs)]
    case = "ABC-SMC, two moons"
    yield Row(case, "seconds", seconds(lambda: [run() for _ in range(10)], 1) / 10, "pyabc", peer_time, "100x")
    yield Row(case, "classifier accuracy", accuracies[0], "pyabc", accuracies[1], "0.6 or less")
    yield Row(case, "simulations", int(ours.n_simulations), "pyabc", count)
    yield Row(case, "compile seconds", compiling)


def autocovariances(series: Any) -> Any:
    xp, n = series.__array_namespace__(), series.shape[-1]
    return xp.stack([(series[..., lag:] * series[..., : n - lag]).mean(-1) for lag in range(3)], axis=-1)


def whole(series: Any) -> Any:
    return series


def _simulate(summary: Callable, key: jax.Array, theta: jax.Array) -> jax.Array:
    return summary(ma2(jax.random.normal(key, (52,)), theta))


def with_numpy(summary: Callable, observed: np.ndarray, m: int, cloud: np.ndarray, length: int) -> np.ndarray:
    rng, step = np.random.default_rng(0), 2.38 / 2**0.5 * np.linalg.cholesky(np.cov(cloud.T))

    def estimate(theta: np.ndarray) -> float:
        if not (abs(theta[1]) < 1 and abs(theta[0]) < 1 + theta[1]):
            return -np.inf
        simulated = summary(ma2(rng.standard_normal((m, 52)), theta))
        centred = simulated - (mean := simulated.mean(0))
        root = np.linalg.cholesky(centred.T @ centred / (m - 1))
        white = solve_triangular(root, observed - mean, lower=True, check_finite=False)
        return -white @ white / 2 - np.log(np.diag(root)).sum()

    chains = np.empty((4, length, 2))
    for chain in chains:
        theta = rng.choice(cloud)
        value = estimate(theta)
        for row in chain:
            proposal = theta + step @ rng.standard_normal(2)
            if np.log(rng.random()) < (proposed := estimate(proposal)) - value:
                theta, value = proposal, proposed
            row[:] = theta
    return chains


def bare_row(summary: Callable, m: int, n_estimates: int, time: float) -> Row:
    estimates = jax.vmap(jax.vmap(partial(_simulate, summary), (0, None)), (0, None))
    bare = jax.jit(partial(jax.lax.map, lambda keys: estimates(keys, jnp.array([0.6, 0.2])).sum(axis=1)))
    keys = jax.random.split(jax.random.key(0), (20, 32, m))
    case = f"synthetic likelihood, {len(summary(np.ones(50)))} summaries"
    return Row(
        case, "seconds of one run", time, "the bare simulations", seconds(lambda: bare(keys)) * n_estimates / 640
    )


def bsl_rows() -> Iterator[Row]:
    import arviz

    series = np.loadtxt(public_data("bsl-ma2/ma2.csv"), skiprows=1)
    for summary, m, length in ((whole, 500, 400), (autocovariances, 50, 1000)):
        arguments = (jax.random.key(0), Partial(_simulate, Partial(summary)), summary(series), TRIANGLE, m)
        options = {"sampler": "mcmc", "n_chains": 32, "chain_length": length}
        result, time, compiling = timed(lambda a=arguments, o=options: samplers.bsl(*a, **o), True)
        draws = np.asarray(result.draws, float)
        peer = (summary, summary(series), m, draws, 8 * length)
        chains, peer_time, _ = timed(lambda peer=peer: with_numpy(*peer), False)
        sizes = [min(float(arviz.ess(c[..., i])) for i in range(2)) for c in (draws.reshape(32, -1, 2), chains)]
        case = f"synthetic likelihood, {len(summary(series))} summaries"
        yield Row(case, "ms an effective draw", 1e3 * time / sizes[0], "NumPy", 1e3 * peer_time / sizes[1], "5x")
        yield Row(case, "compile seconds", compiling)
        yield bare_row(summary, m, int(result.n_evaluations), time)
        if summary is whole:
            mean, sd = ma2_exact(series)
            errors = [np.abs((c.reshape(-1, 2).mean(0) - mean) / sd).max() for c in (draws, chains)]
            yield Row(case, "error of the means, sd", errors[0], "NumPy", errors[1], "0.2 or less")


def run() -> Iterator[Row]:
    yield from separately(abc_rows(), bsl_rows())
