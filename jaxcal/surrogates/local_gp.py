r"""A Gaussian process for one neighbourhood of the inputs, with one kernel for all outputs. Needs float64.

.. math:: k = 10 + z \cdot z' + a_1 (u \cdot u')^2 + a_2 (u \cdot u')^3 + a_3 M_{5/2}(u - u') + a_4 M_{1/2}(v - v')

z is the whitened input. u and v are linear maps of it, learnt in full: a simulator tends to bend in a few directions,
and to jump in others (the time of an event on a fixed step). Remote runs get a nugget that grows with their
remoteness, so they tell the trend and cannot spoil the detail.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxcal.model.kernels import matern
from jaxcal.numerics.quasi_newton import minimise

_CONSTANT = 10.0
_FIRST_METRIC = 0.3
_METRIC_PRECISION = 10.0
# Logarithms of a1 to a4, then of the nugget's terms in remoteness to the power 0, 2, 4 and 6.
_FIRST_LOGS = np.array([-2.0, -3.0, -2.0, -4.0, -7.0, -7.0, -7.0, -12.0])
_SMOOTH_LOGS = np.array([2.0, 0.0, -4.0, -18.0, -22.0, -22.0, -22.0, -22.0])  # a second start: no roughness at all
_LOG_LIMITS = (-24.0, 8.0)
_LOG_SD = 4.0
_ITERATIONS = 60
_GROSS = 30.0


class LocalGP(NamedTuple):
    """Padded to a fixed number of runs, so that a growing study compiles few times."""

    centre: Any  # (p,)
    maps: Any  # (3, p, d): to z, u and v
    features: Any  # (3, n, d): the runs under each map
    logs: Any  # (8,)
    weights: Any  # (n, n_outputs), zero on the padding
    inverse_root: Any  # (n, n), likewise

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean ``(n_outputs,)`` at one point, and a new run's variance there, relative to the outputs' scale."""
        features = ((x - self.centre) @ self.maps)[:, None]
        towards = _kernel(self.logs, features, self.features)[0]
        linear, smooth = jnp.sum(features[:2, 0] ** 2, axis=-1)
        amplitudes = jnp.exp(self.logs)
        prior = (
            _CONSTANT + linear + amplitudes[0] * smooth**2 + amplitudes[1] * smooth**3 + amplitudes[2] + amplitudes[3]
        )
        variance = jnp.maximum(prior - jnp.sum((self.inverse_root @ towards) ** 2), 1e-12 * prior)
        return towards @ self.weights, variance + amplitudes[4]

    def covariance(self, points: Array) -> Array:
        """Among new runs at ``points`` ``(m, p)``, relative to the outputs' scale."""
        features = (points - self.centre) @ self.maps
        explained = _kernel(self.logs, features, self.features) @ self.inverse_root.T
        nugget = jnp.exp(self.logs[4]) * jnp.eye(len(points))
        return _kernel(self.logs, features, features) - explained @ explained.T + nugget


class Training(NamedTuple):
    """Runs for :func:`fit_local_gp`."""

    points: np.ndarray  # (n, p)
    outputs: np.ndarray  # (n, n_outputs), near zero where the runs are near
    remoteness: np.ndarray  # (n,): up to about 1 inside the neighbourhood
    used: np.ndarray  # (p,), bool: the inputs that matter


class _Padded(NamedTuple):
    white: Array
    standard: Array
    outputs: Array
    powers: Array
    present: Array
    evidence: Array


def nearness(remoteness: np.ndarray) -> np.ndarray:
    """Weights that sum to one, and fall quickly outside the neighbourhood."""
    weights = 1 / (1 + remoteness**6)
    return weights / weights.sum()


