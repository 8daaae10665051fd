"""The likelihood of a model's residuals: the noise estimated at a good fit, and an emulator's own error."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.optimize import least_squares

from jaxcal.data.spans import spans_of
from jaxcal.errors import JaxcalError
from jaxcal.model.noise_fit import N_NODES, ChannelNoise
from jaxcal.model.prior import PRIOR_PRECISION
from jaxcal.strategies.records import noise_at
from jaxcal.workflow.methods.forward import Forward, Residuals
from jaxcal.workflow.problem import Problem

_STEP = 1e-3  # of a finite difference: well above single precision's rounding
SECANT = 0.05  # long enough to see the slope of a forest, which is flat in steps
_N_FOLDS = 5
_MOST_REWEIGHTINGS = 8


class LeastSquaresFit(NamedTuple):
    """What is known at the point of least weighted squares."""

    point: np.ndarray
    residual: np.ndarray
    weights: np.ndarray  # of each sample's residual
    noises: list[ChannelNoise]
    errors: np.ndarray  # an emulator's held-out errors as residuals, (m, size); m is 0 without one
    likelihood: Any


class _Exact(NamedTuple):
    residuals: Residuals
    noises: list[ChannelNoise]

    def __call__(self, x: Array) -> Array:
        pairs = zip(self.noises, _by_channel(self.residuals(jax.random.key(0), x), self.noises), strict=True)
        return jnp.sum(jnp.array([noise.log_likelihood(part) for noise, part in pairs]))


class _WithError(NamedTuple):
    r"""Gaussian in the whitened residual, with covariance ``floor * I`` plus that of the held-out errors."""

    residuals: Residuals
    noises: list[ChannelNoise]
    shapes: Any  # (k, size): the errors' principal directions, each times the root of the share that it absorbs
    floor: Any

    def __call__(self, x: Array) -> Array:
        white = whiten(self.residuals(jax.random.key(0), x), self.noises)
        return (jnp.sum((self.shapes @ white) ** 2) - jnp.sum(white**2)) / (2 * self.floor)


def linearise(forward: Forward, x: np.ndarray, step: float = _STEP) -> tuple[np.ndarray, np.ndarray]:
    """The residuals at ``x`` and their slopes ``(p, size)``."""
    steps = step * np.minimum(forward.box[1] - forward.box[0], 1)
    steps = np.where(x + steps > forward.box[1], -steps, steps)
    rows = forward.problem.residual_map(forward.run(np.vstack([x, x + np.diag(steps)])))
    return rows[0], np.nan_to_num((rows[1:] - rows[0]) / steps[:, None])


def starting_points(forward: Forward, seed: int) -> np.ndarray:
    """The nominal point and a design within the box, best first, without those that fail."""
    space = forward.problem.space
    points = np.vstack([space.start, space.design(127, seed)]).clip(*forward.box)
    losses = np.linalg.norm(forward.problem.residual_map(forward.run(points)), axis=1)
    if not np.isfinite(losses).any():
        raise JaxcalError(f"The model failed at all of {len(points)} points across the priors. Check their ranges.")
    return points[np.argsort(losses)[: np.isfinite(losses).sum()]]


def fit_least_squares(forward: Forward, starts: np.ndarray) -> LeastSquaresFit:
    """The best fit from several starts, and the likelihood there.

    The fit and the noise are estimated in turn. With equal weights, a noisy channel or an outlier would pull the fit
    away from the precise samples, and their misfit would pass for model error.
    """
    weights = np.ones(forward.problem.size)
    for _ in range(_MOST_REWEIGHTINGS):
        point = min((_descend(forward, start, weights) for start in starts), key=lambda fit: fit.cost).x
        residual, slopes = linearise(forward, point, SECANT)
        errors = np.empty((0, len(residual))) if forward.errors is None else forward.residual_errors(point)
        noises = _noise_beside(forward.problem, residual, errors)
        starts, before, weights = point[None], weights, _weights(noises, errors)
        if np.allclose(weights, before, rtol=0.05, atol=0):
            break
    likelihood: Any = _Exact(forward.residuals, _traceable(noises))
    if len(errors):
        white = whiten(errors, noises)
        floor = _error_floor(white, whiten(slopes, noises))
        likelihood = _WithError(forward.residuals, likelihood.noises, _absorbing_shapes(white, floor), floor)
    return LeastSquaresFit(point, residual, weights, noises, errors, likelihood)


def _noise_beside(problem: Problem, residual: np.ndarray, errors: np.ndarray) -> list[ChannelNoise]:
    """The noise is what is left of the residual once an emulator's error has taken its share."""
    noises = noise_at(problem.records, problem.by_case(residual))
    for _ in range(3 if len(errors) else 0):
        white = whiten(errors, noises)
        gram = white @ white.T + len(errors) * np.eye(len(errors))
        rest = residual - np.linalg.solve(gram, white @ whiten(residual, noises)) @ errors
        noises = noise_at(problem.records, problem.by_case(rest))
    return noises


