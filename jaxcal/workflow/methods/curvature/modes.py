"""The optima of a cheap simulator, by iteratively reweighted least squares from many starts."""

from collections.abc import Callable

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.linear import Slopes
from jaxcal.model.noise.screening import screen
from jaxcal.model.prior import NORMAL_SCORES
from jaxcal.problem import Problem
from jaxcal.problem.parameters import Space
from jaxcal.strategies.curvature.descent import Objective, Optimum, Prior, spread_starts
from jaxcal.workflow.strategy import Context

Whiten = Callable[[np.ndarray], np.ndarray]

FEW_PARAMETERS = 12
_MOST_REWEIGHTINGS = 12
_ROUGH = 0.03  # the gain at which a further start stops, as a share of the margin within which an optimum matters
_STEP = 0.0125  # for a prior's slope: that of a normal prior's table


def prior_of(space: Space, centre: np.ndarray | None = None) -> Prior:
    """The prior with its gradient and curvature.

    A periodic coordinate runs for half a period to either side of the ``centre``, or without end if there is none.
    """
    box, periodic, tables = np.array([space.lower, space.upper]), list(space.domain.periodic), space.tables
    box[:, periodic] = [[-np.inf], [np.inf]] if centre is None else centre[periodic] + np.array([[-0.5], [0.5]])
    quantiles, densities = np.asarray(tables.quantiles), np.asarray(tables.log_heights)
    plain, weights = np.array([kind == "real" for kind in space.kinds.values()]), np.exp(-(NORMAL_SCORES**2) / 2)
    curved = np.flatnonzero(plain & (np.ptp(densities, axis=1) > 1e-9))
    means = np.average(quantiles, 1, weights)
    precision = np.diag(1 / np.average((quantiles - means[:, None]) ** 2, 1, weights))
    curvature = precision * np.isin(np.arange(len(plain)), curved)
    for joint, own in space.joints.items():
        curvature[np.ix_(own, own)] = joint.precision * np.outer(space.widths[own], space.widths[own])
        precision[np.ix_(own, own)] = curvature[np.ix_(own, own)]

    def log_density(x: np.ndarray) -> np.ndarray:
        inside = ((x >= box[0]) & (x <= box[1])).all(1)
        return np.where(inside, space.prior.log_density(space.domain.wrap(x)), -np.inf)

    def gradient(x: np.ndarray) -> np.ndarray:
        found = np.zeros(x.shape)
        for j in curved:
            ends = np.add.outer([-_STEP, _STEP], x[:, j]).clip(*box[:, j])
            found[:, j] = np.subtract(*np.interp(ends, quantiles[j], densities[j])) / np.minimum(
                ends[0] - ends[1], -1e-12
            )
        for joint, own in space.joints.items():
            found[:, own] = joint.gradient(space.decode(x)[:, own]) * space.widths[own]
        return found

    return Prior(box, space.domain, log_density, gradient, curvature, precision)


def noise_weights(problem: Problem, residual: np.ndarray, n_fitted: float = 0.0) -> Whiten:
    """A rough whitening for errors like this residual. A learnt size allows for ``n_fitted`` degrees of freedom."""
    screened = screen(problem.records, problem.by_case(residual))
    shrink = np.sqrt(max(1 - n_fitted / problem.size, 1e-4))

    def whiten(rows: np.ndarray) -> np.ndarray:
        each = zip(screened, problem.channels, problem.channel_spans, strict=True)
        parts = [
            one.whitened(rows[:, span] / one.record.factor) * (c.noise.has_size or shrink) for one, c, span in each
        ]
        return np.hstack(parts)

    return whiten


def n_fitted(prior: Prior, optimum: Optimum) -> float:
    """How many combinations of the parameters the data inform."""
    precision = optimum.information + prior.precision
    return float(np.trace(np.linalg.solve(precision + np.diag(1e-12 * precision.diagonal()), optimum.information)))


def reweighted(objective: Objective, optimum: Optimum, weigh: Callable[[Optimum], Whiten]) -> tuple[Objective, Optimum]:
    """Descend and reweight in turn. With equal weights, a noisy channel or an outlier would dominate the fit."""
    probe = np.random.default_rng(0).standard_normal((1, len(optimum.residual)))
    for _ in range(_MOST_REWEIGHTINGS):
        before, after = objective.whiten(probe), (whiten := weigh(optimum))(probe)
        if (
            before.shape == after.shape
            and np.mean(np.abs(after - before) / (np.abs(after) + np.abs(before) + 1e-300)) < 0.01 / len(probe.T) ** 0.5
        ):
            break
        objective = objective._replace(whiten=whiten)
        optimum = objective.descend(optimum.point)
    return objective, optimum


def find_optima(
    study: Context,
    objective: Objective,
    weigh: Callable[[Optimum], Whiten],
    within: Callable[[float], float],
    n_starts: int,
) -> tuple[Objective, list[Optimum]]:
    """The reweighted objective and its optima, best first, from the best stored run, the start and a design.

    ``within`` maps the least cost to the margin inside which another optimum still matters. ``n_starts``, up
    to 16, is the number of descents for many parameters. A few parameters get 24 or more.
    """
    space, history = study.problem.space, study.history
    is_few = len(space.names) <= FEW_PARAMETERS
    known = np.array([history.points[np.argmin(history.losses)], space.start])
    starts = spread_starts(objective, np.vstack([known, space.design(126 if is_few else 14, study.seed)]))
    if not len(starts):
        raise JaxcalError("The simulator failed at a point where it had worked. If it is random, let it take a seed.")
    objective, best = reweighted(objective, objective.descend(starts[0]), weigh)
    if is_few:
        optima = objective.optima(np.vstack([best.point, starts[1:96]]), 24, within)
    else:  # most steps of a descent would creep along a field's flat valleys, and change no ranking
        rough = objective._replace(tolerance=lambda cost: max(objective.tolerance(cost), _ROUGH * within(cost)))
        first, *others = rough.optima(np.vstack([best.point, starts[1:n_starts]]), n_starts, within)
        optima = [objective.descend(first.point), *others]
    if optima[0].cost < best.cost - within(best.cost) / 4:  # the weights were those of a worse fit
        objective, best = reweighted(objective, optima[0], weigh)
        optima = objective.optima(np.array([best.point, *(one.point for one in optima[1:8])]), 8, within)
    return objective, optima


def errors_at(problem: Problem, prior: Prior, optimum: Optimum, seed: int) -> ErrorModel:
    """The error model at an optimum, with the simulator linearised there and its parameters integrated out."""
    x, root = optimum.point, np.linalg.cholesky(prior.precision)
    is_tied, sds = np.count_nonzero(root, axis=0) + np.count_nonzero(root, axis=1) > 2, 1 / root.diagonal()
    slopes = np.linalg.solve(root, optimum.slopes)
    room = np.where(is_tied, [[-np.inf], [np.inf]], (prior.box - x) / sds)
    room[:, list(prior.domain.cells)] = 0.0
    uses = problem.uses | is_tied
    shared = np.flatnonzero(problem.uses.all(0) & ~is_tied & (np.arange(len(x)) < problem.n_inputs))
    blocks = [block[used] for block, used in zip(problem.by_case(slopes), uses, strict=True)]
    centre = np.linalg.solve(root, prior.gradient(x[None])[0]) if len(x) > FEW_PARAMETERS else None
    return ErrorModel(
        seed, problem.records, problem.by_case(optimum.residual), Slopes(blocks, uses, room, shared, centre=centre)
    )