def least_remoteness(points: np.ndarray, remoteness: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The lesser of each run's remoteness and that of its position among the near runs."""
    centre, _, to_white = _frames(points, remoteness, used, int(used.sum()))
    return np.minimum(remoteness, np.linalg.norm((points - centre) @ to_white, axis=1) / 1.5)


def fit_local_gp(
    training: Training, size: int, width: int, warm: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[LocalGP, np.ndarray, np.ndarray]:
    """Tune the kernel by the marginal likelihood of all outputs together.

    Args:
        training: At most ``size`` runs.
        size: The number of runs to pad to.
        width: The number of used inputs to pad to.
        warm: The ``maps`` and ``logs`` of an earlier fit, as one more start.

    Returns:
        The process, each run's leave-one-out errors ``(n, n_outputs)``, and their relative variances ``(n,)``.
    """
    n = len(training.points)
    centre, to_standard, to_white = _frames(training.points, training.remoteness, training.used, width)
    offsets = training.points - centre
    # A run among the near ones with a grossly different output counts in full: it shows the side of a thin ridge.
    by_position = least_remoteness(training.points, training.remoteness, training.used)
    remoteness = np.where(training.remoteness > _GROSS, by_position, training.remoteness)
    powers = remoteness[:, None] ** np.arange(0, 8, 2)
    columns = (offsets @ to_white, offsets @ to_standard, training.outputs, powers, np.ones(n))
    padded = [np.concatenate([column, np.zeros((size - n, *column.shape[1:]))]) for column in columns]
    # The outputs are far from independent, so they count as only a few.
    data = jax.device_put(_Padded._make([*padded, float(min(training.outputs.shape[1], training.used.sum(), 8))]))

    starts = [np.r_[logs, np.tile(_FIRST_METRIC * np.eye(width).ravel(), 2)] for logs in (_FIRST_LOGS, _SMOOTH_LOGS)]
    if warm is not None:
        metrics = (np.linalg.pinv(frame) @ old for frame, old in zip((to_standard, to_white), warm[0][1:], strict=True))
        starts.append(np.concatenate([warm[1], *(metric.ravel().clip(-5, 5) for metric in metrics)]))
    vector = min((_tune(start, data) for start in starts), key=lambda found: found[1])[0]

    logs, smooth, rough = _split(vector, width)
    maps = np.stack([to_white, to_standard @ smooth, to_white @ rough])
    inverse_root = np.asarray(_factor(vector, data)) * padded[-1]
    weights = inverse_root.T @ (inverse_root @ padded[2])
    variances = 1 / np.sum(inverse_root[:n, :n] ** 2, axis=0)
    features = np.pad(offsets @ maps, ((0, 0), (0, size - n), (0, 0)))
    return LocalGP(centre, maps, features, logs, weights, inverse_root), weights[:n] * variances[:, None], variances


def _frames(points: np.ndarray, remoteness: np.ndarray, used: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """The near runs' centre, and maps ``(p, width)`` that standardise and whiten them to a radius of about 1."""
    weights, used = nearness(remoteness), np.flatnonzero(used)
    centre = weights @ points
    offsets = (points - centre)[:, used]
    sd = np.sqrt(weights @ offsets**2)
    sd = np.maximum(sd, 1e-4 * sd.max() + 1e-12)
    values, vectors = np.linalg.eigh((offsets / sd).T * weights @ (offsets / sd))
    frames = np.zeros((2, len(centre), width))
    frames[0, used, np.arange(len(used))] = 1 / sd / np.sqrt(len(used))
    frames[1, :, : len(used)] = frames[0, :, : len(used)] @ (vectors / np.sqrt(np.maximum(values, 1e-6)) @ vectors.T)
    return centre, frames[0], frames[1]


def _tune(start: np.ndarray, data: _Padded) -> tuple[np.ndarray, float]:
    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = jax.device_get(_cost(vector, data))
        return (float(value), gradient) if np.isfinite(value) else (1e30, np.zeros_like(vector))

    bounds = [_LOG_LIMITS] * len(_FIRST_LOGS) + [(None, None)] * (len(start) - len(_FIRST_LOGS))
    return minimise(objective, start, bounds, maxfun=_ITERATIONS)


def _split(vector: Any, width: int) -> tuple[Any, Any, Any]:
    smooth, rough = vector[len(_FIRST_LOGS) :].reshape(2, width, width)
    return vector[: len(_FIRST_LOGS)], smooth, rough


def _kernel(logs: Array, a: Array, b: Array) -> Array:
    def squared(i: int, products: Array) -> Array:
        # The expanded square is a matrix product. Its rounding is far below the floor that keeps the slope finite.
        return jnp.maximum(jnp.sum(a[i] ** 2, -1)[:, None] + jnp.sum(b[i] ** 2, -1) - 2 * products, 0) + 1e-12

    linear, smooth, rough = (a[i] @ b[i].T for i in range(3))
    amplitudes = jnp.exp(logs)
    bends = amplitudes[0] * smooth**2 + amplitudes[1] * smooth**3 + amplitudes[2] * matern(squared(1, smooth), 2.5)
    return _CONSTANT + linear + bends + amplitudes[3] * matern(squared(2, rough), 0.5)


def _gram(vector: Array, data: _Padded) -> Array:
    logs, smooth, rough = _split(vector, data.white.shape[1])
    features = jnp.stack([data.white, data.standard @ smooth, data.white @ rough])
    gram = _kernel(logs, features, features) * jnp.outer(data.present, data.present)
    return gram + jnp.diag(data.powers @ jnp.exp(logs[4:]) + 1e-13 * jnp.diag(gram) + 1 - data.present)


def _inverse_root(gram: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(gram), jnp.eye(len(gram)), lower=True)


@jax.jit
def _factor(vector: Array, data: _Padded) -> Array:
    return _inverse_root(_gram(vector, data))


@jax.jit
@jax.value_and_grad
def _cost(vector: Array, data: _Padded) -> Array:
    """The negative log-posterior of the kernel, with the outputs' common scale at its best."""
    gram = _gram(vector, data)
    # The slope in the Gram matrix is known, which is much quicker than differentiating its factorisation.
    fixed, n = jax.lax.stop_gradient(gram), jnp.sum(data.present)
    root = _inverse_root(fixed)
    white = root @ data.outputs
    weights, squares = root.T @ white, jnp.sum(white**2) + 1e-20
    slope = (root.T @ root - n * weights @ weights.T / squares) / 2
    misfit = n / 2 * jnp.log(squares) - jnp.sum(jnp.log(jnp.diag(root))) + jnp.sum(slope * (gram - fixed))
    logs, smooth, rough = _split(vector, data.white.shape[1])
    metrics = jnp.stack([smooth, rough]) - _FIRST_METRIC * jnp.eye(len(smooth))
    penalty = jnp.sum(((logs - _FIRST_LOGS) / _LOG_SD) ** 2) + _METRIC_PRECISION * jnp.sum(metrics**2)
    return data.evidence * misfit + penalty / 2
