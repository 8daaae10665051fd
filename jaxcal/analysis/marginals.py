"""The density of a set of reference curves at each time: an adaptive kernel estimate in each of equal time bins."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.analysis.curves import Curve, as_references, fewest_references
from jaxcal.analysis.mixtures import KernelSum, density_in_tiles, highest_density, merge_neighbours, padded
from jaxcal.errors import JaxcalError

N_PROBES = 1024  # reference points that stand for a bin in the pilot estimate and the confidence levels
PILOT_WIDTH = 2.0  # bandwidths; a sharper pilot turns chance clusters into peaks
WIDTHS = (0.5, 3.0)  # the narrowest and widest adaptive kernel
MAX_BINS = 1000
REACH = 1 / 8  # of the time span: how far an empty bin may be from the bin whose density it borrows
LEAST_SPREAD = 1e-5  # of a coordinate's range; a direction with less is constant


class Marginals(NamedTuple):
    """Fitted references, as a pytree. Densities are in whitened coordinates, with unnormalised kernels."""

    edges: np.ndarray  #: of the time bins, ``(n_bins + 1,)``
    source: np.ndarray  #: which of the ``k`` estimates each bin uses, or -1 in a gap
    mean: Curve  #: taken off all values, so that a trend within a bin does not pass for spread
    whitening: np.ndarray  #: ``(k, d, d)``, to coordinates in which the bandwidth is 1
    mixtures: KernelSum  #: with a leading axis of ``k``
    peaks: np.ndarray  #: the highest density of each estimate
    levels: np.ndarray  #: ``(k, 1024)``: ordered densities at reference points, each with its own curve left out

    def locate(self, times: Any) -> Any:
        """The estimate that serves each time, or -1 in a gap and more than half a bin outside the span."""
        xp = times.__array_namespace__()
        half = (self.edges[1] - self.edges[0]) / 2
        inside = (times >= self.edges[0] - half) & (times <= self.edges[-1] + half)
        return xp.where(inside, xp.asarray(self.source)[_bin_of(self.edges, times)], -1)


def fit_marginals(
    references: Iterable[Any], *, n_bins: int = 20, adaptive: bool = True, detrend: bool = True
) -> Marginals:
    r"""Estimate the marginal densities :math:`f_t` of the references, once, to score any number of curves.

    Each curve has the same weight in a bin. The kernel's covariance is the bin's, times Scott's factor for the number
    of *curves*, since the samples of one curve are not independent. Points within a quarter of a bandwidth are merged.
    A bin that too few curves reach uses the nearest other, if that is within an eighth of the span.

    Args:
        references: Pairs ``(times, values)`` of shapes ``(n,)`` and ``(n,)`` or ``(n, d)``, each with its own times.
        n_bins: Equal bins, over the span that at least ``d + 2`` references reach.
        adaptive: Narrow the kernels where points are dense and widen them in the tails (Abramson 1982).
        detrend: Estimate each density around the references' mean curve.

    References:
        Rommel, Bonnans, Gregorutti and Martinon (2018).
    """
    curves = as_references(references)
    if not (isinstance(n_bins, int | np.integer) and 1 <= n_bins <= MAX_BINS):
        raise JaxcalError(f"The number of bins is {n_bins!r}. Give a whole number from 1 to {MAX_BINS}.")
    times, values = map(np.concatenate, zip(*curves, strict=True))
    owners = np.repeat(np.arange(len(curves)), [len(curve.times) for curve in curves])
    needed = fewest_references(values.shape[1])
    start, end = sorted(c.times[0] for c in curves)[needed - 1], sorted(c.times[-1] for c in curves)[-needed]
    edges = np.linspace(start, end, n_bins + 1)
    bins = np.where((times >= start) & (times <= end), _bin_of(edges, times), -1)
    members = {b: rows for b in range(n_bins) if len(set(owners[rows := np.flatnonzero(bins == b)].tolist())) >= needed}
    if not members or end <= start:
        raise JaxcalError(
            f"No time bin holds samples of {needed} references. Give them a common clock, such as the time since "
            "each one's start, or use fewer bins."
        )
    distance = np.abs(np.arange(n_bins)[:, None] - np.array(list(members)))
    source = np.where(distance.min(axis=1) <= max(REACH * n_bins, 1), distance.argmin(axis=1), -1)

    weights = [_curve_weights(owners[rows]) for rows in members.values()]
    robust = [share * _inliers(values[rows]) for rows, share in zip(members.values(), weights, strict=True)]
    mean = _mean_curve([Curve(times[rows], values[rows]) for rows in members.values()], robust, edges, detrend)
    scale = _coordinate_scale(values)
    estimates = []
    with jax.ensure_compile_time_eval():  # references are data even where the caller is traced
        for rows, share, robust_share in zip(members.values(), weights, robust, strict=True):
            offsets = values[rows] - mean.at(times[rows])
            whitening, rank = _whitening(offsets, robust_share, scale, len(np.unique(owners[rows])))
            estimates.append((whitening, *_estimate(offsets @ whitening, share, owners[rows], rank, adaptive)))
    whitenings, mixtures, peaks, levels = zip(*estimates, strict=True)
    size = max(len(mixture.weights) for mixture in mixtures)
    stacked = KernelSum(*map(np.stack, zip(*(padded(mixture, size) for mixture in mixtures), strict=True)))
    return Marginals(edges, source, mean, np.stack(whitenings), stacked, np.array(peaks), np.stack(levels))


def _bin_of(edges: Any, times: Any) -> Any:
    return times.__array_namespace__().searchsorted(edges[1:-1], times, side="right")


def _curve_weights(owners: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(owners)[owners]
    return weights / weights.sum()


def _inliers(values: np.ndarray) -> np.ndarray:
    """Sensor spikes keep their kernels, but must not set the mean or the bandwidth."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0, method="nearest")
    return ((np.abs(values - (low + high) / 2) <= 2.5 * (high - low)) | (high == low)).all(axis=1)


