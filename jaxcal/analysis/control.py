"""Optimal control that pays for straying from reference trajectories."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import optimize

from jaxcal.analysis.marginals import Marginals
from jaxcal.analysis.scores import traced_score
from jaxcal.errors import JaxcalError
from jaxcal.numerics.tracing import as_pytree

FEASIBLE = 1e-3
SLOPE = 40  # the objective is scaled to this gradient over the box, so that one tolerance serves all problems


class Rollout(NamedTuple):
    """What some controls lead to. Scale each constraint so that 0.001 is a negligible violation."""

    cost: Array
    times: Array  #: ``(n,)``
    values: Array  #: ``(n, d)``, in the coordinates and units of the references
    equalities: Array  #: each must be 0
    inequalities: Array  #: each must be 0 or more


class ControlSweep(NamedTuple):
    """The best controls found for each penalty weight, along the first axis."""

    weights: np.ndarray
    controls: np.ndarray
    cost: np.ndarray
    score: np.ndarray
    rollouts: list[Rollout]


def penalised_control(
    rollout: Callable[[Array], Rollout],
    marginals: Marginals,
    start: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    weights: Sequence[float] | np.ndarray,
    *,
    max_steps: int = 200,
) -> ControlSweep:
    r"""Minimise :math:`\text{cost} - \lambda \, \text{MML}` under constraints, for each weight :math:`\lambda`.

    The score is the normalised density, since the confidence level has no gradient. The problem is not convex, so
    sequential quadratic programming runs down the weights, each time from the last optimum. Each weight
    then takes the best of all feasible optima.

    Args:
        rollout: A traceable function of the controls. As a ``jax.tree_util.Partial`` it compiles once for all its data.
        marginals: From :func:`fit_marginals`.
        start: Controls of any shape. The score has no gradient far from the references, so start near them.
        bounds: The finite lowest and highest controls, each broadcast against ``start``.
        weights: The values of :math:`\lambda`, in the units of the cost.
        max_steps: The most steps in each search.

    References:
        Rommel, Bonnans, Gregorutti and Martinon (2018).
    """
    first, low, high = np.broadcast_arrays(*(np.asarray(part, float) for part in (start, *bounds)))
    lambdas = np.asarray(weights, float).ravel()
    if not (np.isfinite(high - low).all() and (low < high).all()):
        raise JaxcalError("Each control needs finite bounds, with the lower below the upper.")
    if not lambdas.size or not (np.isfinite(lambdas) & (lambdas >= 0)).all():
        raise JaxcalError("Give one or more penalty weights, each 0 or more.")
    problem = jax.device_put((as_pytree(rollout), marginals, low, high - low))

    def outcome(unit: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(part, float) for part in _outcome(unit, *problem))

    def slopes(unit: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(part, float) for part in _slopes(unit, *problem))

    unit = ((first - low) / (high - low)).clip(0, 1).ravel()
    optima, gradients = [unit], slopes(unit)[0]
    for weight in np.unique(lambdas)[::-1]:
        mix = SLOPE * np.array([1, -weight]) / (np.linalg.norm(gradients, axis=1) @ [1, weight] or 1)
        optima.append(_search(_remembering(outcome), _remembering(slopes), mix, optima[-1], max_steps))
    outcomes = [outcome(optimum) for optimum in optima]
    violations = np.array([np.max([*np.abs(equal), *-above, 0]) for _, equal, above in outcomes])
    violations[[not np.isfinite(objectives).all() for objectives, *_ in outcomes]] = np.inf
    if not (feasible := np.flatnonzero(violations <= FEASIBLE)).size:
        raise JaxcalError(
            f"No controls met the constraints at a finite cost; the nearest missed by {np.nanmin(violations):.3g}. "
            "Relax them, widen the bounds, or start nearer to a feasible trajectory."
        )
    cost, score = np.array([outcomes[i][0] for i in feasible]).T
    best = np.argmin(cost - lambdas[:, None] * score, axis=1)
    controls = low + (high - low) * np.array(optima)[feasible[best]].reshape(-1, *low.shape)
    return ControlSweep(lambdas, controls, cost[best], score[best], [rollout(jnp.asarray(one)) for one in controls])


def _search(outcome: Callable, slopes: Callable, mix: np.ndarray, start: np.ndarray, max_steps: int) -> np.ndarray:
    constraints = [
        {"type": kind, "fun": lambda unit, i=i: outcome(unit)[i], "jac": lambda unit, i=i: slopes(unit)[i]}
        for i, kind in ((1, "eq"), (2, "ineq"))
        if outcome(start)[i].size
    ]
    found = optimize.minimize(
        lambda unit: mix @ outcome(unit)[0],
        start,
        jac=lambda unit: mix @ slopes(unit)[0],
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints=constraints,
        options={"maxiter": max_steps, "ftol": 1e-4},  # float32 rollouts cannot meet a finer tolerance
    )
    return found.x.clip(0, 1)


def _remembering(function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """SciPy asks for the objective and each constraint apart, at the same point."""
    cached = lru_cache(maxsize=1)(lambda raw: function(np.frombuffer(raw)))
    return lambda unit: cached(unit.tobytes())


@jax.jit
def _outcome(unit: Array, rollout: Callable, marginals: Marginals, low: Array, width: Array) -> tuple[Array, ...]:
    path = rollout(low + width * unit.reshape(low.shape))
    objectives = jnp.stack([path.cost, traced_score(marginals, path.times, path.values)])
    return objectives, jnp.ravel(path.equalities), jnp.ravel(path.inequalities)


@jax.jit
def _slopes(unit: Array, *problem: Any) -> tuple[Array, ...]:
    """Backwards through the costly score, and forwards for the many constraints."""
    objectives = jax.jacrev(lambda u: _outcome(u, *problem)[0])(unit)
    return objectives, *jax.jacfwd(lambda u: _outcome(u, *problem)[1:])(unit)
