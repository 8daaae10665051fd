"""The likelihood of a model's residuals: the error model at the best fit, plus an emulator's own error."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.errors import JaxcalError
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.screening import Screened, screen
from jaxcal.model.noise.traced import TracedErrors
from jaxcal.model.prior import PRIOR_PRECISION
from jaxcal.problem import Problem
from jaxcal.strategies.curvature.descent import Objective, Optimum, Prior
from jaxcal.workflow.methods.algorithms.forward import Forward, Residuals
from jaxcal.workflow.methods.curvature.cheap import CheapSimulator
from jaxcal.workflow.methods.curvature.modes import Whiten, errors_at, reweighted

_SECANT = 0.05  # long enough to see the slope of a forest, which is flat in steps
_N_FOLDS = 5
_CHEAP_PRODUCTS = 4096  # in each evaluation; a short log can afford every direction of the emulator's error


class LeastSquaresFit(NamedTuple):
    """What is known at the point of least weighted squares."""

    point: np.ndarray
    residual: np.ndarray
    weigh: Whiten  # multiplies each sample's residual by its weight
    model: ErrorModel
    errors: np.ndarray  # an emulator's held-out errors as residuals, (m, size); m is 0 without one
    likelihood: Any


class _SimulatorLikelihood(NamedTuple):
    residuals: Residuals
    errors: TracedErrors
    by_case: Any  # splits a residual

    def __call__(self, x: Array) -> Array:
        return self.errors.log_likelihood(self.by_case(self.residuals(jax.random.key(0), x)))


class _EmulatorLikelihood(NamedTuple):
    r"""Gaussian in the whitened residual, with covariance ``floor * I`` plus that of the held-out errors."""

    exact: _SimulatorLikelihood
    shapes: Any  # (k, size): the errors' principal directions, each times the root of the share that it absorbs
    floor: Any

    def whiten(self, residuals: Any) -> Any:
        return self.exact.errors.whiten(self.exact.by_case(residuals))

    def __call__(self, x: Array) -> Array:
        white = self.whiten(self.exact.residuals(jax.random.key(0), x))
        return (jnp.sum((self.shapes @ white) ** 2) - jnp.sum(white**2)) / (2 * self.floor)


@jax.tree_util.register_static
class _Splitter(tuple):
    """The start and the end of each case's residual."""

    def __call__(self, residuals: Any) -> list[Any]:
        return [residuals[..., start:stop] for start, stop in self]


def long_secants(forward: Forward, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The residuals at ``x`` and their slopes ``(p, size)`` over steps that span an emulator's roughness."""
    steps = _SECANT * np.minimum(forward.box[1] - forward.box[0], 1)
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
    problem, flat = forward.problem, Prior.flat(np.array(forward.box), forward.problem.space.domain)
    by_case = _Splitter((span.start, span.stop) for span in problem.spans)

    def errors_near(x: np.ndarray) -> np.ndarray:
        return np.empty((0, problem.size)) if forward.errors is None else forward.residual_errors(x)

    def weigh(optimum: Optimum) -> Whiten:
        errors = errors_near(optimum.point)
        screened = screen(problem.records, by_case(_without_emulator_error(problem, optimum.residual, errors)))
        return partial(np.multiply, _weights(screened, by_case(errors)))

    simulator = CheapSimulator(problem, lambda seeds, points: forward.run(points))
    objective = Objective(simulator, flat, np.asarray, lambda cost: 1e-6 * cost + 1e-20)
    if not (good := np.isfinite(objective.costs(starts)[0])).any():
        raise JaxcalError("The simulator failed at a point where it had worked. If it is random, let it take a seed.")
    objective, best = reweighted(objective, min(map(objective.descend, starts[good]), key=lambda one: one.cost), weigh)
    point, residual, errors = best.point, best.residual, errors_near(best.point)
    slopes = best.slopes if forward.errors is None else long_secants(forward, point)[1]
    rest = _without_emulator_error(problem, residual, errors)
    model = errors_at(problem, flat, best._replace(residual=rest, slopes=slopes), 0)
    traced = TracedErrors.of(model, by_case(np.vstack([residual, slopes])))
    likelihood: Any = _SimulatorLikelihood(forward.residuals, traced, by_case)
    if len(errors):
        white = traced.whiten(by_case(errors))
        floor = _error_floor(white, traced.whiten(by_case(slopes)))
        likelihood = _EmulatorLikelihood(likelihood, _absorbing_shapes(white, floor), floor)
    return LeastSquaresFit(point, residual, objective.whiten, model, errors, likelihood)


def _without_emulator_error(problem: Problem, residual: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """What is left of the residual once an emulator's error has taken its share."""
    rest, both = residual, problem.by_case(np.vstack([errors, residual]))
    for _ in range(3 if len(errors) else 0):
        screened = screen(problem.records, problem.by_case(rest))
        white = np.hstack([s.whitened(s.record.errors(both)) for s in screened])
        gram = white[:-1] @ white[:-1].T + len(errors) * np.eye(len(errors))
        rest = residual - np.linalg.solve(gram, white[:-1] @ white[-1]) @ errors
    return rest


def _weights(screened: list[Screened], errors: list[np.ndarray]) -> np.ndarray:
    """The inverse of each sample's uncertainty, at most 1. ``errors`` are an emulator's, for each case."""
    parts = []
    for one in screened:
        own, part = one.inverse_sds / one.record.factor, errors[one.record.block][:, one.record.span]
        parts.append(own / np.hypot(1, own * np.sqrt(np.sum(part**2) / max(part.size, 1))))
    return np.concatenate(parts) / max(part.max() for part in parts)


def _principal_components(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances and directions of the principal components."""
    directions, values, _ = np.linalg.svd(errors.T, full_matrices=False)  # LAPACK is faster on a tall matrix
    return values**2 / len(errors), directions.T


def _absorbing_shapes(errors: np.ndarray, floor: float) -> np.ndarray:
    """The low-rank part of the inverse covariance. Its rank takes few values, so that compiled code is reused."""
    variances, directions = _principal_components(errors)
    kept = max(8, _CHEAP_PRODUCTS // errors.shape[1], 2 ** int(np.sum(variances > 0.05 * floor)).bit_length())
    return (np.sqrt(variances / (variances + floor))[:, None] * directions)[:kept]


def _error_floor(errors: np.ndarray, slopes: np.ndarray) -> float:
    """The least variance to allow in every direction, so that unseen errors shift the estimate no more than it admits.

    A few held-out runs span few directions, and precise data would pin the parameters by all the others. So each fold
    of the runs is judged under the covariance of the rest.
    """
    shortened = np.transpose(np.linalg.qr(np.vstack([errors, slopes]).T, mode="r"))  # with the same lengths and angles
    errors, slopes = np.split(shortened, [len(errors)])
    folds = [np.arange(len(errors)) % _N_FOLDS == fold for fold in range(min(_N_FOLDS, len(errors)))]
    splits = [(errors[fold], *_principal_components(errors[~fold])) for fold in folds]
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
