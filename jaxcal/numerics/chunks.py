"""Batched work in pieces that fit a processor's cache, or an accelerator's memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_ACCELERATOR_FACTOR = 64  # enough work to fill a GPU, and little enough to fit its memory


def map_chunks(function: Callable[..., Any], *arrays: Any, size: int, axis: int = 0) -> Any:
    """``function(*arrays)`` for independent rows, ``size`` rows at a time on a CPU and many more elsewhere.

    Unlike ``lax.map``, it hands whole chunks to ``function`` and compiles it for one shape.

    Args:
        function: Maps chunks of ``arrays`` to a pytree whose first axis runs over the chunk's rows.
        *arrays: Pytrees of arrays with one length along ``axis``.
        size: The most rows in a chunk on a CPU.
        axis: The axis of ``arrays`` that runs over rows.
    """
    n_rows = jax.tree.leaves(arrays)[0].shape[axis]
    if n_rows <= max(size, 1):
        return function(*arrays)

    def in_chunks(most: int) -> Any:
        n_chunks = -(-n_rows // max(most, 1))
        length = -(-n_rows // n_chunks)
        starts = jnp.minimum(jnp.arange(n_chunks) * length, n_rows - length)  # the last chunk overlaps its neighbour

        def chunk(start: jax.Array) -> Any:
            return function(*jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, length, axis), arrays))

        def store(results: Any, start: jax.Array) -> tuple[Any, None]:
            return jax.tree.map(
                lambda x, new: lax.dynamic_update_slice_in_dim(x, new, start, 0), results, chunk(start)
            ), None

        empty = jax.tree.map(lambda x: jnp.zeros((n_rows, *x.shape[1:]), x.dtype), jax.eval_shape(chunk, starts[0]))
        return lax.scan(store, empty, starts)[0]

    return lax.platform_dependent(cpu=partial(in_chunks, size), default=partial(in_chunks, size * _ACCELERATOR_FACTOR))
