"""The dynamic programme behind the warping losses, for a batch of pairs.

The cells of an anti-diagonal do not depend on each other, so each step of a scan fills one, for all the pairs of a
chunk. A diagonal is one flat vector, with the pairs interleaved and a wall at each end, so that every access is a
contiguous slice whatever the batch size. With a band, it holds only the band's cells.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxcal.numerics.chunks import map_chunks

Cells = tuple[Array, ...]  # the path cost, then anything else that the recursion carries
_CELLS_IN_CACHE = 2**13
_CELLS_KEPT = 2**22  # of the tables that a chunk keeps for its gradient


class Recursion(NamedTuple):
    """How a cell follows from its three predecessors. The last of a cell's ``n_values`` is the result."""

    cell: Callable[[Array, Array, Cells, Cells, Cells], Cells]  # (cost, i - j, diagonal, above, left)
    n_values: int
    cost: Callable[[Array], Array]  # of the difference in one channel
    band: int | None


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def warp(recursion: Recursion, y: Array, z: Array, lengths: Array) -> Array:
    """The last cell's result for ``y[:lengths[0]]`` and ``z[:lengths[1]]``, of shapes ``(n, R)`` and ``(m, R)``."""
    chex.assert_shape([y, z, lengths], [(None, z.shape[-1]), (None, y.shape[-1]), (2,)])
    return _for_one_pair(partial(_values, recursion), y, z, lengths)


