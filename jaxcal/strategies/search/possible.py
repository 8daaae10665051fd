"""From the step that the emulators like best to one that can be run: on whole numbers, and within the constraints."""

from collections.abc import Callable

import numpy as np

from jaxcal.model.domain import Domain
from jaxcal.strategies.history import History
from jaxcal.strategies.search.steps import Planner, Step
from jaxcal.strategies.search.subproblem import Region, Wall

_FINALISTS = 3  # sets of whole numbers, for each of which the real coordinates are optimised again
_MOST_WALLS = 5
_PROBE, _MARGIN = 1e-6, 1e-5  # around a constraint's edge


def possible_step(planner: Planner, region: Region, history: History, made: np.ndarray) -> Step:
    """The best step to a point that is not among those ``made``. Its gains are minus infinity if there is none."""
    domain = history.domain
    if not domain.integers:
        step = _within_constraints(planner, region, domain, history.points[-1])
        gain, safe_gain = (
            value if domain.is_new(region.clip(point)[None], made)[0] else -np.inf
            for point, value in ((step.point, step.gain), (step.safe_point, step.safe_gain))
        )
        return step._replace(gain=gain, safe_gain=safe_gain)
    relaxed, whole = planner.step(region), np.isin(np.arange(len(history.start)), domain.integers)
    steps = [relaxed._replace(gain=-np.inf, safe_gain=-np.inf)]
    for point in _roundings(planner, region, history, relaxed.point, made):
        pinned = region._replace(lower=np.where(whole, point, region.lower), upper=np.where(whole, point, region.upper))
        step = _within_constraints(planner, pinned, domain, point)
        if domain.is_new(step.point[None], made)[0]:
            steps.append(step)
    safest = max(steps, key=lambda step: step.safe_gain)
    return max(steps, key=lambda step: step.gain)._replace(safe_point=safest.safe_point, safe_gain=safest.safe_gain)


def _roundings(planner: Planner, region: Region, history: History, x: np.ndarray, made: np.ndarray) -> np.ndarray:
    """Points on whole numbers near ``x`` or the centre, the best by a quadratic model, and the centre itself."""
    domain, hessian = history.domain, planner.hessian(x)
    free = [j for j in domain.integers if region.lower[j] < region.upper[j]]
    real = ~np.isin(np.arange(len(x)), list(domain.cells))
    line = domain.snap(np.linspace(region.clip(planner.centre), x, 5))
    points = np.vstack([line, *(domain.neighbours(end, free, pairs=True) for end in line[[0, -1]])])
    follow = np.linalg.lstsq(hessian[real][:, real], hessian[real][:, ~real])[0]
    moved = points.copy()
    moved[:, real] = (x[real] - (points - x)[:, ~real] @ follow.T).clip(region.lower[real], region.upper[real])
    points = np.where(domain.allows(moved)[:, None], moved, points)
    ranked = points[np.argsort(np.sum((points - x) @ hessian * (points - x), axis=1), kind="stable")]
    ranked = np.vstack([ranked[domain.is_new(ranked, made)][: 4 * _FINALISTS], line[0]])
    firsts = np.sort(np.unique(ranked[:, ~real], axis=0, return_index=True)[1])
    kept = [row for rank, row in enumerate(firsts) if rank < _FINALISTS or (ranked[row] == line[0])[~real].all()]
    return ranked[kept]


def _within_constraints(planner: Planner, region: Region, domain: Domain, latest: np.ndarray) -> Step:
    """A step that breaks a constraint is planned again, behind the plane that touches it.

    ``latest`` stands in for the centre if that lies outside the region or the constraints.
    """
    step = planner.step(region)
    if domain.rule is None:
        return step
    known = np.array([planner.centre, latest]).clip(region.lower, region.upper)
    if not len(inside := known[domain.allows(known)][:1]):
        return step._replace(gain=-np.inf, safe_gain=-np.inf)
    for tries in range(_MOST_WALLS + 1):
        ends = np.array([region.clip(step.point), region.clip(step.safe_point)])
        if (allowed := domain.allows(ends)).all():
            return step._replace(point=ends[0], safe_point=ends[1])
        shares = np.where(allowed, 1.0, _crossings(domain.allows, inside, ends))
        edges = inside + shares[:, None] * (ends - inside)
        real = ~np.isin(np.arange(len(latest)), list(domain.cells))
        if tries == _MOST_WALLS or (wall := _tangent(domain.allows, edges[allowed.argmin()], real, region)) is None:
            break
        region = region._replace(walls=(*region.walls, wall))
        step = planner.step(region)
    gains = np.minimum(shares * [step.gain, step.safe_gain], [step.gain, step.safe_gain])
    return step._replace(point=edges[0], safe_point=edges[1], gain=gains[0], safe_gain=gains[1])


def _crossings(allows: Callable[[np.ndarray], np.ndarray], inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """How much of the way from each point to its partner is allowed, by bisection."""
    shares = np.zeros(len(outside))
    for half in 0.5 ** np.arange(1, 25):
        shares += half * allows(inside + (shares + half)[:, None] * (outside - inside))
    return shares


def _tangent(allows: Callable[[np.ndarray], np.ndarray], x: np.ndarray, real: np.ndarray, box: Region) -> Wall | None:
    """The plane through some points of the constraints' edge around ``x``, moved a little inwards."""
    cloud = x + _PROBE * real * np.random.default_rng(0).standard_normal((6 * real.sum() + 12, len(x)))
    cloud = cloud.clip(box.lower, box.upper)
    if (allowed := allows(cloud)).all() or not allowed.any():
        return None
    inside, outside = (np.resize(cloud[rows], cloud.shape) for rows in (allowed, ~allowed))
    edge, normal = inside + _crossings(allows, inside, outside)[:, None] * (outside - inside), np.zeros(len(x))
    normal[real] = np.linalg.svd((edge - edge.mean(0))[:, real])[2][-1]
    normal *= np.sign(normal @ (outside - inside).mean(0))
    return normal, float(_MARGIN - normal @ edge.mean(0))
