"""Summaries of one experiment's series: its components, its projections, and learnt combinations of features."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.fft import dct
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.special import chdtri
from sklearn.utils.extmath import randomized_svd

from jaxcal.model.regression import polynomials, regress, whitening
from jaxcal.strategies.stochastic.traces import Trace, block_means, is_short, standardised, winsorised


def components(traces: Sequence[Trace], n_parameters: int) -> np.ndarray:
    """A short log's values in order of time, or a long one's leading principal components."""
    if is_short(traces):
        order = np.argsort(np.concatenate([trace.times for trace in traces]), kind="stable")
        return standardised(np.hstack([trace.continuous for trace in traces])[:, order])
    table = standardised(np.hstack([block_means(trace.values) for trace in traces]))
    if not table.size:
        return table
    n_components = min(2 * n_parameters + 8, len(table) // 2)
    scores, sizes, _ = randomized_svd(table.clip(-8, 8), n_components, n_iter=3, random_state=0)
    return standardised(scores[:, sizes > 1e-7 * sizes[0]])


def projections(points: np.ndarray, traces: Sequence[Trace], training: np.ndarray) -> np.ndarray:
    """The series, projected on the shapes by which the parameters move its mean, each run left out of its own shapes.

    These hold all that the series says where its scatter is independent, or stationary, noise on a curve. The shapes
    are estimated frequency by frequency, and those frequencies in which they do not stand out are dropped.
    """
    n = int(training.sum())
    basis = polynomials(points[training], min(n // 4, 21))
    terms, degrees = basis(points[training]), basis.degrees

    def in_scatter_units(table: np.ndarray) -> np.ndarray:
        runs, freedom = table[1:][training], n - len(degrees)
        unseen = table - table.clip(runs.min(0), runs.max(0))  # such as a count where no training run had one
        variances = (np.sum((runs - terms @ (terms.T @ runs) / n) ** 2, axis=0) + np.sum(unseen**2, axis=0)) / freedom
        return (table - runs.mean(0)) / np.sqrt(_pooled(variances + 1e-6 * variances.mean() + 1e-300, freedom))

    series = (in_scatter_units(winsorised(block_means(trace.values))) for trace in traces)
    spectra = np.hstack([in_scatter_units(dct(table, norm="ortho")) for table in series])
    shapes = terms.T @ spectra[1:][training] / n
    kept = np.zeros_like(shapes)
    for degree, width in product(range(1, degrees[-1] + 1), (1, 8)):
        rows, count = degrees == degree, np.sum(degrees == degree) * width
        power = uniform_filter1d(n * np.mean(shapes[rows] ** 2, axis=0), width).clip(1e-12)
        stands_out = power > chdtri(count, 0.2 / shapes.shape[1]) / count
        kept[rows] = np.maximum(kept[rows], stands_out * (1 - 1 / power))
    leverage = np.mean(terms**2, axis=1, keepdims=True) * len(degrees) / n
    errors = (spectra[1:][training] - terms @ shapes) / (1 - leverage).clip(0.05)
    table = spectra @ (kept * shapes).T
    table[1:][training] -= terms * ((errors * spectra[1:][training]) @ kept.T) / n
    axes, sizes, _ = np.linalg.svd(kept * shapes, full_matrices=False)
    return standardised((table @ axes[:, sizes > 0.1])[:, : 2 * points.shape[1] + 4])


def learnt(points: np.ndarray, features: Sequence[np.ndarray], training: np.ndarray) -> np.ndarray:
    """The learnt summaries of the log and of each run. No run's summaries have seen that run's point.

    Args:
        points: Of the runs.
        features: Standardised tables, each of which is shrunk by its own amount.
        training: The runs to learn from.
    """
    groups = np.concatenate([np.full(table.shape[1], i + 1) for i, table in enumerate(features)])
    design = np.hstack(features)
    design = design - design[1:][training].mean(0)
    white = (points[training] - points[training].mean(0)) @ whitening(points[training])
    coefficients, left_out = fit_summaries(white, design[1:][training], groups, robust=True)
    table = design @ coefficients
    table[1:][training] = left_out
    return standardised(table)


def fit_summaries(
    points: np.ndarray, features: np.ndarray, groups: np.ndarray, *, robust: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Learn summaries that are linear predictions of the parameters (Fearnhead and Prangle, 2012).

    A parameter whose sign does not show in the data gets a second summary, which predicts its square.

    Args:
        points: Centred, of shape ``(n, p)``.
        features: Centred and of about unit size, of shape ``(n, k)``.
        groups: Each feature's group, counted from 1. The features of a group share a ridge penalty.
        robust: Give outlying runs less weight, as Student's t would. That suits runs near the posterior. Across a
            whole prior it would neglect the places where the scatter is large.

    Returns:
        The coefficients ``(k, d)``, and each row's summaries ``(n, d)`` as a fit without that row would give them.
    """

    def predicted(target: np.ndarray) -> tuple[float, tuple[np.ndarray, np.ndarray]]:
        target = target - target.mean()
        fit = regress(features, target, groups)
        for _ in range(2 if robust else 0):
            weights = 1 / (4 * np.median(fit.errors**2) + fit.errors**2 / 2 + 1e-12)
            fit = regress(features, target, groups, weights)
        return 1 - np.mean(fit.errors**2) / (target.var() + 1e-300), (fit.coefficients, target - fit.errors)

    found = []
    for coordinate in points.T:
        (explained, summary), (of_square, second) = predicted(coordinate), predicted(coordinate**2)
        found += [summary, second] if of_square > explained + 0.1 else [summary]
    coefficients, left_out = map(np.column_stack, zip(*found, strict=True))
    return coefficients, left_out


def _pooled(variances: np.ndarray, freedom: int) -> np.ndarray:
    """Each variance is replaced by the median of its neighbours, unless it exceeds that by more than chance."""
    logs = np.log(variances)
    typical = median_filter(logs, 17)
    return np.exp(np.where(logs - typical > 3 * np.sqrt(2 / freedom), logs, typical))
