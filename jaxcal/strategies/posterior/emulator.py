"""One experiment's residual near the posterior, emulated in a few noise-whitened components.

The residual is a weighted sum of shapes that are orthonormal after whitening. So its likelihood is a quadratic form
in the weights, at a cost that does not depend on the length of the series. The last shape is what the others leave
of the likeliest run's residual, and its weight is the length of all that they leave.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.model.noise import NoiseLikelihood
from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.surrogates.local_gp import LocalGP, Training, fit_local_gp, least_remoteness, nearness

_ROWS_AT_ONCE = 32
_STEP_OUT = 20.0  # the most that a neighbourhood exceeds the nearest runs that fix a slope
_GUESSWORK = 100.0  # times the near runs' error variance, or the noise's if that is larger
_NEGLIGIBLE = 1e-4  # in noise standard deviations


class Sizes(NamedTuple):
    """What every experiment's model is padded to."""

    runs: int
    inputs: int
    shapes: int
    channels: int


class Leniency(NamedTuple):
    """Ways to widen the posterior."""

    temperature: Any = 1.0  # a power of the likelihood
    doubt: Any = 1.0  # multiplies the emulator's error variance
    blur: Any = 1.0  # multiplies the noise's standard deviation, along the shapes that the parameters move


class LocalModel(NamedTuple):
    """The traceable part."""

    gp: LocalGP
    offset: Any  # (n_shapes,)
    stubborn: Any  # (n_shapes,): what no nearby point removes, and so the emulator's error must not excuse
    error_scales: Any  # (n_shapes,): times the process's relative variance
    guesswork: Any  # an error variance beyond which the emulator is only guessing
    grams: Any  # (n_channels, 3, n_shapes, n_shapes): each channel's S, D and E as quadratic forms
    noise: NoiseLikelihood  # stacked over the channels

    def components(self, x: Array) -> tuple[Array, Array]:
        """The shapes' weights at one point, and the variances of their errors."""
        mean, variance = self.gp.predict(x)
        variances = variance * self.error_scales
        # An error e in the remainder's length L moves the log-likelihood by L e. Where that is large, L stays put.
        trust = 1 / (1 + variances[-1] * self.offset[-1] ** 2)
        is_shape = jnp.arange(len(mean)) < len(mean) - 1
        return self.offset + mean * jnp.where(is_shape, 1, trust), variances * is_shape

    def log_likelihood(self, x: Array, leniency: Leniency) -> Array:
        """With the emulator's error added to the noise in each component."""
        weights, variances = self.components(x)
        misfit, variances = weights - self.stubborn, variances / leniency.blur**2
        # Doubt grows with the misfit, up to three standard deviations, or ignorance itself would attract the draws.
        doubt = 1 + (leniency.doubt - 1) * jnp.clip(misfit**2 / (9 * (1 + variances)) - 0.1, 0, 1)
        shrunk = self.stubborn + misfit / jnp.sqrt(1 + doubt * variances) / jnp.full_like(misfit, leniency.blur).at[
            -1
        ].set(1)
        sums = jnp.maximum(jnp.sum((self.grams @ shrunk) * shrunk, axis=-1), 0)
        fit = jnp.sum(jax.vmap(NoiseLikelihood.of_sums)(self.noise, sums))
        # Far from the runs the error takes more directions than they have shown, and all would have to match the data.
        unseen = (self.gp.maps.shape[-1] + 4) * jnp.log1p(jnp.sum(variances) / self.guesswork)
        # These terms are never softened: they keep the draws near the runs that vouch for them.
        return leniency.temperature * fit - (jnp.sum(jnp.log1p(variances)) + unseen) / 2


class LocalFit(NamedTuple):
    """A model, with what turns its components back into series."""

    model: LocalModel
    shapes: np.ndarray  # (n_shapes, n_samples)
    error_covariance: np.ndarray  # (n_shapes, n_shapes): of the near runs' leave-one-out errors
    remoteness: np.ndarray  # of each usable run