def _weights(noises: list[ChannelNoise], errors: np.ndarray) -> np.ndarray:
    """The inverse of each sample's uncertainty, at most 1. Correlated samples count for less."""
    parts = []
    for noise, part in zip(noises, _by_channel(errors, noises), strict=True):
        own, error = noise.sampling.weights, np.sqrt(np.sum(part**2) / max(part.size, 1))
        parts.append(own * np.sqrt(noise.power * noise.effective_samples / len(own)) / np.hypot(noise.sd, own * error))
    return np.concatenate(parts) / max(part.max() for part in parts)


def _descend(forward: Forward, start: np.ndarray, weights: np.ndarray) -> Any:
    latest: dict[str, np.ndarray] = {}

    def residual(x: np.ndarray) -> np.ndarray:
        values, latest["slopes"] = (weights * part for part in linearise(forward, x))
        return values

    if not np.isfinite(residual(start)).all():
        raise JaxcalError(
            "The simulator failed at a point where it had worked. Give it a seed argument if it is random."
        )
    return least_squares(residual, start, lambda _: latest["slopes"].T, forward.box, ftol=1e-6, gtol=1e-15, max_nfev=60)


def _by_channel(residuals: Any, noises: list[ChannelNoise]) -> list[Any]:
    return [residuals[..., span] for span in spans_of(len(noise.sampling.weights) for noise in noises)]


def whiten(residuals: Any, noises: list[ChannelNoise]) -> Any:
    """The noise's size is plugged in, so it is widened to the variance of a t distribution."""
    pairs = zip(noises, _by_channel(residuals, noises), strict=True)
    parts = [noise.whiten(part) / (1 + 3 / noise.freedom) ** 0.5 for noise, part in pairs]
    return residuals.__array_namespace__().concat(parts, axis=-1)


def _traceable(noises: list[ChannelNoise]) -> Any:
    """Only floats and functions of one shape, so that every kind of Gaussian noise shares one compiled likelihood."""

    def leaf(value: Any) -> Any:
        return Partial(value) if callable(value) else np.array(value, float)

    def padded(noise: ChannelNoise) -> ChannelNoise:
        """A known correlation is one node of the mixture. The added ones have no weight."""
        nodes, added = noise.likelihood, (0, N_NODES - len(noise.likelihood.rho))
        nodes = nodes._replace(
            rho=np.pad(nodes.rho, added, "edge"),
            precision=np.pad(nodes.precision, added, "edge"),
            log_weight=np.pad(nodes.log_weight, added, constant_values=-np.inf),
        )
        return noise._replace(model=None, likelihood=nodes)  # type: ignore[arg-type]

    return jax.tree.map(leaf, list(map(padded, noises)))


def _principal(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    directions, values, _ = np.linalg.svd(errors.T, full_matrices=False)  # LAPACK is faster on a tall matrix
    return values**2 / len(errors), directions.T


def _absorbing_shapes(errors: np.ndarray, floor: float) -> np.ndarray:
    variances, directions = _principal(errors)
    kept = max(8, 2 ** int(np.sum(variances > 0.05 * floor)).bit_length())
    return (np.sqrt(variances / (variances + floor))[:, None] * directions)[:kept]


def _error_floor(errors: np.ndarray, slopes: np.ndarray) -> float:
    """The least variance to allow in every direction, so that unseen errors shift the estimate no more than it admits.

    A few held-out runs span few directions, and precise data would pin the parameters by all the others. So each fold
    of the runs is judged under the covariance of the rest.
    """
    shortened = np.transpose(np.linalg.qr(np.vstack([errors, slopes]).T, mode="r"))  # with the same lengths and angles
    errors, slopes = np.split(shortened, [len(errors)])
    folds = [np.arange(len(errors)) % _N_FOLDS == fold for fold in range(min(_N_FOLDS, len(errors)))]
    splits = [(errors[fold], *_principal(errors[~fold])) for fold in folds]
    floor = 1.0
    while floor < np.mean(np.sum(errors**2, axis=1)) * len(errors):
        shift = admitted = 0.0
        for unseen, variances, directions in splits:
            weighted = (slopes - slopes @ directions.T * (variances / (variances + floor)) @ directions) / floor
            information, scores = weighted @ slopes.T, unseen @ weighted.T
            spread = np.linalg.inv(information + PRIOR_PRECISION * np.eye(len(slopes)))
            shift += np.sum(spread * (scores.T @ scores / len(unseen) + weighted @ weighted.T))
            admitted += np.sum(spread * information)
        if shift <= 1.1 * admitted:
            break
        floor *= 1.5
    return floor
