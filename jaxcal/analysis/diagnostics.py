"""How far to trust an estimate found on an emulator, and what random search would have needed to match it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class EmulatorCheck(NamedTuple):
    """The emulator's error at an estimate. A rank near 1 means that the search has found the emulator's flaws."""

    gap: Array  #: between the loss of the real run and the loss of the emulated one
    model_error: Array  #: the distance between those two runs; at least the gap
    gap_rank: Array  #: the share of held-out runs with a smaller gap, ties counting half
    model_error_rank: Array  #: the same for the model error
    held_out_gaps: Array
    held_out_model_errors: Array


def check_emulator(
    distance: Callable[[Array, Array], Array],
    measured: Array,
    simulated: Array,
    emulated: Array,
    held_out_simulated: Array,
    held_out_emulated: Array,
) -> EmulatorCheck:
    r"""Rank the gap and the model error at an estimate among runs that the emulator has not seen.

    .. math:: \text{gap} = |d(S, y) - d(\hat S, y)|, \qquad \text{model error} = d(S, \hat S)

    Args:
        distance: The traceable metric :math:`d` between two outputs. Fix any scaling beforehand.
        measured: The record :math:`y`, of any shape.
        simulated: The simulator's output :math:`S` at the estimate, shaped like ``measured``.
        emulated: The emulator's output :math:`\hat S` there.
        held_out_simulated: Held-out runs, with one more leading axis. Runs that are not finite are left out.
        held_out_emulated: The emulator's predictions of them.

    References:
        Carlier (2024), section 4.6.
    """

    def errors(real: Array, predicted: Array) -> Array:
        return jnp.stack([jnp.abs(distance(real, measured) - distance(predicted, measured)), distance(real, predicted)])

    own, others = errors(simulated, emulated), jax.vmap(errors)(held_out_simulated, held_out_emulated)
    ranks = 0.5 + 0.5 * jnp.nanmean(jnp.where(jnp.isfinite(others), jnp.sign(own - others), jnp.nan), axis=0)
    return EmulatorCheck(own[0], own[1], ranks[0], ranks[1], others[:, 0], others[:, 1])


def random_search_curve(losses: ArrayLike, n_runs: ArrayLike, *, level: float = 0.95) -> Array:
    r"""The loss that the best of ``n_runs`` random runs reaches with probability ``level``.

    .. math:: F^{-1}\big(1 - (1 - \text{level})^{1/n}\big)

    Args:
        losses: A pool of random runs, shape ``(n_pool,)``, whose empirical law is :math:`F`. NaN is a failed run.
        n_runs: The sizes :math:`n`, of any shape, drawn with replacement.
        level: The probability.

    References:
        Carlier (2024), section 4.7.
    """
    pool = jnp.sort(jnp.where(jnp.isnan(losses), jnp.inf, jnp.asarray(losses)))
    share = -jnp.expm1(jnp.log1p(-level) / jnp.asarray(n_runs))
    return pool[jnp.clip(jnp.ceil(share * pool.size).astype(int) - 1, 0, pool.size - 1)]


def random_runs_to_match(losses: ArrayLike, target: ArrayLike, *, level: float = 0.95) -> Array:
    """The random runs that reach the loss ``target`` with probability ``level``; infinite if none in the pool does."""
    share = jnp.mean(jnp.asarray(losses) <= jnp.asarray(target)[..., None], axis=-1)
    return jnp.where(share > 0, jnp.maximum(jnp.ceil(jnp.log1p(-level) / jnp.log1p(-share)), 1), jnp.inf)
