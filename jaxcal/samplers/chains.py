"""Run a batch of chains in sweeps, and keep their states."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.numerics.keys import numbered
from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.mixing import Mixing
from jaxcal.samplers.moves import ChainKernel
from jaxcal.samplers.target import Particles

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Sweeps(NamedTuple):
    """The chains' states, and totals over all sweeps."""

    n_sweeps: Array
    state: Any
    log_sizes: Array
    kept: Any  # in the end, particles chain by chain
    acceptance: Array
    mixing: Mixing
    travel: Array  # each chain's mean position, less its start
    n_evaluations: Array
    n_failed: Array


def run_chains(
    key: Array,
    kernel: ChainKernel,
    log_sizes: Array,
    frame: Frame,
    length: int,
    keep_all: bool,
    goes_on: Callable[[Sweeps], Array] | None = None,
) -> Sweeps:
    """One sweep of ``length - 1`` steps, and more for as long as ``goes_on`` says so.

    With ``keep_all``, each chain keeps ``length`` states, spread over its sweeps. Otherwise it keeps its last.
    """
    start = kernel.state[0]
    p = start.position.shape[1]

    def sweep(before: Sweeps) -> Sweeps:
        def draw(key: Array, index: Array) -> Any:
            return kernel.prepare(kernel.draw(key), before.log_sizes, index)

        def step(carry: tuple[Any, Array, Any], inputs: tuple[Array, Any]) -> tuple[Any, Any]:
            ((packed, *others), log_sizes, moved), (index, numbers) = carry, inputs
            numbers = numbers if keep_all else draw(numbers, index)
            (chains, *others), log_sizes, info = kernel.step((_unpack(packed), *others), log_sizes, index, numbers)
            moved = None if keep_all else moved + (chains.position - start.position)
            return ((_pack(chains), *others), log_sizes, moved), (packed if keep_all else None, info)

        steps, n_sweeps = jnp.arange(length - 1), before.n_sweeps + 1
        keys, indices = numbered(key, before.n_sweeps * length + steps), before.n_sweeps + steps
        # Random numbers are quicker made all at once, and then take as much memory as the states that are kept.
        inputs = indices, jax.vmap(draw)(keys, indices) if keep_all else keys
        carry: Any = before.state, before.log_sizes, None if keep_all else jnp.zeros_like(start.position)
        (state, log_sizes, moved), (kept, info) = jax.lax.scan(step, carry, inputs)
        if kernel.settle is not None:
            state, log_sizes, info = kernel.settle(state, log_sizes)
        if kept is not None:
            moved = jnp.tensordot(jnp.ones(length - 1, kept.dtype), kept, 1)[:, :p] - (length - 1) * start.position
            kept = jnp.where(_is_replaced(steps, n_sweeps)[:, None, None], kept, before.kept)
        n_steps = (n_sweeps * (length - 1)).astype(moved.dtype)
        travel = before.travel + (moved - (length - 1) * before.travel) / n_steps
        white = frame.whiten(jnp.stack([start.position, _unpack(state[0]).position, start.position + travel]))
        return Sweeps(
            n_sweeps=n_sweeps,
            state=state,
            log_sizes=log_sizes,
            kept=kept,
            acceptance=info.acceptance.mean(),
            mixing=Mixing.of(white, n_steps),
            travel=travel,
            n_evaluations=before.n_evaluations + info.n_evaluations.sum(),
            n_failed=before.n_failed + info.n_failed.sum(),
        )

    none, one, packed = jnp.zeros((), int), jnp.ones((), start.position.dtype), _pack(start)
    kept = jnp.zeros((length - 1, *packed.shape), packed.dtype) if keep_all else None
    state, travel = (packed, *kernel.state[1:]), jnp.zeros_like(start.position)
    first = Sweeps(none, state, log_sizes, kept, one, Mixing(one, one, one), travel, none, none)
    last = sweep(first) if goes_on is None else jax.lax.while_loop(goes_on, sweep, first)
    kept = jnp.concatenate([last.kept, last.state[0][None]]).swapaxes(0, 1) if keep_all else last.state[0]
    return last._replace(kept=_unpack(kept.reshape(-1, p + 2)))


def _is_replaced(slots: Array, n_sweeps: Array) -> Array:
    """The kept states that give way to the newest sweep's, so that each sweep's share grows with its number."""
    scattered = (slots / len(slots) + n_sweeps * _GOLDEN_RATIO) % 1
    return scattered * (n_sweeps + 1) < 2


def _pack(particles: Particles) -> Array:
    """As one array, which one kernel updates and one stores."""
    return jnp.column_stack(particles)


def _unpack(packed: Array) -> Particles:
    return Particles(packed[:, :-2], packed[:, -2], packed[:, -1])