def _coordinate_scale(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.05, 0.95], axis=0, method="nearest")
    varies = high - low > 1e-12 * np.abs(high)
    return np.where(varies, high - low, np.where(high != 0, np.abs(high), 1.0))


def _mean_curve(bins: list[Curve], weights: list[np.ndarray], edges: np.ndarray, detrend: bool) -> Curve:
    """Straight lines through the bins' centres of mass, continued to half a bin past the span."""
    knots = np.array([np.average(np.column_stack(one), 0, w) for one, w in zip(bins, weights, strict=True)])
    if len(knots) == 1 or not detrend:
        return Curve(edges[[0, -1]], np.tile(knots[:, 1:].mean(axis=0), (2, 1)))
    ends = edges[[0, -1]] + np.array([-0.5, 0.5]) * (edges[1] - edges[0])
    outer, steps = knots[[0, -1]], knots[[1, -2]] - knots[[0, -1]]
    first, last = outer + steps * ((ends - outer[:, 0]) / steps[:, 0])[:, None]
    knots = np.vstack([first, knots, last])
    return Curve(knots[:, 0], knots[:, 1:])


def _whitening(offsets: np.ndarray, weights: np.ndarray, scale: np.ndarray, n_curves: int) -> tuple[np.ndarray, int]:
    """The map to unit bandwidth, and the number of directions that vary. The others change nothing else."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((offsets / scale).T, aweights=weights)))
    rank = int(np.sum(variances > LEAST_SPREAD**2))
    bandwidths = np.sqrt(np.maximum(variances, LEAST_SPREAD**2)) * n_curves ** (-1 / (rank + 4))
    return axes / bandwidths / scale[:, None], rank


def _estimate(
    points: np.ndarray, weights: np.ndarray, owners: np.ndarray, rank: int, adaptive: bool
) -> tuple[KernelSum, float, np.ndarray]:
    """One bin's mixture, its peak, and its ordered held-out densities."""
    cell_of, centres, mass = merge_neighbours(points, weights)
    # The golden ratio keeps the probes from falling on the same sample of every curve.
    strata = (np.arange(N_PROBES) + np.arange(1, N_PROBES + 1) * (5**0.5 - 1) / 2 % 1) / N_PROBES
    probes = np.minimum(np.searchsorted(np.cumsum(weights), strata), len(points) - 1)
    widths = np.ones(len(centres))
    if adaptive:
        pilot_mixture = KernelSum(points[probes], np.full(N_PROBES, PILOT_WIDTH), np.full(N_PROBES, 1 / N_PROBES))
        log_pilot = np.log(np.maximum(density_in_tiles(pilot_mixture, centres), mass))
        widths = np.exp((mass @ log_pilot - log_pilot) / max(rank, 2)).clip(*WIDTHS)
    mixture = KernelSum(centres, widths, mass / widths**rank)

    pairs, pair_of = np.unique(owners * len(centres) + cell_of, return_inverse=True)
    curve, cell = np.divmod(pairs, len(centres))
    by_curve = KernelSum(centres[cell], widths[cell], np.bincount(pair_of, weights) / widths[cell] ** rank)
    own_share = np.bincount(owners, weights)[owners[probes]]
    held_out = density_in_tiles(by_curve, points[probes], (curve, owners[probes])) / (1 - own_share)
    peak = highest_density(mixture, points[probes[np.argsort(-held_out)[: N_PROBES // 2]]])
    return mixture, peak, np.sort(held_out)
