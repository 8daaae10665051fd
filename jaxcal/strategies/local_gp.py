r"""A Gaussian process for one neighbourhood of the inputs, with one kernel for all outputs.

.. math:: k = 10 + z \cdot z' + a_0 (z \cdot z')^2 + a_1 (u \cdot u')^2 + a_2 (u \cdot u')^3
          + a_3 M_{5/2}(u - u') + a_4 M_{1/2}(v - v')

z is the whitened input. u and v are linear maps of it, learnt in full: a simulator tends to bend in a few directions,
and to jump in others (the time of an event on a fixed step). With many inputs, u and v see only the directions in which
the outputs change most. Remote runs get a nugget that grows with their remoteness, so they tell the trend and cannot
spoil the detail.
"""

from typing import NamedTuple

import numpy as np

from jaxcal.model.gaussian_process import gradient_in_places, inverse_root, profiled_likelihood
from jaxcal.numerics.quasi_newton import minimise

_CONSTANT = 10.0
_MOST_BENT = 16  # directions
_MOST_WHITENED = 32  # inputs; the runs near the posterior do not fix the covariance of more
_FIRST_METRIC, _METRIC_PRECISION = 0.3, 10.0
# Logarithms of a0 to a4, then of the nugget's terms in remoteness to the power 0, 2, 4 and 6.
_FIRST_LOGS = np.array([-7.0, -2.0, -3.0, -2.0, -4.0, -7.0, -7.0, -7.0, -12.0])
_SMOOTH_LOGS = np.array([-7.0, 2.0, 0.0, -4.0, -18.0, -22.0, -22.0, -22.0, -22.0])  # a second start, with no roughness
_LOG_LIMITS, _LOG_SD = (-24.0, 8.0), 4.0
_MOST_METRIC = 1e3  # a line search may try far more
_EVALUATIONS = 60
_FULL_EFFORT = 400  # runs; with more, the tuning takes fewer steps
_GROSS = 30.0  # times the neighbourhood's radius

Features = list[np.ndarray]  # z, u and v, each (n, d)


class LocalGP(NamedTuple):
    """A tuned process. Variances are relative to the outputs' scale."""

    centre: np.ndarray  # (p,)
    maps: list[np.ndarray]  # from offsets to z, u and v
    features: Features  # of the runs
    logs: np.ndarray
    nuggets: np.ndarray  # (n,)
    weights: np.ndarray  # (n, n_outputs)
    inverse_root: np.ndarray  # (n, n)

    def mean(self, points: np.ndarray) -> np.ndarray:
        """At points ``(m, p)``, with shape ``(m, n_outputs)``. Takes NumPy or traced arrays."""
        return _kernel(self.logs, self._features(points), self.features) @ self.weights

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the variance ``(m,)`` of a new run."""
        features = self._features(points)
        towards, amplitudes = _kernel(self.logs, features, self.features), np.exp(self.logs)
        linear, smooth = (np.einsum("md,md->m", one, one) for one in features[:2])
        prior = _CONSTANT + linear + amplitudes[0] * linear**2 + (amplitudes[1] + amplitudes[2] * smooth) * smooth**2
        prior, explained = prior + amplitudes[3] + amplitudes[4], towards @ self.inverse_root.T
        variance = np.maximum(prior - np.einsum("mn,mn->m", explained, explained), 1e-13 * prior)
        return towards @ self.weights, variance + amplitudes[5]

    def covariance(self, points: np.ndarray) -> np.ndarray:
        """Among new runs at ``points``, ``(m, m)``."""
        features = self._features(points)
        explained = _kernel(self.logs, features, self.features) @ self.inverse_root.T
        nugget = np.exp(self.logs[5]) * np.eye(len(points))
        return _kernel(self.logs, features, features) - explained @ explained.T + nugget

    def whiten(self, points: np.ndarray) -> np.ndarray:
        """Coordinates in which the near runs lie within a radius of about 1."""
        return _mapped(points - self.centre, self.maps[0])

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's error ``(n, n_outputs)`` when predicted from the others, and the variance ``(n,)`` expected."""
        variances = 1 / np.sum(self.inverse_root**2, axis=0)
        return self.weights * variances[:, None], variances

    @property
    def settings(self) -> list[list[float]]:
        """What a later fit can start from, as JSON."""
        return [self.logs.tolist(), *(one.ravel().tolist() for one in self.maps[1:])]

    def _features(self, points: np.ndarray) -> Features:
        return [_mapped(points - self.centre, one) for one in self.maps]


