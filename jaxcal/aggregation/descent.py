"""Projected and mirror descent on paths in the simplex, as ``init``/``step`` kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcal.aggregation.risk import exact_gradient, optimality_gap, sampled_gradient, times_in_cache
from jaxcal.aggregation.schedules import Schedule, last_iterate
from jaxcal.aggregation.simplex import entropic_map, project, raise_to_floor
from jaxcal.errors import JaxcalError
from jaxcal.numerics.chunks import map_chunks


class DescentState(NamedTuple):
    """Where a descent stands. The arrays have shape ``(T, M)``."""

    weights: Array
    """The iterate, at which the next gradient is due."""
    dual: Array
    """What the gradient is subtracted from: the weights, or their logarithms up to a constant."""
    average: Array
    """The average of the iterates whose gradients have been used."""
    n_steps: Array
    """The steps taken."""


class DescentInfo(NamedTuple):
    """What one step saw."""

    step_size: Array
    """The step that was taken."""
    gap: Array
    """Shape ``(T,)``: the :func:`optimality_gap` before the step."""


class Kernel(NamedTuple):
    """A descent method. The caller owns the loop and the gradients."""

    init: Callable[[Array], DescentState]
    """``init(weights)``."""
    step: Callable[[DescentState, Array], tuple[DescentState, DescentInfo]]
    """``step(state, gradient)``, with the gradient at ``state.weights``."""


def projected_descent(step_size: ArrayLike | Schedule, *, average: Schedule = last_iterate) -> Kernel:
    r"""Projected gradient descent, :math:`W_{k+1}(t) = \Pi(W_k(t) - \eta_k g_k(t))`.

    Args:
        step_size: A number, or any Optax schedule.
        average: The share of the newest iterate in the average, as a schedule.

    References:
        Carlier (2024), theorem 3.3 and proposition 3.5.
    """

    def euclidean_map(dual: Array, old: Array) -> tuple[Array, Array]:
        weights = project(dual, near=old)
        return weights, weights

    return _kernel(lambda weights: weights, euclidean_map, step_size, average)


def mirror_descent(step_size: ArrayLike | Schedule, *, average: Schedule = last_iterate, floor: float = 0.0) -> Kernel:
    r"""Entropic mirror descent, :math:`W_{k+1}(t) \propto W_k(t) \exp(-\eta_k g_k(t))`.

    Args:
        step_size: A number, or any Optax schedule.
        average: The share of the newest iterate in the average, as a schedule.
        floor: The least weight :math:`\delta`, below :math:`1/M`. With ``decaying_step(convexity * floor)`` and
            ``weighted_average``, the excess risk falls as :math:`1/K`.

    References:
        Carlier (2024), theorem 3.2 and proposition 3.6.
    """

    def floored_map(dual: Array, _: Array) -> tuple[Array, Array]:
        if not floor:
            return entropic_map(dual)
        if not 0 < floor * dual.shape[-1] < 1:
            raise JaxcalError(
                f"floor is {floor}. With {dual.shape[-1]} experts, choose one from 0 to below 1/{dual.shape[-1]}."
            )
        weights = raise_to_floor(entropic_map(dual)[0], floor)
        return weights, jnp.log(weights)

    return _kernel(jnp.log, floored_map, step_size, average)


def descend(kernel: Kernel, moments: Array, n_steps: int) -> DescentState:
    """Take steps with exact gradients from uniform weights.

    Args:
        kernel: Its step size must be the same at all times.
        moments: From :func:`error_moments`, shape ``(T, M, M)``.
        n_steps: How many steps to take.
    """
    chex.assert_rank(moments, 3)

    def run(chunk: Array) -> DescentState:
        return _iterate(kernel, lambda _, weights: exact_gradient(chunk, weights), chunk[:, 0], jnp.arange(n_steps))

    return _by_times(run, moments, n_steps, cpu_rows=times_in_cache(moments[0].size), axis=0)


def descend_sampled(key: Array, kernel: Kernel, errors: Array, n_steps: int, *, batch_size: int = 1) -> DescentState:
    """Take steps from uniform weights, each on scenarios drawn with replacement.

    Args:
        key: Draws ``randint(key, (n_steps, batch_size), 0, n)``.
        kernel: Its step size must be the same at all times.
        errors: Predictions minus targets, shape ``(n, T, M)``.
        n_steps: How many steps to take.
        batch_size: The number of scenarios in each step.
    """
    chex.assert_rank(errors, 3)
    batches = jax.random.randint(key, (n_steps, batch_size), 0, len(errors))

    def run(chunk: Array) -> DescentState:
        return _iterate(kernel, lambda batch, weights: sampled_gradient(chunk[batch], weights), chunk[0], batches)

    return _by_times(run, errors, n_steps, cpu_rows=times_in_cache(8 * batch_size * errors.shape[-1]), axis=1)


def _kernel(
    to_dual: Callable[[Array], Array],
    to_simplex: Callable[[Array, Array], tuple[Array, Array]],
    step_size: ArrayLike | Schedule,
    average: Schedule,
) -> Kernel:
    def init(weights: Array) -> DescentState:
        return DescentState(weights, to_dual(weights), weights, jnp.zeros((), int))

    def step(state: DescentState, gradient: Array) -> tuple[DescentState, DescentInfo]:
        count = state.n_steps.astype(state.weights.dtype)
        size = jnp.asarray(step_size(count) if callable(step_size) else step_size, count.dtype)
        mean = state.average + average(count) * (state.weights - state.average)
        weights, dual = to_simplex(state.dual - size * gradient, state.weights)
        info = DescentInfo(size, optimality_gap(gradient, state.weights))
        return DescentState(weights, dual, mean, state.n_steps + 1), info

    return Kernel(init, step)


def _iterate(kernel: Kernel, gradient: Callable[[Array, Array], Array], like: Array, inputs: Array) -> DescentState:
    def step(state: DescentState, item: Array) -> tuple[DescentState, None]:
        return kernel.step(state, gradient(item, state.weights))[0], None

    # On an accelerator, the loop's own counting and copying would be a third of a step's kernels.
    run = partial(lax.scan, step, kernel.init(jnp.full_like(like, 1 / like.shape[-1])), inputs)
    return lax.platform_dependent(cpu=run, default=partial(run, unroll=8))[0]


def _by_times(run: Callable[[Array], DescentState], data: Array, n_steps: int, **chunks: Any) -> DescentState:
    """Nothing couples two times, so a few of them take all their steps while their data are in the cache."""
    data = jnp.asarray(data, jnp.result_type(data, float))
    weights, dual, average = map_chunks(lambda chunk: run(chunk)[:3], data, **chunks)
    return DescentState(weights, dual, average, jnp.asarray(n_steps))
