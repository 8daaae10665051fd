"""Run a batch of chains until they forget where they began."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.moves import Kernel, StepInfo
from jaxcal.samplers.target import Particles

_FORGOTTEN = 0.5


class Sweeps(NamedTuple):
    """The last sweep's states, and totals over all sweeps."""

    count: Array
    state: Any
    log_sizes: Array
    kept: Particles  # chain by chain
    acceptance: Array
    correlation: Array  # between the chains' starts and ends, in the slowest whitened coordinate
    n_evaluations: Array
    n_failed: Array


def run_chains(
    key: Array, kernel: Kernel, log_sizes: Array, frame: Frame, *, length: int, keep_all: bool, max_sweeps: int
) -> Sweeps:
    """Sweeps of ``length - 1`` steps. With ``keep_all`` a sweep's ``length`` states are kept, otherwise its last."""
    start = kernel.state[0]
    origin = _standardise(frame.whiten(start.position))

    def step(carry: tuple[Any, Array], inputs: tuple[Array, Any]) -> tuple[Any, tuple[Any, StepInfo]]:
        index, numbers = inputs
        state, log_sizes, info = kernel.step(*carry, index, numbers if keep_all else kernel.draw(numbers))
        return (state, log_sizes), (state[0] if keep_all else None, info)

    def chain_by_chain(first: Array, rest: Array) -> Array:
        return jnp.concatenate([first[:, None], rest.swapaxes(0, 1)], 1).reshape(-1, *first.shape[1:])

    def sweep(before: Sweeps) -> Sweeps:
        keys = jax.random.split(jax.random.fold_in(key, before.count), length - 1)
        # Random numbers are quicker made all at once, and then take as much memory as the states that are kept.
        inputs = (before.count + jnp.arange(length - 1), jax.vmap(kernel.draw)(keys) if keep_all else keys)
        (state, log_sizes), (path, info) = jax.lax.scan(step, (before.state, before.log_sizes), inputs)
        return Sweeps(
            count=before.count + 1,
            state=state,
            log_sizes=log_sizes,
            kept=jax.tree.map(chain_by_chain, before.state[0], path) if keep_all else state[0],
            acceptance=info.acceptance.mean(),
            correlation=jnp.max(jnp.sum(origin * _standardise(frame.whiten(state[0].position)), 0)),
            n_evaluations=before.n_evaluations + info.n_evaluations.sum(),
            n_failed=before.n_failed + info.n_failed.sum(),
        )

    none, one = jnp.zeros((), int), jnp.ones((), start.position.dtype)
    kept = jax.tree.map(lambda leaf: jnp.repeat(leaf, length if keep_all else 1, 0), start)
    first = Sweeps(none, kernel.state, log_sizes, kept, one, one, none, none)
    if max_sweeps == 1:
        return sweep(first)
    return jax.lax.while_loop(lambda now: (now.count < max_sweeps) & (now.correlation > _FORGOTTEN), sweep, first)


def _standardise(columns: Array) -> Array:
    """Centred columns of unit length."""
    centred = columns - columns.mean(0)
    return centred / jnp.maximum(jnp.linalg.norm(centred, axis=0), 1e-12)
