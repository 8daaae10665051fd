"""Run a batch of chains until they forget where they began."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.numerics.keys import numbered
from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.moves import ChainKernel
from jaxcal.samplers.target import Particles

FORGOTTEN, _FAINT = 0.5, 0.15


class Sweeps(NamedTuple):
    """The last sweep's states, and totals over all sweeps."""

    n_sweeps: Array
    state: Any
    log_sizes: Array
    kept: Any  # in the end, particles chain by chain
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
    length: int,
    keep_all: bool,
    max_sweeps: int,
    thorough: bool = False,
) -> Sweeps:
    """Sweeps of ``length - 1`` steps. With ``keep_all`` a sweep's ``length`` states are kept, otherwise its last.

    They go on while any coordinate remembers its start, and if ``thorough`` also while all of them together do.
    """
    start = kernel.state[0]
    n_chains, p = start.position.shape
    harmless = 1 + 2 * (p / n_chains) ** 0.5  # one slow direction, and the sum's own noise
    harmless += _FAINT * p * kernel.cross_fitted  # there, memory adds variance but hardly any bias

    def sweep(before: Sweeps) -> Sweeps:
        def draw(key: Array, index: Array) -> Any:
            return kernel.prepare(kernel.draw(key), before.log_sizes, index)

        def step(carry: tuple[Any, Array], inputs: tuple[Array, Any]) -> tuple[Any, Any]:
            ((packed, *others), log_sizes), (index, numbers) = carry, inputs
            numbers = numbers if keep_all else draw(numbers, index)
            (chains, *others), log_sizes, info = kernel.step((_unpack(packed), *others), log_sizes, index, numbers)
            return ((_pack(chains), *others), log_sizes), (packed if keep_all else None, info)

        steps = jnp.arange(length - 1)
        keys, indices = numbered(key, before.n_sweeps * length + steps), before.n_sweeps + steps
        # Random numbers are quicker made all at once, and then take as much memory as the states that are kept.
        inputs = indices, jax.vmap(draw)(keys, indices) if keep_all else keys
        (state, log_sizes), (kept, info) = jax.lax.scan(step, (before.state, before.log_sizes), inputs)
        if kernel.settle is not None:
            state, log_sizes, info = kernel.settle(state, log_sizes)
        correlations = _correlations(frame.whiten(jnp.stack([start.position, _unpack(state[0]).position])))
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

    def is_stuck(now: Sweeps) -> Array:
        return (now.n_sweeps < max_sweeps) & ((now.correlation > FORGOTTEN) | (thorough & (now.memory > harmless)))

    none, one, packed = jnp.zeros((), int), jnp.ones((), start.position.dtype), _pack(start)
    kept = jnp.zeros((length - 1, *packed.shape), packed.dtype) if keep_all else None
    first = Sweeps(none, (packed, *kernel.state[1:]), log_sizes, kept, one, one, one, none, none)
    last = sweep(first) if max_sweeps == 1 else jax.lax.while_loop(is_stuck, sweep, first)
    kept = jnp.concatenate([last.kept, last.state[0][None]]).swapaxes(0, 1) if keep_all else last.state[0]
    return last._replace(kept=_unpack(kept.reshape(-1, p + 2)))


def _pack(particles: Particles) -> Array:
    """As one array, which one kernel updates and one stores."""
    return jnp.column_stack(particles)


def _unpack(packed: Array) -> Particles:
    return Particles(packed[:, :-2], packed[:, -2], packed[:, -1])


def _correlations(pairs: Array) -> Array:
    """Between two samples ``(2, n, p)``, column by column. Sums are products here, since those need no compiling."""
    shares = jnp.full(pairs.shape[1], 1 / pairs.shape[1], pairs.dtype)
    centred = pairs - (shares @ pairs)[:, None]
    (first, both), (_, second) = shares @ (centred[:, None] * centred)
    return both / jnp.maximum(jnp.sqrt(first * second), 1e-24)
