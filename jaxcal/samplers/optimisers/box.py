"""What the minimisers share: a loss on the unit cube, with NaN as infinity, and the derivative of its minimum."""

from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.tracing import as_pytree, is_traced, scalar

Loss = Callable[[Any], Array]
Bound: TypeAlias = ArrayTree | float
"""An array or a list of numbers; a pytree of those; or one number for all parameters."""


class Optimum(NamedTuple):
    """The best point found. Its derivatives are those of an exact minimum, by the implicit function theorem."""

    position: ArrayTree  #: In the form of the bounds.
    value: Array  #: The loss there. Infinite if it failed everywhere.
    n_evaluations: Array  #: Calls of the loss, over all starts.


class Minimisation(NamedTuple):
    """The user's arguments, as pytrees of one structure."""

    loss: Loss
    lower: ArrayTree
    upper: ArrayTree
    start: ArrayTree


class Box(NamedTuple):
    """A problem over vectors, scaled to the unit cube."""

    loss: Callable[..., Array]
    start: Array  # in the unit cube
    data: list[Array]  # the further arguments of the loss
    lower: Array
    upper: Array

    def position(self, unit: Array) -> Array:
        position = self.lower + unit * (self.upper - self.lower)
        return position + jax.lax.stop_gradient(jnp.clip(position, self.lower, self.upper) - position)

    def value(self, unit: Array) -> Array:
        value = self.loss(self.position(unit), *self.data)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def starts(self, key: Array, n: int) -> Array:
        return jax.random.uniform(key, (n, len(self.start)), self.start.dtype).at[0].set(self.start)


Search = Callable[[Box], tuple[Array, Array, Array]]
"""Gives the ends ``(n, p)`` of its searches in the unit cube, their values and their counts of evaluations."""


def problem_of(loss: Loss, lower: Bound, upper: Bound, start: Bound | None) -> Minimisation:
    """Check the arguments, and give them one structure and shape."""
    given = [jax.tree.map(jnp.asarray, tree, is_leaf=_is_list) for tree in (lower, upper, start) if tree is not None]
    fullest = max(given, key=lambda tree: (not isinstance(tree, Array), len(jax.tree.leaves(tree))))
    try:
        leaves = zip(*(jax.tree.leaves(jax.tree.broadcast(tree, fullest)) for tree in given), strict=True)
        columns = zip(*(jnp.broadcast_arrays(*(leaf * 1.0 for leaf in group)) for group in leaves), strict=True)
        trees = [jax.tree.unflatten(jax.tree.structure(fullest), column) for column in columns]
    except ValueError as error:
        shapes = " and ".join(str(jax.tree.map(jnp.shape, tree)) for tree in given)
        raise JaxcalError(f"The bounds and the start must have the same names and shapes, not {shapes}.") from error
    low, high, *first = map(jnp.atleast_1d, trees) if isinstance(fullest, Array) else trees
    for a, b in zip(jax.tree.leaves(low), jax.tree.leaves(high), strict=True):
        if not is_traced(b - a) and not np.all(np.isfinite(b - a) & (a <= b)):
            raise JaxcalError(f"The bounds must be finite, with lower at most upper, not {a} and {b}.")
    return Minimisation(as_pytree(loss), low, high, first[0] if first else None)


def _is_list(node: object) -> bool:
    """Whether a node is a plain sequence of numbers, which stands for a vector."""
    return type(node) in (list, tuple) and all(isinstance(x, Number) or getattr(x, "ndim", 1) == 0 for x in node)  # type: ignore[attr-defined]


def minimum(problem: Minimisation, search: Search) -> Optimum:
    """Run a search, of which no step is differentiated. Call it under ``jit``."""
    (lower, unravel), (upper, _) = ravel_pytree(problem.lower), ravel_pytree(problem.upper)
    start = jnp.full_like(lower, 0.5)
    if problem.start is not None:
        start = jnp.clip((ravel_pytree(problem.start)[0] - lower) / jnp.where(upper > lower, upper - lower, 1), 0, 1)
    with full_precision():
        # Whatever the loss closes over becomes an argument. `jax.closure_convert` would leave traced integers behind.
        traced = jax.make_jaxpr(lambda x: scalar(problem.loss(unravel(x)), "The loss").astype(x.dtype))(lower)
        loss, data = lambda x, *data: jax.core.eval_jaxpr(traced.jaxpr, data, x)[0], list(traced.consts)
        units, values, counts = search(Box(loss, *jax.lax.stop_gradient((start, data, lower, upper))))
    position, value = _solution(loss, units[jnp.argmin(values)], values.min(), lower, upper, *data)
    return Optimum(unravel(position), value, counts.sum())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solution(
    loss: Callable, unit: Array, value: Array, lower: Array, upper: Array, *data: Array
) -> tuple[Array, Array]:
    return Box(loss, unit, [], lower, upper).position(unit), value


def _solution_tangent(loss: Callable, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The gradient stays zero in the free coordinates, and the others stay on their bounds (Blondel et al., 2022)."""
    unit, _, *setting = primals
    changes = {i: change for i, change in enumerate(tangents[2:]) if not isinstance(change, SymbolicZero)}

    def value(unit: Array, varying: dict[int, Array]) -> Array:
        lower, upper, *data = (varying.get(i, fixed) for i, fixed in enumerate(setting))
        return Box(loss, unit, data, lower, upper).value(unit)

    def gradients(unit: Array) -> tuple:
        return (jax.grad(value, (0, 1))(unit, {i: setting[i] for i in changes}),) * 2

    # The mixed derivatives are formed whole. A product with them could not be transposed through a solver's loops.
    try:
        with full_precision():
            (hessian, mixed), (gradient, slopes) = jax.jacfwd(gradients, has_aux=True)(unit)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise JaxcalError(
            f"The derivative of a minimum needs the second derivatives of the loss, and JAX cannot take them: {error} "
            "Write the loss with operations that JAX can differentiate, or put jax.lax.stop_gradient on its data."
        ) from error

    def along(derivatives: dict[int, Array]) -> Array:
        terms = (
            jnp.tensordot(change, derivatives[i], change.ndim, precision="highest") for i, change in changes.items()
        )
        return jnp.asarray(sum(terms), unit.dtype)

    # A search may end just short of a bound, so a coordinate is held if a Newton step along it would cross one.
    reach, width = jnp.abs(jnp.diag(hessian)), setting[1] - setting[0]
    free = (gradient <= unit * reach) & (-gradient <= (1 - unit) * reach) & (width > 0)
    curvature = jnp.where(free & free[:, None], hessian, jnp.eye(len(unit), dtype=unit.dtype))
    shift = -jnp.linalg.solve(curvature, jnp.where(free, along(mixed), 0))
    moved = sum((share * changes[i] for i, share in enumerate((1 - unit, unit)) if i in changes), width * shift)
    return _solution(loss, *primals), (moved, along(slopes))


_solution.defjvp(_solution_tangent, symbolic_zeros=True)
