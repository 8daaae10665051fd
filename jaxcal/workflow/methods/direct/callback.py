"""A simulator that JAX cannot trace, called from within a compiled sampler."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jax.tree_util import Partial

from jaxcal.numerics.precision import on_cpu
from jaxcal.workflow.methods.algorithms.forward import Keyed, seeds_of
from jaxcal.workflow.methods.curvature.cheap import Batched

# Compiled code knows a simulator only by its number here, so it serves every problem of one shape.
_simulators: dict[int, Batched] = {}
_errors: dict[int, BaseException] = {}
_handles = count()


@contextmanager
def called_back(simulate: Batched, n_cases: int, size: int) -> Iterator[Partial]:
    """The simulator as a traceable ``(key, x) -> vector``. An error or Ctrl-C in it is raised when the block ends."""

    def traceable(handle: Array, key: Array, x: Array) -> Array:
        # pure_callback would deadlock: its JAX arrays wait on the dispatch queue, which the caller is blocking.
        call = buffer_callback(_fill, jax.ShapeDtypeStruct((size,), jnp.float64), vmap_method="broadcast_all")
        return call(handle, seeds_of(key, n_cases), x)

    _simulators[handle := next(_handles)] = simulate
    try:
        with on_cpu("Sampling a simulator that JAX cannot trace"):
            yield Partial(Keyed((n_cases, size), traceable), np.int32(handle))
    finally:
        del _simulators[handle]
        if handle in _errors:
            raise _errors.pop(handle)


def _fill(context: Any, *buffers: Any) -> None:
    out, handles, seeds, points = map(np.asarray, buffers)
    out[...], handle = np.nan, int(handles.flat[0])
    if handle in _simulators and handle not in _errors:
        try:
            rows = (array.reshape(-1, array.shape[-1]).copy() for array in (seeds, points))
            out[...] = _simulators[handle](*rows).reshape(out.shape)
        except BaseException as error:  # it cannot pass through compiled code
            _errors[handle] = error