def nearness(remoteness: np.ndarray) -> np.ndarray:
    """Weights that sum to one, and fall quickly outside the neighbourhood."""
    weights = 1 / (1 + remoteness**6)
    return weights / weights.sum()


def least_remoteness(points: np.ndarray, remoteness: np.ndarray) -> np.ndarray:
    """The lesser of each run's remoteness and that of its position among the near runs."""
    centre, _, to_white = _frames(points, nearness(remoteness))
    return np.minimum(remoteness, np.linalg.norm(_mapped(points - centre, to_white), axis=1) / 1.5)


def weighted_slopes(points: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of the outputs in each input, ``(p, n_outputs)``, by least squares."""
    offsets = (points - weights @ points) * (np.ptp(points, axis=0) > 0)  # rounding must not give a constant a slope
    gram = offsets.T * weights @ offsets
    ridge = 1e-9 * gram.diagonal() + 1e-300
    return np.linalg.solve(gram + np.diag(ridge), offsets.T * weights @ outputs)


def fit_local_gp(
    points: np.ndarray,
    outputs: np.ndarray,
    remoteness: np.ndarray,
    earlier: list[list[float]] | None = None,
    least_spread: np.ndarray | None = None,
) -> LocalGP:
    """Tune the kernel by the marginal likelihood of all outputs together.

    Args:
        points: ``(n, p)``.
        outputs: ``(n, n_outputs)``, near zero where the runs are near.
        remoteness: ``(n,)``, up to about 1 inside the neighbourhood.
        earlier: The ``settings`` of an earlier fit, as one more start.
        least_spread: A covariance ``(p, p)`` to add to that of the near runs, which may lie in a plane.
    """
    (n, p), weights = points.shape, nearness(remoteness)
    centre, to_standard, to_white = _frames(points, weights, least_spread)
    offsets, bases = points - centre, [np.diag(to_standard), to_white]
    if p > _MOST_BENT:
        slopes = weighted_slopes(offsets * to_standard, outputs, weights)
        steep = bases[0] @ np.linalg.eigh(slopes @ slopes.T)[1][:, -_MOST_BENT:] * np.sqrt(p / _MOST_BENT)
        bases = [steep, steep / (np.sqrt(_MOST_BENT * weights @ (offsets @ steep) ** 2) + 1e-3)]
    # A run among the near ones with a grossly different output counts in full: it shows the side of a thin ridge.
    remoteness = np.where(remoteness > _GROSS, least_remoteness(points, remoteness), remoteness)
    inputs = [_mapped(offsets, to_white), *(offsets @ basis for basis in bases)]
    # The outputs are far from independent, so they count as only a few.
    tuning = _Tuning(inputs, outputs, remoteness[:, None] ** np.arange(0, 8, 2), min(outputs.shape[1], p, 8))

    metrics = np.tile(_FIRST_METRIC * np.eye(min(p, _MOST_BENT)).ravel(), 2)
    starts = [np.r_[logs, metrics] for logs in (_FIRST_LOGS, _SMOOTH_LOGS)]
    if earlier:
        pairs = zip(bases, earlier[1:], strict=True)
        old = [np.linalg.lstsq(basis, np.reshape(one, (p, -1)))[0].ravel().clip(-5, 5) for basis, one in pairs]
        starts.append(np.concatenate([earlier[0], *old]))
    bounds = [_LOG_LIMITS] * len(_FIRST_LOGS) + [(None, None)] * len(metrics)
    effort = max(round(_EVALUATIONS * min(1, _FULL_EFFORT / n) ** 1.5), 9)
    found = min((minimise(tuning.cost, start, bounds, maxfun=effort // 4) for start in starts), key=lambda one: one[1])
    logs, smooth, rough = tuning.split(minimise(tuning.cost, found[0], bounds, maxfun=effort)[0])

    features, nuggets = [inputs[0], inputs[1] @ smooth, inputs[2] @ rough], tuning.powers @ np.exp(logs[5:])
    root = inverse_root(_kernel(logs, features, features) + np.diag(nuggets))
    maps = [to_white, bases[0] @ smooth, bases[1] @ rough]
    return LocalGP(centre, maps, features, logs, nuggets, root.T @ (root @ outputs), root)


class _Tuning:
    def __init__(self, inputs: Features, outputs: np.ndarray, powers: np.ndarray, evidence: float) -> None:
        self.inputs, self.outputs, self.powers, self.evidence = inputs, outputs, powers, evidence
        self.linear = inputs[0] @ inputs[0].T

    def split(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        width = self.inputs[1].shape[1]
        smooth, rough = vector[len(_FIRST_LOGS) :].reshape(2, width, width)
        return vector[: len(_FIRST_LOGS)], smooth, rough

    def cost(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log-posterior of the kernel, with the outputs' common scale at its best, and its gradient."""
        logs, *metrics = self.split(vector.clip(-_MOST_METRIC, _MOST_METRIC))
        amplitudes = np.exp(logs)
        u, v = (one @ metric for one, metric in zip(self.inputs[1:], metrics, strict=True))
        terms, (products, distance, decay, gap) = _terms(self.linear, u, u, v, v)
        gram = sum((a * term for a, term in zip(amplitudes, terms, strict=False)), _CONSTANT + self.linear)
        misfit, by_gram = profiled_likelihood(gram + np.diag(self.powers @ amplitudes[5:]), self.outputs)

        by_logs = amplitudes * np.r_[[np.vdot(by_gram, term) for term in terms], by_gram.diagonal() @ self.powers]
        by_products = by_gram * (2 * amplitudes[1] * products + 3 * amplitudes[2] * terms[1])
        by_u = 2 * by_products @ u + gradient_in_places(by_gram * (1 + distance) * decay, u) * (-5 / 6 * amplitudes[3])
        by_v = gradient_in_places(by_gram * terms[4] / gap, v) * (-amplitudes[4] / 2)
        gradient = np.r_[by_logs, (self.inputs[1].T @ by_u).ravel(), (self.inputs[2].T @ by_v).ravel()]

        first = np.r_[_FIRST_LOGS, np.tile(_FIRST_METRIC * np.eye(u.shape[1]).ravel(), 2)]
        precision = np.where(np.arange(len(vector)) < len(logs), _LOG_SD**-2, _METRIC_PRECISION)
        value = self.evidence * misfit + precision @ (vector - first) ** 2 / 2
        return value, self.evidence * gradient + precision * (vector - first)


def _terms(linear: np.ndarray, *places: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The kernel's five terms between two sets, from ``u, u', v, v'``, and the parts that their slopes need."""
    xp = linear.__array_namespace__()

    def squares(one: np.ndarray, other: np.ndarray, products: np.ndarray) -> np.ndarray:
        return abs(((one**2).sum(1) + 1e-12)[:, None] + (other**2).sum(1) - 2 * products)

    products = places[0] @ places[1].T
    distance = xp.sqrt(5 * squares(places[0], places[1], products))
    gap = xp.sqrt(squares(places[2], places[3], places[2] @ places[3].T)) + 1e-100
    decay, square = xp.exp(-distance), products * products
    terms = [linear * linear, square, square * products, (1 + distance * (1 + distance / 3)) * decay, xp.exp(-gap)]
    return terms, [products, distance, decay, gap]


def _kernel(logs: np.ndarray, a: Features, b: Features) -> np.ndarray:
    total = a[0] @ b[0].T
    for amplitude, term in zip(np.e**logs, _terms(total, a[1], b[1], a[2], b[2])[0], strict=False):
        term *= amplitude
        total += term
    return total + _CONSTANT


def _mapped(offsets: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return offsets * frame if frame.ndim == 1 else offsets @ frame


def _frames(
    points: np.ndarray, weights: np.ndarray, least_spread: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The near runs' centre, and what standardises and what whitens them to a radius of about 1."""
    centre, p = weights @ points, points.shape[1]
    covariance = (points - centre).T * weights @ (points - centre) + (0 if least_spread is None else least_spread)
    sd = np.sqrt(covariance.diagonal())
    sd = np.maximum(sd, 1e-4 * sd.max() + 1e-12)
    if p > _MOST_WHITENED:
        return centre, 1 / sd / np.sqrt(p), 1 / sd / np.sqrt(p)
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    whitening = vectors / np.sqrt(np.maximum(values, 1e-6)) @ vectors.T
    return centre, 1 / sd / np.sqrt(p), whitening / sd[:, None] / np.sqrt(p)
