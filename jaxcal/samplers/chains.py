"""Run a batch of chains until they forget where they began."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.moves import ChainKernel, StepInfo
from jaxcal.samplers.target import Particles

_FORGOTTEN = 0.5


class Sweeps(NamedTuple):
    """The last sweep's states, and totals over all sweeps."""

    n_sweeps: Array
    state: Any
    log_sizes: Array
    kept: Particles  # chain by chain
    acceptance: Array
    correlation: Array  # between the chains' starts and ends, in the slowest whitened coordinate
    memory: Array  # those correlations summed over the coordinates
    n_evaluations: Array
    n_failed: Array


def run_chains(
    key: Array,
    kernel: ChainKernel,
    log_sizes: Array,
    frame: Frame,
    *,
    length: int,
    keep_all: bool,
    max_sweeps: int,
    thorough: bool = False,
) -> Sweeps:
    """Sweeps of ``length - 1`` steps. With ``keep_all`` a sweep's ``length`` states are kept, otherwise its last.

    They go on while any coordinate remembers its start, and if ``thorough`` also while all of them together do.
    """
    start = kernel.state[0]
    origin = _standardise(frame.whiten(start.position))
    n_chains, p = origin.shape
    harmless = 1 + 2 * (p / n_chains) ** 0.5  # one slow direction, and the sum's own noise

    def keep(kept: Particles, state: Any, index: Array | int) -> Particles:
        return jax.tree.map(lambda old, new: jax.lax.dynamic_update_index_in_dim(old, new, index, 1), kept, state[0])

    def step(carry: tuple[Any, Array, Particles], inputs: tuple[Array, Array, Any]) -> tuple[Any, StepInfo]:
        (state, log_sizes, kept), (sweeps, index, numbers) = carry, inputs
        numbers = numbers if keep_all else kernel.draw(numbers)
        state, log_sizes, info = kernel.step(state, log_sizes, sweeps + index, numbers)
        return (state, log_sizes, keep(kept, state, index + 1 if keep_all else 0)), info

    def sweep(before: Sweeps) -> Sweeps:
        keys = jax.random.split(jax.random.fold_in(key, before.n_sweeps), length - 1)
        # Random numbers are quicker made all at once, and then take as much memory as the states that are kept.
        numbers = jax.vmap(kernel.draw)(keys) if keep_all else keys
        inputs = (jnp.full(length - 1, before.n_sweeps), jnp.arange(length - 1), numbers)
        carry = (before.state, before.log_sizes, keep(before.kept, before.state, 0))
        (state, log_sizes, kept), info = jax.lax.scan(step, carry, inputs)
        correlations = jnp.sum(origin * _standardise(frame.whiten(state[0].position)), 0)
        return Sweeps(
            n_sweeps=before.n_sweeps + 1,
            state=state,
            log_sizes=log_sizes,
            kept=kept,
            acceptance=info.acceptance.mean(),
            correlation=correlations.max(),
            memory=correlations.sum(),
            n_evaluations=before.n_evaluations + info.n_evaluations.sum(),
            n_failed=before.n_failed + info.n_failed.sum(),
        )

    none, one = jnp.zeros((), int), jnp.ones((), start.position.dtype)

    def is_stuck(now: Sweeps) -> Array:
        return (now.n_sweeps < max_sweeps) & ((now.correlation > _FORGOTTEN) | (thorough & (now.memory > harmless)))

    kept = jax.tree.map(lambda leaf: jnp.zeros_like(leaf[:, None]).repeat(length if keep_all else 1, 1), start)
    first = Sweeps(none, kernel.state, log_sizes, kept, one, one, one, none, none)
    last = sweep(first) if max_sweeps == 1 else jax.lax.while_loop(is_stuck, sweep, first)
    return last._replace(kept=jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), last.kept))


def _standardise(columns: Array) -> Array:
    """Centred columns of unit length."""
    centred = columns - columns.mean(0)
    return centred / jnp.maximum(jnp.linalg.norm(centred, axis=0), 1e-12)
