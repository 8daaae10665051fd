r"""Sobol indices of many outputs at once, from a Saltelli design.

The design has blocks :math:`A`, :math:`B`, :math:`A_i` (:math:`A` with column :math:`i` of :math:`B`) and
:math:`B_i`. With :math:`D_i = f(A) - f(A_i)` and :math:`E_i = f(B_i) - f(B)`, the partial variances are

.. math:: V_i = \tfrac12 \overline{D_i E_i}, \qquad V_{ij} = -\overline{D_i E_j}, \qquad
    V_i^{\text{total}} = \tfrac14 \overline{D_i^2 + E_i^2}.

These are Jansen's totals and a symmetric form of Saltelli's other estimators. Only differences enter, so an
offset costs no precision, an unused input gets exactly 0, and no first-order index exceeds its total.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxcal.errors import JaxcalError, check_level

N_GROUPS = 16
ROUNDING_STEPS = 16


class Indices(NamedTuple):
    """Shares of variance. Indices over time have one more axis, the last."""

    first: Array  #: ``(p,)``, from one input alone
    total: Array  #: ``(p,)``, from one input and all its interactions
    second: Array  #: ``(p, p)``, from the interaction of two; the diagonal is 0


class Estimate(NamedTuple):
    """Indices and the ends of their intervals."""

    value: Indices
    low: Indices
    high: Indices


class Sobol(NamedTuple):
    r"""Indices at each time, and overall: :math:`\sum_t V_i(t) / \sum_t V(t)`. They are NaN where nothing varies."""

    overall: Estimate
    over_time: Estimate
    variance: Array  #: ``(T,)``
    flat: Array  #: ``(T,)``, true where the output varies by no more than rounding
    n_failed: Array  #: runs that were not finite
    n_rows: Array  #: rows of the design that were used: those with no failed run


class Sums(NamedTuple):
    """What one group of rows adds to the estimates."""

    partial: Indices
    variance: Array
    n_failed: Array
    n_rows: Array


def saltelli_design(key: Array, n: int, n_inputs: int) -> np.ndarray:
    """Quantiles in (0, 1) at which to run the model, shape ``(n, 2 * n_inputs + 2, n_inputs)``.

    The rows follow a scrambled Sobol sequence, which is most even when ``n`` is a power of 2.
    Each holds its runs of :math:`A`, :math:`B`, every :math:`A_i`, then every :math:`B_i`.
    """
    sequence = stats.qmc.Sobol(2 * n_inputs, bits=52, rng=np.asarray(jax.random.key_data(key)).tolist())
    a, b = np.split(sequence.random_base2((n - 1).bit_length())[:n, None], 2, axis=-1)
    swapped = np.eye(n_inputs, dtype=bool)
    return np.concatenate([a, b, np.where(swapped, b, a), np.where(swapped, a, b)], axis=1)


def sobol_indices(outputs: Array | np.ndarray, *, level: float = 0.95) -> Sobol:
    """Indices of first, second and total order, with intervals for the sampling error.

    A run that is not finite takes its whole row out, so that no pair shifts. Traceable.

    Args:
        outputs: One channel on :func:`saltelli_design`, shape ``(n, 2 * p + 2, T)``, or ``(n, 2 * p + 2)``.
        level: The probability that each interval holds. They come from the spread between 16 groups of rows.

    References:
        Saltelli et al. (2010); Azzini, Mara and Rosati (2021); Gamboa et al. (2014) for the overall index.
    """
    check_level(level)
    if outputs.ndim not in (2, 3) or outputs.shape[1] % 2 or outputs.shape[1] < 4 or len(outputs) < N_GROUPS:
        raise JaxcalError(
            f"Outputs of shape {outputs.shape} do not follow a Saltelli design. "
            f"Pass (n, 2 * n_inputs + 2, n_times), with n of {N_GROUPS} or more."
        )
    series = (outputs if outputs.dtype.kind == "f" else outputs * 1.0).reshape(*outputs.shape[:2], -1)
    # Centred and scaled in the caller's precision, which may be finer than JAX's.
    xp = np if isinstance(series, np.ndarray) else jnp
    sample = xp.where(xp.isfinite(series[:, 0]), series[:, 0], 0)
    centre, size = sample[xp.argmax(xp.isfinite(series[:, 0]).all(axis=-1))], xp.abs(sample).max()
    size = xp.where(size > 0, size, 1)
    sums = [group_sums((series[rows] - centre) / size) for rows in row_groups(len(series))]
    result = _compiled_combine(sums, rounding=ROUNDING_STEPS * float(jnp.finfo(series.dtype).eps), level=float(level))
    return result._replace(variance=result.variance * size**2)


def row_groups(n: int) -> list[slice]:
    """Consecutive rows. Each group of a Sobol sequence is itself even, so their spread errs on the wide side."""
    return [slice(n * k // N_GROUPS, n * (k + 1) // N_GROUPS) for k in range(N_GROUPS)]


@jax.jit
def group_sums(outputs: Array) -> Sums:
    """The sums over some rows of the design, shape ``(rows, 2 * p + 2, T)``, so that no more need be in memory."""
    p = outputs.shape[1] // 2 - 1
    finite = jnp.isfinite(outputs).all(axis=-1)
    usable = finite.all(axis=-1)

    def add(sums: Any, row: tuple[Array, Array]) -> tuple[Any, None]:
        y = jnp.where(row[1], row[0], 0)
        d, e = y[0] - y[2 : 2 + p], y[2 + p :] - y[1]
        apart = (y[0] - y[1]) ** 2 / p + (y[2 : 2 + p] - y[2 + p :]) ** 2
        return (sums[0] + d[:, None] * e, sums[1] + d**2 + e**2, sums[2] + apart), None

    zeros = jnp.zeros_like(outputs[0, :p])
    (cross, squares, apart), _ = jax.lax.scan(add, (zeros[:, None] * zeros, zeros, zeros), (outputs, usable))
    second = jnp.where(jnp.eye(p, dtype=bool)[..., None], 0, -(cross + cross.swapaxes(0, 1)) / 2)
    partial = Indices(jnp.einsum("iit->it", cross) / 2, squares / 4, second)
    return Sums(partial, apart.sum(axis=0) / (2 * p + 2), jnp.sum(~finite), usable.sum())


def combine(groups: list[Sums], *, rounding: Array | float, level: float = 0.95) -> Sobol:
    """Indices from the groups' sums. Times whose standard deviation is at most ``rounding`` count as flat.

    NumPy arrays give a NumPy result, and nothing is compiled for them.
    """
    xp = groups[0].variance.__array_namespace__()
    sums = jax.tree.map(lambda *parts: xp.stack(parts), *groups)
    quantile = float(stats.t.ppf((1 + level) / 2, len(groups) - 1))
    variance = sums.variance.sum(axis=0) / sums.n_rows.sum()
    flat = ~(xp.sqrt(variance) > rounding)
    parts, whole = jax.tree.map(lambda x: xp.where(flat, 0, x), (sums.partial, sums.variance))
    overall = _ratios(jax.tree.map(lambda x: x.sum(axis=-1), parts), whole.sum(axis=-1), quantile)
    over_time = _ratios(parts, whole, quantile)
    return Sobol(overall, over_time, variance, flat, sums.n_failed.sum(), sums.n_rows.sum())


_compiled_combine = jax.jit(combine, static_argnames="level")


def _ratios(parts: Indices, whole: Array, quantile: float) -> Estimate:
    """Ratios of sums over the leading axis of groups, with their intervals by the delta method."""
    n, xp = len(whole), whole.__array_namespace__()

    def ratio(part: Array) -> tuple[Array, ...]:
        part, total = xp.moveaxis(part, 0, -whole.ndim), whole.sum(axis=0)
        value = part.sum(axis=-whole.ndim) / total
        misfit = (part - xp.expand_dims(value, -whole.ndim) * whole) / total
        margin = quantile * xp.sqrt(n / (n - 1) * xp.sum(misfit**2, axis=-whole.ndim))
        return tuple(xp.clip(end, 0, 1) for end in (value, value - margin, value + margin))

    return Estimate(*(Indices(*ends) for ends in zip(*map(ratio, parts), strict=True)))


def widen(estimate: Estimate, relative_error: Array | float) -> Estimate:
    r"""Intervals for the simulator's indices, from intervals for an emulator's.

    An index is :math:`\sin^2` of the angle between the centred model and a subspace. An emulator whose error is
    :math:`\varepsilon` times the output's standard deviation turns that angle by :math:`\arcsin\varepsilon` at most.
    So the bound holds whatever shape the error has.

    Args:
        estimate: Computed on the emulator.
        relative_error: :math:`\varepsilon` on held-out runs: a scalar overall, or ``(T,)`` over time.
    """
    xp = jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves((estimate, relative_error))) else np
    turn = xp.arcsin(xp.minimum(relative_error, 1))

    def turned(index: Array, angle: Array) -> Array:
        return xp.sin(xp.clip(xp.arcsin(xp.sqrt(index)) + angle, 0, np.pi / 2)) ** 2

    low = jax.tree.map(lambda index: xp.minimum(turned(index, -turn), index), estimate.low)
    high = jax.tree.map(lambda index: xp.maximum(turned(index, turn), index), estimate.high)
    return Estimate(estimate.value, low, high)
