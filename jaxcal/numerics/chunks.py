"""Batched work in pieces that fit a processor's cache, or an accelerator's memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

_CACHE_BYTES, _FEWEST_ROWS = 2**23, 32  # fewer rows would starve a CPU's vector units
_HOST_BYTES, _CARD_BYTES = 2**30, 2**32


def map_chunks(
    function: Callable[..., Any], *arrays: Any, axis: int = 0, cpu_rows: int | None = None, most: int | None = None
) -> Any:
    """``function(*arrays)`` for independent rows, in chunks that suit the platform which the code is lowered for.

    The memory that a row needs is read off the traced function. A CPU takes the rows that fit its cache. An
    accelerator pays for every step of a loop, so it takes all that fit its memory.

    Args:
        function: Maps chunks of ``arrays`` to a pytree whose first axis runs over the chunk's rows.
        *arrays: Pytrees of arrays with one length along ``axis``.
        axis: The axis of ``arrays`` that runs over rows.
        cpu_rows: The rows in a chunk on a CPU, for a function that reads only some of its arrays again and again.
        most: The rows in a chunk on every platform, whatever their memory.
    """
    n_rows = jax.tree.leaves(arrays)[0].shape[axis]
    function = jax.jit(function, inline=True)  # so that it is traced once for each shape

    def in_chunks(size: int) -> Any:
        if (n_chunks := -(-n_rows // max(size, 1))) <= 1:
            return function(*arrays)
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

    if most is not None or n_rows <= 1:
        return in_chunks(most or 1)
    row_bytes = _peak_bytes(function.trace(*arrays).jaxpr.jaxpr) // n_rows + 1
    if cpu_rows is None:
        cpu_rows = max(_CACHE_BYTES // row_bytes, _FEWEST_ROWS)
    sizes = min(cpu_rows, _HOST_BYTES // row_bytes), _card_bytes() // row_bytes
    if min(sizes) >= n_rows:
        return function(*arrays)
    return lax.platform_dependent(cpu=partial(in_chunks, sizes[0]), default=partial(in_chunks, sizes[1]))


def _card_bytes() -> int:
    """A third of what JAX may take on the accelerator at hand. Without one, that of a common card."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 3 * _CARD_BYTES) // 3


def _peak_bytes(jaxpr: Jaxpr) -> int:
    """The most that the arrays made by a program take at one time. The compiler's fusions usually need less."""

    def size(variables: Any) -> int:
        return sum(one.aval.size * one.aval.dtype.itemsize for one in variables if hasattr(one.aval, "dtype"))

    made = {one for equation in jaxpr.eqns for one in equation.outvars}
    live, peak = {one for one in jaxpr.outvars if isinstance(one, Var)} & made, 0
    for equation in reversed(jaxpr.eqns):
        live = live.difference(equation.outvars) | {one for one in equation.invars if isinstance(one, Var)} & made
        own = max([size(equation.outvars), *map(_peak_bytes, jaxprs_in_params(equation.params))])
        peak = max(peak, size(live) + own)
    return peak
