"""Aggregation problems whose excess risk is known in closed form, and a driver that follows it over many seeds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxcal import aggregation


class Instance(NamedTuple):
    """``optimum(T, M)`` gives the best weights. The other two take those first, then the weights."""

    optimum: Callable[[int, int], np.ndarray]
    gradient: Callable[[Array, Array, Array], Array]  # also of a step's M + 1 uniform draws
    excess: Callable[[Array, Array], Array]


def midpoints(n_times: int) -> np.ndarray:
    return (np.arange(n_times) + 0.5) / n_times


def slope(x, y) -> float:
    """Of the logarithm of y against x."""
    return np.polyfit(x, np.log(y), 1)[0]


def _waves(n_times, n_experts):
    return (1 + 0.5 * np.cos(2 * np.pi * (midpoints(n_times)[:, None] + np.arange(n_experts) / n_experts))) / n_experts


def _shifts(pattern, n_times, n_experts):
    return np.array([np.roll(np.pad(pattern, (0, n_experts - len(pattern))), t) for t in range(n_times)])


def _signs(draws):
    return jnp.where(draws < 0.5, -1.0, 1.0)


def _regression(optimum, weights, noise):
    """The experts are the first M entries of the noise, and the target is their best blend plus half the last."""
    experts = jnp.broadcast_to(noise[..., :-1], weights.shape)
    target = aggregation.blend(optimum, experts) + 0.5 * noise[..., -1]
    return aggregation.sampled_gradient((experts - target[:, None])[None], weights)


def _cosines(optimum, weights, draws):
    angle, phase = 2 * np.pi * midpoints(len(weights))[:, None], 2 * np.pi * draws
    return _regression(optimum, weights, 2**0.5 * (np.cos(angle) * jnp.cos(phase) - np.sin(angle) * jnp.sin(phase)))


def _half_squared_distance(optimum, weights):
    return jnp.sum((weights - optimum) ** 2, axis=-1).mean() / 2


def _vertex_gradient(optimum, weights, draws):
    return aggregation.sampled_gradient(jnp.where(optimum == 1, 1, 1.5 + _signs(draws[:-1]))[None], weights)


def _vertex_excess(optimum, weights):
    others = weights * (1 - optimum)
    return jnp.mean(others.sum(axis=-1) + others.sum(axis=-1) ** 2 / 4 + jnp.sum(others**2, axis=-1)) / 2


INTERIOR = Instance(_waves, lambda best, w, draws: _regression(best, w, _signs(draws)), _half_squared_distance)
COSINES = INTERIOR._replace(gradient=_cosines)
FACE = INTERIOR._replace(optimum=partial(_shifts, [0.4, 0.3, 0.3]))
EXACT_FACE = FACE._replace(gradient=lambda best, w, _: w - best)
VERTEX = Instance(partial(_shifts, [1.0]), _vertex_gradient, _vertex_excess)


class Curves(NamedTuple):
    """The excess risk, averaged over seeds."""

    last: np.ndarray
    average: np.ndarray


def follow(seed, instance, kernel, settings, steps, *, n_seeds, n_times, n_experts=5, n_draws=None) -> Curves:
    """Run ``kernel(*settings)`` from uniform weights, and look after each number of ``steps``.

    Runs that differ only in ``settings`` and ``steps`` are compiled once if they share ``n_draws``.
    """
    draws = np.random.default_rng(seed).random((n_seeds, n_draws or steps[-1], n_experts + 1), "float32")
    bounds = np.array([[0, *steps[:-1]], steps]).T
    curves = _follow(
        instance.gradient, instance.excess, kernel, settings, instance.optimum(n_times, n_experts), draws, bounds
    )
    return Curves(*np.asarray(curves).mean(axis=1))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _follow(gradient, excess, make_kernel, settings, optimum, draws, bounds):
    kernel = make_kernel(*settings)

    def one_seed(draws):
        def step(k, state):
            return kernel.step(state, gradient(optimum, state.weights, draws[k].astype(float)))[0]

        def stretch(state, bound):
            state = lax.fori_loop(bound[0], bound[1], step, state)
            return state, (excess(optimum, state.weights), excess(optimum, state.average))

        return lax.scan(stretch, kernel.init(jnp.full_like(optimum, 1 / optimum.shape[1])), bounds)[1]

    return jax.vmap(one_seed)(draws)
