"""How much a curve resembles a set of references: the mean marginal likelihood of Rommel et al. (2018)."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.analysis.curves import as_curve, as_curves, time_average
from jaxcal.analysis.marginals import Marginals, fit_marginals
from jaxcal.analysis.mixtures import KernelSum, density_in_tiles, kernels
from jaxcal.errors import JaxcalError, check_choice
from jaxcal.numerics.tracing import is_traced

SCALINGS = ("confidence", "density")
LEAST_COVERED = 0.75


class Scores(NamedTuple):
    """One entry per curve. A time that the references do not reach scores 0, and is NaN in ``local``."""

    mean: np.ndarray  #: the mean marginal likelihood, in [0, 1]
    covered: np.ndarray  #: the share of the curve's duration that the references reach
    times: list[np.ndarray]  #: the curve's times, in order and without its blank samples
    local: list[np.ndarray]  #: the score at each


def mean_marginal_likelihood(curve: Any, references: Any, scaling: str = "confidence") -> Any:
    r"""The score of one curve, from 0 (unlike the references) to 1 (at their most likely value throughout).

    .. math:: \frac{1}{t_f} \int \psi[f_t, y(t)] \, dt

    Args:
        curve: ``(times, values)``, of shapes ``(n,)`` and ``(n,)`` or ``(n, d)``. Traced arrays work, unchecked.
        references: A list of such pairs, or the result of :func:`fit_marginals` to score many curves.
        scaling: ``"confidence"``, :math:`\psi = P(f_t(Z_t) \le f_t(y))`, which averages 1/2 on curves like the
            references; or ``"density"``, :math:`\psi = f_t(y) / \max f_t`, which has a gradient.

    Raises:
        JaxcalError: If the references reach under three quarters of the curve's duration. The rest scores 0.
    """
    check_choice("scaling", scaling, SCALINGS)
    marginals = references if isinstance(references, Marginals) else fit_marginals(references)
    if any(is_traced(part) for part in jax.tree.leaves(curve)):
        return traced_score(marginals, *curve, scaling=scaling)
    curve = as_curve(curve, n_coordinates=marginals.whitening.shape[-1])
    scores = score_curves(marginals, [curve], scaling=scaling)
    if scores.covered[0] < LEAST_COVERED:
        gaps = ", with empty time bins in between" if (marginals.source < 0).any() else ""
        raise JaxcalError(
            f"The curve runs from time {curve.times[0]:.10g} to {curve.times[-1]:.10g}, and "
            f"{1 - scores.covered[0]:.0%} of it is outside the references' time span: "
            f"{marginals.edges[0]:.10g} to {marginals.edges[-1]:.10g}{gaps}. "
            "Put them on one clock, or cut the curve."
        )
    return float(scores.mean[0])


def score_curves(marginals: Marginals, curves: Iterable[Any], *, scaling: str = "confidence") -> Scores:
    """:func:`mean_marginal_likelihood` of many curves, with the score at each of their times."""
    check_choice("scaling", scaling, SCALINGS)
    checked = as_curves(curves, marginals.whitening.shape[-1])
    times, values = map(np.concatenate, zip(*checked, strict=True))
    offsets, estimates = values - marginals.mean.at(times), marginals.locate(times)
    local = np.full(len(times), np.nan)
    for k in np.unique(estimates[estimates >= 0]):
        rows = np.flatnonzero(estimates == k)
        mixture = KernelSum(*(part[k] for part in marginals.mixtures))
        density = density_in_tiles(mixture, offsets[rows] @ marginals.whitening[k])
        local[rows] = _scaled(density, marginals.peaks[k], marginals.levels[k], scaling)
    each = np.split(local, np.cumsum([len(curve.times) for curve in checked[:-1]], dtype=int))
    pairs = [(curve.times, part) for curve, part in zip(checked, each, strict=True)]
    mean = [time_average(t, np.nan_to_num(part)) for t, part in pairs]
    covered = [time_average(t, np.isfinite(part).astype(float)) for t, part in pairs]
    return Scores(np.clip(mean, 0, 1), np.clip(covered, 0, 1), [t for t, _ in pairs], each)


def traced_score(marginals: Marginals, times: Array, values: Array, *, scaling: str = "density") -> Array:
    """The score of ordered ``times (n,)`` and ``values (n, d)`` under ``jit``, ``vmap`` and ``grad``."""
    check_choice("scaling", scaling, SCALINGS)
    times, marginals = jnp.asarray(times), jax.tree.map(jnp.asarray, marginals)
    offsets = jnp.reshape(values, (len(times), -1)) - marginals.mean.at(times)

    def local(k: Array, offset: Array) -> Array:
        centres, widths, weights = (part[k] for part in marginals.mixtures)
        point = jnp.sum(offset[:, None] * marginals.whitening[k], axis=0, keepdims=True)
        density = jnp.sum(weights * kernels(centres, widths, point)[:, 0])
        return jnp.where(k >= 0, _scaled(density, marginals.peaks[k], marginals.levels[k], scaling), 0)

    return time_average(times, jax.vmap(local)(marginals.locate(times), offsets))


def _scaled(density: Any, peak: Any, levels: Any, scaling: str) -> Any:
    xp = density.__array_namespace__()
    if scaling == "density":
        return xp.minimum(density / peak, 1)
    tied = density * (1 + 1e-5)  # where all references agree, rounding must not split the tie
    return xp.where(density > 0, xp.searchsorted(levels, tied, side="right") / len(levels), 0)