def fit_local_model(
    points: np.ndarray,
    residuals: np.ndarray,
    usable: np.ndarray,
    best: int,
    channels: Sequence[tuple[slice, ChannelNoise]],
    used: np.ndarray,
    sizes: Sizes,
    warm: Any = None,
) -> LocalFit:
    """Emulate ``residuals`` ``(n, n_samples)`` from the ``usable`` runs that are nearest to run ``best``."""

    def whiten(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([noise.whiten(rows[..., span]) for span, noise in channels], axis=-1)

    def batches(rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE))

    chunks = (whiten(residuals[rows] - residuals[best]) for rows in batches(usable))
    distances = np.concatenate([np.linalg.norm(chunk, axis=1) for chunk in chunks])
    order = np.argsort(distances, kind="stable")
    n, p = min(len(order), sizes.runs), int(used.sum())
    # Posterior draws lie about sqrt(p) apart. The neighbourhood is never so small that it cannot fix a slope.
    radius = max(2 + 1.5 * np.sqrt(p), distances[order[min(max(2 * p + 2, n // 3), n - 1)]])
    radius = min(radius, _STEP_OUT * max(np.sqrt(p), distances[order[min(p + 1, n - 1)]]))
    every_remoteness = np.minimum(distances / radius, 1e8)
    # A bad run that lies among the good ones shows a cliff, so only runs that are also far away are left out.
    order = order[np.sort(np.argsort(least_remoteness(points[usable], every_remoteness, used)[order])[:n])]
    rows, remoteness, distances = usable[order], every_remoteness[order], distances[order]

    differences = np.empty((len(rows), residuals.shape[1]))
    for chunk in batches(np.arange(len(rows))):
        differences[chunk] = whiten(residuals[rows[chunk]] - residuals[best])
    gram, anchor = differences @ differences.T, whiten(residuals[best])
    mixing = _principal_mixing(gram, 1 / np.maximum(remoteness, 1) ** 2, sizes.shapes - 1)
    along = differences @ anchor
    at_best = mixing @ along
    leading = gram @ mixing.T + at_best
    remainder = np.sqrt(np.maximum(anchor @ anchor + 2 * along + distances**2 - np.sum(leading**2, axis=1), 0))
    del differences

    weights = nearness(remoteness)
    outputs = np.column_stack([leading, remainder])
    offset = weights @ outputs
    training = Training(points[rows], outputs - offset, remoteness, used)
    gp, errors, variances = fit_local_gp(training, sizes.runs, sizes.inputs, warm)

    slopes = np.linalg.lstsq(
        *(np.sqrt(weights)[:, None] * (a - weights @ a) for a in (points[rows][:, used], leading))
    )[0]
    stubborn = np.r_[at_best - at_best @ np.linalg.pinv(slopes, 1e-9) @ slopes, 0]

    # Turn the leading shapes so that their errors are uncorrelated.
    standard = errors / np.sqrt(variances)[:, None]
    scatter = standard.T * weights @ standard
    turn = np.eye(sizes.shapes)
    turn[:-1, :-1] = np.linalg.eigh(scatter[:-1, :-1])[1]
    shapes = sum(
        mixing[:, chunk] @ (residuals[rows[chunk]] - residuals[best]) for chunk in batches(np.arange(len(rows)))
    )
    left = residuals[best] - at_best @ shapes
    shapes = turn.T @ np.vstack([shapes, left / max(np.linalg.norm(whiten(left)), _NEGLIGIBLE)])

    grams = np.zeros((sizes.channels, 3, sizes.shapes, sizes.shapes))
    for gram_of, (span, noise) in zip(grams, channels, strict=False):
        gram_of[:] = [term @ term.T for term in noise.sampling.terms(shapes[:, span])]
    likelihoods = [noise.likelihood for _, noise in channels]
    likelihoods += [likelihoods[0]._replace(power=0)] * (sizes.channels - len(channels))
    noise = jax.tree.map(lambda *leaves: np.array(leaves, float), *likelihoods)
    scales = np.maximum(np.diag(turn.T @ scatter @ turn), 0)
    error_covariance = (errors @ turn).T * weights @ (errors @ turn)
    guesswork = _GUESSWORK * (1 + np.trace(error_covariance))
    model = LocalModel(
        gp._replace(weights=gp.weights @ turn), offset @ turn, stubborn @ turn, scales, guesswork, grams, noise
    )
    return LocalFit(model, shapes, error_covariance, every_remoteness)


def _principal_mixing(gram: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Combinations ``(count, n)`` of weighted rows that are their orthonormal principal directions, or zero."""
    values, vectors = np.linalg.eigh(gram * np.outer(weights, weights))
    kept = np.flatnonzero(values > max(_NEGLIGIBLE**2, 1e-11 * values[-1]))[::-1][:count]
    mixing = np.zeros((count, len(gram)))
    mixing[: len(kept)] = (vectors[:, kept] / np.sqrt(values[kept])).T * weights
    return mixing
