"""The model that a sampler sees: one traceable map from coordinates to residuals, whatever stands behind it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.problem import Channel, Problem
from jaxcal.problem.residuals import ResidualMap

_REACH = 1.0  # how far past the prior's bulk a search may go, in widths of the bulk


@dataclass(frozen=True)
class Keyed:
    """A closure that is equal to any other with its key, so that later calibrations reuse compiled code."""

    key: Hashable
    function: Callable[..., Any] = field(compare=False)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def layout_key(problem: Problem) -> Hashable:
    """Equal for problems that turn coordinates into the same inputs, and compare the same channels."""
    space = problem.space
    probes = space.decode(np.array([space.lower, space.upper, (space.lower + 3 * space.upper) / 4]))
    cases = [(case.own, [(c.name, _layout(c)) for c in case.channels]) for case in problem.cases]
    return repr((space.all_names, space.fixed, space.log.tolist(), probes.tobytes(), cases))


def _layout(channel: Channel) -> Hashable:
    return channel.time.tobytes(), channel.scalar, channel.logger


class Residuals(NamedTuple):
    """``(key, x) -> residuals`` of all channels end to end, as one pytree. A failed run gives NaN."""

    simulate: Callable[[Array, Array], Array]
    residual_map: ResidualMap

    def __call__(self, key: Array, x: Array) -> Array:
        return self.residual_map(self.simulate(key, x))


@dataclass(frozen=True, eq=False)
class Forward:
    """A problem with its model. Use it under ``float64()``.

    Attributes:
        simulate: A pytree, ``(key, x) ->`` every channel at its measured times, end to end.
        box: The coordinates to search in.
        errors: An emulator's held-out errors ``(m, size)``, in the channels' units. None for a simulator.
        random: Whether the output depends on the key.
        in_python: Whether each evaluation is a call of a plain function, and so far dearer.
    """

    problem: Problem
    simulate: Callable[[Array, Array], Array]
    box: tuple[np.ndarray, np.ndarray]
    errors: Any = None
    random: bool = False
    in_python: bool = False

    @cached_property
    def residuals(self) -> Residuals:
        return jax.device_put(Residuals(self.simulate, self.problem.residual_map))

    def residual_errors(self, x: np.ndarray) -> np.ndarray:
        """The held-out errors as residuals near ``x``. The place matters only for channels compared in logarithms."""
        simulated, scaled = self.run(x[None]), self.problem.residual_map
        return (scaled(simulated + 1e-4 * self.errors) - scaled(simulated)) * 1e4

    def run(self, points: np.ndarray, key: Array | None = None) -> np.ndarray:
        """Simulated vectors at points ``(n, p)``. Without a key, a random simulator keeps to one seed."""
        n, size = len(points), points.shape[1] + 1  # one shape, that of a Jacobian, so one compilation
        batches = np.resize(points, (-(-n // size), size, size - 1))
        numbers = np.arange(batches[..., 0].size).reshape(-1, size) * (key is not None)
        key = jax.random.key(0) if key is None else key
        # Each batch is awaited. JAX queues only so many computations, and a called-back simulator may need a place.
        parts = [np.asarray(_batch(self.simulate, key, *pair)) for pair in zip(numbers, batches, strict=True)]
        return np.concatenate(parts)[:n]


@jax.jit
def _batch(simulate: Callable[[Array, Array], Array], key: Array, numbers: Array, points: Array) -> Array:
    return jax.vmap(lambda number, x: simulate(jax.random.fold_in(key, number), x))(numbers, points)


@jax.jit
def each(function: Callable[[Array], Array], rows: Array) -> Array:
    """A pytree function at every row."""
    return jax.vmap(function)(rows)


def seeds_of(key: Array, n: int) -> Array:
    """Seeds for a simulator, which fit a C int."""
    return (jax.random.bits(key, (n,), jnp.uint32) >> 1).astype(jnp.int32)


def prior_box(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The prior's support, without its far tails."""
    return np.maximum(problem.space.lower, -_REACH), np.minimum(problem.space.upper, 1 + _REACH)
