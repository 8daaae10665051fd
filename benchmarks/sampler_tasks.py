"""Public inference tasks with reference posteriors, for the samplers' benchmarks and tests."""

import json
import zipfile
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from numpyro import distributions
from scipy import linalg, stats

from benchmarks.public_data import public_data
from jaxcal import samplers


def sbibm(task: str) -> tuple[np.ndarray, np.ndarray]:
    """The observation and the reference draws."""
    names = ("observation.csv", "reference_posterior_samples.csv.bz2")
    observed, reference = (pd.read_csv(public_data("sbibm") / task / name).to_numpy() for name in names)
    return observed[0], reference


def uniform(reach: float, p: int) -> Any:
    return distributions.Uniform(-reach * jnp.ones(p), reach).to_event(1)


def equally_weighted(draws: Any, weights: Any, n: int) -> np.ndarray:
    return np.asarray(draws)[np.asarray(samplers.resample(jax.random.key(0), jnp.asarray(weights), n))]


def classifier_accuracy(draws: np.ndarray, reference: np.ndarray) -> float:
    """The two-sample test of Lueckmann et al. (2021). Copies of a draw share a fold, or they would give it away."""
    from sklearn.model_selection import GroupKFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    points = (np.vstack([draws, reference[: len(draws)]]) - reference.mean(0)) / reference.std(0)
    labels, groups = np.repeat([0, 1], len(draws)), np.unique(points, axis=0, return_inverse=True)[1]
    network = MLPClassifier((10 * draws.shape[1],) * 2, max_iter=10_000, random_state=0)
    folds = GroupKFold(5, shuffle=True, random_state=0)
    return float(cross_val_score(network, points, labels, groups=groups, cv=folds).mean())


def two_moons(xp: Any, share: Any, normal: Any, theta: Any) -> Any:
    angle, radius = np.pi * (share - 0.5), 0.1 + 0.01 * normal
    across, along = abs(theta[0] + theta[1]) / 2**0.5, (theta[1] - theta[0]) / 2**0.5
    return xp.array([radius * xp.cos(angle) + 0.25 - across, radius * xp.sin(angle) + along])


def slcp(observed: Array, theta: Array) -> Array:
    """The log-likelihood. The signs of the third and fourth parameters are free, which makes four modes."""
    first, second, rho = theta[2] ** 2, theta[3] ** 2, jnp.tanh(theta[4])
    u, v = ((observed.reshape(4, 2) - theta[:2]) / jnp.array([first, second])).T
    return -jnp.sum((u**2 - 2 * rho * u * v + v**2) / (2 - 2 * rho**2) + jnp.log(first * second * jnp.sqrt(1 - rho**2)))


def ma2(shocks: Any, theta: Any) -> Any:
    return shocks[..., 2:] + theta[0] * shocks[..., 1:-1] + theta[1] * shocks[..., :-2]


class _Triangle(NamedTuple):
    """Uniform where an MA(2) process is invertible."""

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        u, v = jax.random.uniform(key, (2, *sample_shape))
        return jnp.stack([2 * jnp.sqrt(u) * (2 * v - 1), 2 * jnp.sqrt(u) - 1], axis=-1)

    def log_prob(self, value: Array) -> Array:
        return jnp.where((value[1] < 1) & (jnp.abs(value[0]) < 1 + value[1]), -jnp.log(4), -jnp.inf)


TRIANGLE = _Triangle()


def ma2_exact(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact posterior's means and standard deviations, by quadrature."""
    grid = [(a, b) for a in np.arange(-1.98, 2, 0.04) for b in np.arange(-0.97, 1, 0.04) if abs(a) < 1 + b]
    columns = [np.r_[1 + a * a + b * b, a + a * b, b, np.zeros(len(series) - 3)] for a, b in grid]
    roots = [stats.Covariance.from_cholesky(np.linalg.cholesky(linalg.toeplitz(column))) for column in columns]
    weights = np.array([stats.multivariate_normal.pdf(series, cov=root) for root in roots])
    return np.average(grid, 0, weights), np.sqrt(np.diag(np.cov(np.transpose(grid), aweights=weights)))


class _PeltPrior(NamedTuple):
    """Half-open normals on the four rates, and log-normals on the initial states and the noise scales."""

    support = distributions.constraints.positive

    @property
    def parts(self) -> tuple[Any, Any]:
        rates = distributions.TruncatedNormal(jnp.array([1, 0.05] * 2), jnp.array([0.5, 0.05] * 2), low=0.0)
        return rates, distributions.LogNormal(jnp.array([np.log(10), np.log(10), -1, -1]), 1.0)

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        return jnp.hstack([p.sample(k, sample_shape) for p, k in zip(self.parts, jax.random.split(key), strict=True)])

    def log_prob(self, value: Array) -> Array:
        return self.parts[0].log_prob(value[:4]).sum() + self.parts[1].log_prob(value[4:]).sum()


def lynx_hare() -> tuple[Any, Any, np.ndarray]:
    """posteriordb's Lotka-Volterra model: the log-likelihood, the prior and the reference draws."""

    def read(name: str) -> Any:
        with zipfile.ZipFile(public_data("posteriordb") / f"{name}.json.zip") as archive:
            return json.loads(archive.read(archive.namelist()[0]))

    pelts = read("hudson_lynx_hare")
    observed = np.log([pelts["y_init"], *pelts["y"]])

    def log_likelihood(theta: Array) -> Array:
        alpha, beta, gamma, delta = theta[:4]

        # In logarithms the system is Hamiltonian, so leapfrog steps keep to its orbits.
        def step(state: tuple[Array, Array], _: None) -> Any:
            hare, lynx = state
            hare += 0.05 * (alpha - beta * jnp.exp(lynx))
            lynx += 0.1 * (delta * jnp.exp(hare) - gamma)
            return (hare + 0.05 * (alpha - beta * jnp.exp(lynx)), lynx), state

        _, path = jax.lax.scan(step, tuple(jnp.log(theta[4:6])), length=201)
        return jax.scipy.stats.norm.logpdf(observed, jnp.stack(path, axis=1)[::10], theta[6:]).sum()

    chains = read("hudson_lynx_hare-lotka_volterra")
    return log_likelihood, _PeltPrior(), np.vstack([np.transpose(list(chain.values())) for chain in chains])