@warp.defjvp
def _warp_jvp(recursion: Recursion, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Finding the gradient at once frees each chunk's table; reverse mode would keep those of the whole batch.
    value, by_y, by_z = _value_and_gradients(recursion, *primals)
    return value, jnp.sum(by_y * tangents[0]) + jnp.sum(by_z * tangents[1])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _value_and_gradients(recursion: Recursion, y: Array, z: Array, lengths: Array) -> tuple[Array, Array, Array]:
    return _for_one_pair(partial(_gradients, recursion), y, z, lengths)


@_value_and_gradients.defjvp
def _second_derivatives(recursion: Recursion, primals: Any, tangents: Any) -> Any:
    def unbatched(y: Array, z: Array) -> tuple[Array, ...]:  # JAX cannot differentiate through the vmap rule
        return tuple(x[0] for x in _gradients(recursion, y[None], z[None], primals[2][None]))

    return jax.jvp(unbatched, tuple(primals[:2]), tuple(tangents[:2]))


def _for_one_pair(batched: Callable[..., Any], *pair: Array) -> Any:
    """Call a function of a batch so that any enclosing ``vmap`` lengthens that batch."""
    function = custom_vmap(batched)

    @function.def_vmap
    def merge(size: int, mapped: list[bool], *arrays: Array) -> Any:
        arrays = tuple(
            x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
            for x, is_mapped in zip(arrays, mapped, strict=True)
        )
        results = function(*(lax.collapse(x, 0, 2) for x in arrays))
        results = jax.tree.map(lambda x: x.reshape(*arrays[0].shape[:2], *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return jax.tree.map(lambda x: x[0], function(*(x[None] for x in pair)))


@dataclass(frozen=True)
class _Table:
    """The geometry of a chunk. Diagonal k holds the cells (i, k - i) for ``width`` rows from ``first_row(k)``."""

    recursion: Recursion
    n_pairs: int
    n: int
    m: int

    @property
    def width(self) -> int:
        return (self.n if self.recursion.band is None else self.recursion.band) + 1

    @property
    def diagonals(self) -> Array:
        return jnp.arange((self.n + self.m + 1) // 3 * 3)  # whole turns of the three buffers

    def first_row(self, k: Any) -> Any:
        return -1 if self.recursion.band is None else (k - self.recursion.band + 1) >> 1

    def flatten(self, series: Array) -> Cells:
        """From (pairs, times, R) to a vector for each channel, with margins for the rows outside the table."""
        padded = jnp.pad(series, ((0, 0), (self.width + 2, self.width + 2), (0, 0)))
        return tuple(padded.T.reshape(series.shape[2], -1))

    def unflatten(self, channels: Cells) -> Array:
        return jnp.stack(channels).reshape(len(channels), -1, self.n_pairs).T[:, self.width + 2 : -self.width - 2]

    def window(self, vectors: Cells, start: Any) -> Cells:
        size = self.width * self.n_pairs
        return tuple(
            lax.dynamic_slice_in_dim(x, start * self.n_pairs, size, allow_negative_indices=False) for x in vectors
        )

    def write(self, vectors: Cells, start: Any, windows: Cells) -> Cells:
        update = partial(
            lax.dynamic_update_slice_in_dim, start_index=start * self.n_pairs, axis=0, allow_negative_indices=False
        )
        return tuple(map(update, vectors, windows))

    def add(self, vectors: Cells, start: Any, windows: Cells) -> Cells:
        return self.write(vectors, start, tuple(map(jnp.add, self.window(vectors, start), windows)))

    def starts(self, k: Array) -> tuple[Any, ...]:
        """Where diagonal k reads y, the reversed z, diagonal k - 2, and diagonal k - 1 (above, then left)."""
        row, margin = self.first_row(k), self.width + 2
        shift = row - self.first_row(k - 1)
        return margin + row, margin + self.m - 1 - k + row, row - self.first_row(k - 2), shift, shift + 1

    def fill(self, k: Array, y: Cells, z: Cells, *neighbours: Cells) -> Cells:
        cost = sum(
            (self.recursion.cost(a - b) for a, b in zip(y[1:], z[1:], strict=True)), self.recursion.cost(y[0] - z[0])
        )
        rows = self.first_row(k) + jnp.arange(cost.size) // self.n_pairs
        total, *rest = self.recursion.cell(cost, (2 * rows - k).astype(cost.dtype), *neighbours)
        if (band := self.recursion.band) is not None:  # every other diagonal has one cell fewer in the band
            total = jnp.where(jnp.arange(cost.size) < (self.width - (k + band & 1)) * self.n_pairs, total, _wall(cost))
        return total, *rest

    def last_cells(self, lengths: Array) -> tuple[Array, Array]:
        """The diagonal of each pair's last cell, and its place there."""
        k = lengths.sum(axis=1) - 2
        rows = jnp.clip(lengths[:, 0] - self.first_row(k), 1, self.width)
        return k, rows * self.n_pairs + jnp.arange(self.n_pairs)

    def sweep(self, y: Cells, z: Cells, lengths: Array, keep: bool) -> tuple[Array, Any]:
        """The results and, with ``keep``, all the diagonals from -2 on."""
        last, place = self.last_cells(lengths)
        empty: Cells = (jnp.full((self.width + 2) * self.n_pairs, _wall(y[0])),)
        empty += (jnp.zeros_like(empty[0]),) * (self.recursion.n_values - 1)
        corner = -self.first_row(-2) * self.n_pairs  # cell (-1, -1), where every path starts
        origin = (empty[0].at[corner : corner + self.n_pairs].set(0), *empty[1:])

        def step(carry: Any, k: Array) -> tuple[Any, Any]:
            older, old, spare, results = carry
            new = self.write(spare, 1, self.fill(k, *map(self.window, (y, z, older, old, old), self.starts(k))))
            results = jnp.where(k == last, new[-1].at[place].get(mode="promise_in_bounds"), results)
            return (old, new, older, results), older if keep else None

        start = (origin, empty, empty, jnp.zeros(self.n_pairs, y[0].dtype))
        (older, _, _, results), kept = lax.scan(step, start, self.diagonals, unroll=3)  # three buffers, and no copies
        return results, (kept, older)

    def sweep_back(self, y: Cells, z: Cells, lengths: Array, kept: Cells, newest: Cells) -> tuple[Cells, Cells]:
        """The gradients of the results by y and z. Automatic differentiation would copy both at every step."""
        last, place = self.last_cells(lengths)
        (ends,) = self.window((jnp.full(newest[0].shape, -1).at[place].set(last),), 1)
        zeros = partial(jax.tree.map, jnp.zeros_like)

        def step(carry: Any, item: tuple[Array, Cells]) -> tuple[Any, None]:
            (old, by_y, by_z, by_old, by_new), (k, older) = carry, item
            starts = self.starts(k)
            _, pull_back = jax.vjp(partial(self.fill, k), *map(self.window, (y, z, older, old, old), starts))
            *others, by_result = self.window(by_new, 1)
            *parts, left = pull_back((*others, by_result + (ends == k)))
            by_y, by_z, by_older, by_old = map(self.add, (by_y, by_z, zeros(old), by_old), starts[:4], parts)
            return (older, by_y, by_z, by_older, self.add(by_old, starts[4], left)), None

        start = (newest, *zeros((y, z, newest, newest)))
        (_, by_y, by_z, _, _), _ = lax.scan(step, start, (self.diagonals, kept), reverse=True)
        return by_y, by_z


def _wall(like: Array) -> Array:
    """The cost of a cell that no path reaches. Infinity would turn soft minima into NaN."""
    return jnp.asarray(jnp.finfo(like.dtype).max / 4, like.dtype)


def _values(recursion: Recursion, y: Array, z: Array, lengths: Array) -> Array:
    def chunk(y: Array, z: Array, lengths: Array) -> Array:
        table = _Table(recursion, len(y), y.shape[1], z.shape[1])
        return table.sweep(table.flatten(y), table.flatten(z[:, ::-1]), lengths, keep=False)[0]

    whole = _Table(recursion, len(y), y.shape[1], z.shape[1])
    return map_chunks(chunk, y, z, lengths, cpu_rows=_CELLS_IN_CACHE // whole.width)


def _gradients(recursion: Recursion, y: Array, z: Array, lengths: Array) -> tuple[Array, Array, Array]:
    def chunk(y: Array, z: Array, lengths: Array) -> tuple[Array, Array, Array]:
        table = _Table(recursion, len(y), y.shape[1], z.shape[1])
        flat = table.flatten(y), table.flatten(z[:, ::-1])
        results, kept = table.sweep(*flat, lengths, keep=True)
        by_y, by_z = table.sweep_back(*flat, lengths, *kept)
        return results, table.unflatten(by_y), table.unflatten(by_z)[:, ::-1]

    whole = _Table(recursion, len(y), y.shape[1], z.shape[1])
    size = min(_CELLS_IN_CACHE, _CELLS_KEPT // (whole.n + whole.m)) // whole.width
    return map_chunks(chunk, y, z, lengths, cpu_rows=size)
