"""The two scores that Rommel et al. (2018) compare with the mean marginal likelihood."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from jaxcal.analysis.curves import Curve, as_curves, as_references, time_average
from jaxcal.errors import JaxcalError
from jaxcal.model.bases import Basis, functional_pca, quadrature_weights
from jaxcal.numerics.keys import generator, seed_of

N_GRID = 101
MAX_SAMPLES = 4000  # reference points that LS-CDE is fitted to


class FunctionalMixture(NamedTuple):
    """A Gaussian mixture on the references' functional principal scores."""

    grid: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    basis: Basis
    mixture: Any  #: scikit-learn's ``GaussianMixture``

    def log_density(self, curves: Iterable[Any]) -> np.ndarray:
        """Of each curve's scores, over that of the mixture's highest centre. A curve holds its ends past its span."""
        rows = _on_grid(as_curves(curves, len(self.scale)), self.grid, self.origin, self.scale)
        scores = np.asarray(self.basis.encode(rows), float)
        return self.mixture.score_samples(scores) - self.mixture.score_samples(self.mixture.means_).max()

    def score(self, curves: Iterable[Any]) -> np.ndarray:
        """The normalised density of each curve, in [0, 1]."""
        return np.exp(np.minimum(self.log_density(curves), 0))


def fit_fpca_mixture(
    key: Array, references: Iterable[Any], *, explained: float = 0.95, max_clusters: int = 4
) -> FunctionalMixture:
    """Keep the components that hold ``explained`` of the variance, and choose the mixture's size by BIC.

    The curves are interpolated on the span from the median start to the median end, each coordinate scaled by its
    spread between curves.

    References:
        Ramsay and Silverman (2005), *Functional Data Analysis*, chapter 8.
    """
    from sklearn.mixture import GaussianMixture

    curves = as_references(references)
    start, end = np.median([curve.times[[0, -1]] for curve in curves], axis=0)
    grid = np.linspace(start, end, N_GRID)
    sampled = np.stack([curve.at(grid) for curve in curves])
    origin, scale = sampled.mean(axis=0), _spread(sampled - sampled.mean(axis=0), sampled)
    rows = _on_grid(curves, grid, origin, scale)
    weights = jnp.repeat(quadrature_weights(jnp.arange(N_GRID)), len(scale))
    variances = np.cumsum(functional_pca(rows, weights, len(curves)).variances)
    rank = int(min(np.searchsorted(variances, explained * variances[-1]) + 1, max(len(curves) // 3, 1)))
    basis = functional_pca(rows, weights, rank)
    scores, seed = np.asarray(basis.encode(rows), float), seed_of(key)
    sizes = range(1, max(min(max_clusters, len(curves) // (5 * rank)), 1) + 1)
    mixtures = [GaussianMixture(size, n_init=3, random_state=seed).fit(scores) for size in sizes]
    return FunctionalMixture(grid, origin, scale, basis, min(mixtures, key=lambda mixture: mixture.bic(scores)))


class ConditionalDensity(NamedTuple):
    """A density of the value given the time, as Gaussian bumps in standardised (time, value)."""

    origin: np.ndarray
    scale: np.ndarray
    centres: np.ndarray
    coefficients: np.ndarray
    width: float

    def density(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """:math:`p(z \\mid t)` at times ``(n,)`` and values ``(n, d)``, in the values' own units."""
        points = (np.column_stack([times, values]) - self.origin) / self.scale
        return self._standard_density(points) / np.prod(self.scale[1:])

    def score(self, curves: Iterable[Any]) -> np.ndarray:
        """Each curve's time average of the density, in standardised units."""
        checked = as_curves(curves, len(self.scale) - 1)
        return np.array([time_average(c.times, self.density(*c)) for c in checked]) * np.prod(self.scale[1:])

    def _standard_density(self, points: np.ndarray) -> np.ndarray:
        in_time = _bumps(points[:, :1], self.centres[:, :1], self.width) @ self.coefficients
        mass = in_time * (np.sqrt(2 * np.pi) * self.width) ** (points.shape[1] - 1)
        return _bumps(points, self.centres, self.width) @ self.coefficients / np.maximum(mass, 1e-300)


def fit_conditional_density(key: Array, references: Iterable[Any], *, n_centres: int = 200) -> ConditionalDensity:
    r"""Least-squares conditional density estimation, with coefficients :math:`\max(0, (H + \lambda I)^{-1} h)`.

    The width and :math:`\lambda` maximise the likelihood of a quarter of the curves, held out whole.

    References:
        Sugiyama et al. (2010), *Conditional density estimation via least-squares density ratio estimation*.
    """
    curves = as_references(references)
    points = np.concatenate([np.column_stack(curve) for curve in curves])
    held_out = np.repeat(np.arange(len(curves)) % 4 == 0, [len(curve.times) for curve in curves])
    origin, scale = points.mean(axis=0), _spread(points - points.mean(axis=0), points)
    kept = generator(key).permutation(len(points))[:MAX_SAMPLES]
    points, held_out = (points[kept] - origin) / scale, held_out[kept]
    if held_out.all() or not held_out.any():
        raise JaxcalError("A few references hold nearly all the samples. Give curves of more equal lengths.")

    def fit(train: np.ndarray, width: float, ridges: Iterable[float]) -> list[ConditionalDensity]:
        centres = train[:n_centres]
        in_time = _bumps(train[:, :1], centres[:, :1], width)
        overlap = _bumps(centres[:, 1:], centres[:, 1:], np.sqrt(2) * width)
        gram = (np.sqrt(np.pi) * width) ** (train.shape[1] - 1) * overlap * (in_time.T @ in_time) / len(train)
        target, unit = _bumps(train, centres, width).mean(axis=0), np.diag(gram).mean() * np.eye(len(centres))
        solved = [np.linalg.solve(gram + ridge * unit, target).clip(0) for ridge in ridges]
        return [ConditionalDensity(origin, scale, centres, coefficients, width) for coefficients in solved]

    widths, ridges = np.geomspace(0.05, 1, 8), np.geomspace(0.1, 100, 4)
    trials = [trial for width in widths for trial in fit(points[~held_out], width, ridges)]
    fits = [np.log(trial._standard_density(points[held_out]) + 1e-6).mean() for trial in trials]
    width, ridge = list(product(widths, ridges))[np.argmax(fits)]
    return fit(points, width, [ridge])[0]


def _bumps(points: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    return np.exp(np.maximum(cdist(points, centres, "sqeuclidean") / (-2 * width**2), -300))


def _spread(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The root mean square of each coordinate's offsets, or 1 where it is constant."""
    spread = np.sqrt(np.mean(offsets.reshape(-1, offsets.shape[-1]) ** 2, axis=0))
    return np.where(spread > 1e-12 * np.abs(values).reshape(-1, len(spread)).max(axis=0), spread, 1.0)


def _on_grid(curves: list[Curve], grid: np.ndarray, origin: np.ndarray, scale: np.ndarray) -> Array:
    return jnp.asarray(np.stack([((curve.at(grid) - origin) / scale).ravel() for curve in curves]))
