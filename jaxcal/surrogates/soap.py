"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner, as an Optax transformation."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.custom_batching import sequential_vmap

MAX_SIDE = 400


class _Stack(NamedTuple):
    momentum: Array  # (n_matrices, rows, columns)
    squares: Array  # in the rotated coordinates
    grams: dict[int, Array]  # for each axis that is rotated
    rotations: dict[int, Array]


def scale_by_soap(
    shapes: Sequence[tuple[int, ...]], b1: float = 0.95, b2: float = 0.99, refresh: int = 25
) -> optax.GradientTransformation:
    """Adam's direction, taken in coordinates where the gradients of each weight matrix are uncorrelated.

    It acts on the weights as one flat vector. Matrices of about one size are padded and stacked, so that the time
    to compile does not grow with the depth of the network.

    Args:
        shapes: The shapes of the arrays in the vector, in order.
        b1: The decay of the momentum.
        b2: The decay of the second moments.
        refresh: Steps between eigendecompositions. Vectors, and sides longer than ``MAX_SIDE``, are not rotated.

    References:
        Vyas et al. (2024), *SOAP: Improving and stabilizing Shampoo using Adam*.
    """
    places = _stack_places(shapes)
    back = np.argsort(np.concatenate([place.ravel() for place in places]))[: sum(map(math.prod, shapes))]

    def init(params: Any) -> tuple[Array, list[_Stack]]:
        def stack(shape: tuple[int, ...]) -> _Stack:
            zeros = jnp.zeros(shape, params.dtype)
            axes = [axis for axis in (1, 2) if 1 < shape[axis] <= MAX_SIDE]
            grams = {axis: jnp.zeros((shape[0], shape[axis], shape[axis]), params.dtype) for axis in axes}
            return _Stack(zeros, zeros, grams, grams)

        return jnp.zeros((), jnp.int32), [stack(place.shape) for place in places]

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Array, tuple[Array, list[_Stack]]]:
        count, stacks = state
        gradients = [jnp.append(updates, 0)[place] for place in places]
        grams = [
            {axis: b2 * gram + (1 - b2) * (g @ g.mT if axis == 1 else g.mT @ g) for axis, gram in stack.grams.items()}
            for g, stack in zip(gradients, stacks, strict=True)
        ]
        rotations = jax.lax.cond(
            count % refresh == 0,
            lambda: jax.tree.map(_eigenvectors, grams),
            lambda: [stack.rotations for stack in stacks],
        )
        correction = jnp.sqrt(1 - b2 ** (count + 1)) / (1 - b1 ** (count + 1))
        directions, moved = [], []
        for g, stack, gram, rotation in zip(gradients, stacks, grams, rotations, strict=True):
            momentum = b1 * stack.momentum + (1 - b1) * g
            squares = b2 * stack.squares + (1 - b2) * _rotate(g, rotation) ** 2
            # The clip bounds the step just after a refresh, when the second moments belong to the old axes.
            step = jnp.clip(correction * _rotate(momentum, rotation) / (jnp.sqrt(squares) + 1e-12), -1, 1)
            directions.append(_rotate(step, {axis: q.mT for axis, q in rotation.items()}).ravel())
            moved.append(_Stack(momentum, squares, gram, rotation))
        return jnp.concatenate(directions)[back], (count + 1, moved)

    return optax.GradientTransformation(init, update)


def _stack_places(shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """For each stack, where its entries lie in the flat vector. Padding points just past the end."""
    sizes = [math.prod(shape) for shape in shapes]
    stacks: dict[tuple[int, ...], list[np.ndarray]] = {}
    for shape, flat in zip(shapes, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True):
        if len(shape) < 2:
            stacks.setdefault((), []).extend(flat.reshape(-1, 1, 1))
            continue
        matrix = flat.reshape(-1, shape[-1])
        matrix = np.pad(matrix, [(0, -side % 32) for side in matrix.shape], constant_values=sum(sizes))
        stacks.setdefault(matrix.shape, []).append(matrix)
    return [np.array(stack, np.int32) for stack in stacks.values()]


def _eigenvectors(grams: Array) -> Array:
    # One at a time: a batched LAPACK call waits on XLA's CPU threads, so a few at once can deadlock them all.
    return jax.lax.map(sequential_vmap(lambda gram: jax.lax.linalg.eigh(gram, symmetrize_input=False)[0]), grams)


def _rotate(g: Array, rotations: dict[int, Array]) -> Array:
    for axis, q in rotations.items():
        g = q.mT @ g if axis == 1 else g @ q
    return g
