"""Which runs to make next when minimising a loss of the residuals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from jaxcal.strategies.history import History


class SearchState(NamedTuple):
    """What the search remembers between proposals. Every field is a JSON value."""

    radius: float = 0.2
    seen: int = 0
    converged: bool = False


def propose(
    seed: int,
    state: SearchState,
    history: History,
    n_wanted: int,
    *,
    loss: Callable[[np.ndarray], float] | None = None,
    tolerance: float = 1e-4,
) -> tuple[SearchState, np.ndarray]:
    """Propose up to ``n_wanted`` points, shape ``(k, p)``; none means wait, or that the search has converged."""
    n, p = history.points.shape
    rng = np.random.default_rng([seed, n, len(history.pending)])
    losses = history.losses if n else np.empty(0)
    ok = np.isfinite(losses)
    if ok.sum() <= p:
        design = np.vstack([history.start, history.start + np.diag(np.where(history.start > 0.7, -0.2, 0.2))])
        design = np.vstack([design[n + len(history.pending) :], rng.random((n_wanted, p))])
        return state, np.clip(design[:n_wanted], history.lower, history.upper)
    best = int(np.argmin(losses))
    radius = state.radius if n == state.seen else min(0.4, state.radius * (1.5 if best >= state.seen else 0.75))
    if radius < tolerance:
        return SearchState(radius, n, True), np.empty((0, p))
    centre, residuals = history.points[best], np.hstack(history.residuals)
    steps = history.points[ok] - centre
    weights = 1 / (radius**2 + np.sum(steps**2, axis=1))[:, None]
    slopes = np.linalg.pinv(weights * steps) @ (weights * (residuals[ok] - residuals[best]))
    box = np.maximum(history.lower - centre, -radius), np.minimum(history.upper - centre, radius)
    step = lsq_linear(slopes.T, -residuals[best], box, method="bvls").x
    points = centre + step + 0.05 * radius * rng.standard_normal((n_wanted, p))
    return SearchState(radius, n), np.clip(points, history.lower, history.upper)
