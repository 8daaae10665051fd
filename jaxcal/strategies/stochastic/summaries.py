"""Summaries of one experiment's series: the series themselves, statistics of their shape, and learnt combinations.

Every table here has the measured log in row 0 and one run in each further row, so all are treated alike.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.special import chdtri
from sklearn.utils.extmath import randomized_svd

from jaxcal.model.regression import polynomials, regress, whitening

SHORT = 32  # a log with up to this many values is used whole
_LONGEST = 1024  # longer channels are averaged in blocks
_FEWEST = 8  # samples, for a channel to have statistics
_MOST_COUPLED = 4  # channels in one autoregression


class Trace(NamedTuple):
    """One channel."""

    name: str
    times: np.ndarray
    values: np.ndarray  # (1 + n_runs, n_times)
    raw: np.ndarray | None = None  # the values before a square root or logarithm, if one was taken
    dithered: np.ndarray | None = None  # whole numbers, each moved at random within its unit

    @property
    def continuous(self) -> np.ndarray:
        """Values that have a density. The log's whole numbers stand in the middle of their units."""
        return self.values if self.dithered is None else np.vstack([self.values[0], self.dithered[1:]])


class Statistic(NamedTuple):
    channel: str
    aspect: str  # level, spread, roughness, shape or memory
    values: np.ndarray  # (1 + n_runs,)


def stabilised(trace: Trace, points: np.ndarray, rng: np.random.Generator) -> Trace:
    """The channel, its square root or its logarithm: whichever makes the scatter most even (Box and Cox, 1964)."""
    values = dithered = trace.values
    rounding, whole = 1e-13 * np.abs(values[0]).max(), np.round(values)
    is_positive, is_whole = values.min() >= -rounding, np.abs(values - whole).max() < 1e-7 and np.ptp(whole) > 0
    if is_whole:
        values = whole + 0.875  # Anscombe's 3/8 evens out the variance of small counts
        dithered = values + rng.uniform(-0.5, 0.5, values.shape)
    elif is_positive and values.min() <= rounding:
        values = dithered = values + 1e-3 * values.mean()
    power = _evenest_power(dithered[1:], points) if is_positive and values.min() > 0 else 1.0
    raw = None if power == 1 else trace.values
    return Trace(trace.name, trace.times, _box_cox(values, power), raw, _box_cox(dithered, power) if is_whole else None)


def tamed(table: np.ndarray) -> np.ndarray:
    """The table with far runs drawn in. Columns that hardly ever vary, such as rare counts, are left as they are."""
    centre = np.median(table, axis=0)
    reach = 5 * np.quantile(np.abs(table - centre), 0.9, axis=0)
    reach[reach <= 1e-12 * np.abs(centre)] = np.inf
    return table.clip(np.minimum(centre, table[0]) - reach, np.maximum(centre, table[0]) + reach)


def standardised(table: np.ndarray) -> np.ndarray:
    """Columns centred and scaled, with wild runs drawn in. Columns that do not vary over the runs are dropped."""
    table = tamed(table)
    table = table[:, table[1:].std(0) > 1e-11 * np.abs(table).max(0)]
    return (table - table[1:].mean(0)) / table[1:].std(0)


def is_short(traces: Sequence[Trace]) -> bool:
    return sum(len(trace.times) for trace in traces) <= SHORT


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
    """The series, projected on the shapes by which the parameters move its mean. No row's shapes have seen that row.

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

    series = (in_scatter_units(tamed(block_means(trace.values))) for trace in traces)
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


def statistics(traces: Sequence[Trace]) -> list[Statistic]:
    """The level, spread, roughness, shape and memory of each channel that is long enough to have them."""
    found, long = [], [trace for trace in traces if len(trace.times) >= _FEWEST]
    for name, _, values, *_ in long:
        series = block_means(values)
        centred = series - series.mean(1, keepdims=True)
        spread, steps = centred.std(1), np.diff(values)
        tiny = 1e-6 * np.median(spread) + 1e-150
        unit = centred / (spread + tiny)[:, None]
        lags = [lag for lag in (1, 2, 4, 8, 16, 32) if 8 * lag <= series.shape[1]]
        aspects = {
            "level": [series.mean(1), series[:, 0], series[:, -1], series.min(1), series.max(1)],
            "spread": [np.log(spread + tiny)],
            "roughness": [np.log(steps.std(1) + tiny), np.log(np.abs(np.diff(steps)).mean(1) + tiny)],
            "shape": [np.mean(unit * unit * unit, axis=1)],
            "memory": [np.mean(unit[:, lag:] * unit[:, :-lag], axis=1) for lag in lags],
        }
        found += [Statistic(name, aspect, column) for aspect, columns in aspects.items() for column in columns]
    while long:
        together = [trace for trace in long if np.array_equal(trace.times, long[0].times)][:_MOST_COUPLED]
        found += _autoregression(together)
        long = [trace for trace in long if not any(trace is other for other in together)]
    return found


def feature_tables(traces: Sequence[Trace]) -> list[np.ndarray]:
    """The statistics, a table for each aspect. Those of the raw values count too, since sums are conserved there."""
    versions, tables = [traces], []
    if any(trace.raw is not None for trace in traces):
        versions.append([trace if trace.raw is None else trace._replace(values=trace.raw) for trace in traces])
    for found in map(statistics, versions):
        for aspect in dict.fromkeys(one.aspect for one in found):
            tables.append(standardised(np.column_stack([one.values for one in found if one.aspect == aspect])))
    return tables


def learnt(points: np.ndarray, features: Sequence[np.ndarray], training: np.ndarray) -> np.ndarray:
    """Linear predictions of the parameters (Fearnhead and Prangle, 2012). No row's prediction has seen that row.

    Args:
        points: Of the runs.
        features: Standardised tables, each of which is shrunk by its own amount.
        training: The runs to learn from.
    """
    groups = np.concatenate([np.full(table.shape[1], i + 1) for i, table in enumerate(features)])
    design = np.hstack(features)
    design = design - design[1:][training].mean(0)
    white = (points[training] - points[training].mean(0)) @ whitening(points[training])

    def predicted(target: np.ndarray) -> tuple[float, np.ndarray]:
        target = target - target.mean()
        fit = regress(design[1:][training], target, groups)
        for _ in range(2):  # so that a rare odd run, such as an epidemic that dies out, does not steer the fit
            trust = 1 / (4 * np.median(fit.errors**2) + fit.errors**2 / 2 + 1e-12)
            fit = regress(design[1:][training], target, groups, trust)
        column = design @ fit.coefficients
        column[1:][training] = target - fit.errors
        return 1 - np.mean(fit.errors**2) / (target.var() + 1e-300), column

    columns = []
    for coordinate in white.T:
        (explained, column), (by_size, size) = predicted(coordinate), predicted(coordinate**2)
        columns += [column, size] if by_size > explained + 0.1 else [column]  # the sign may not show in the data
    return standardised(np.column_stack(columns))


def _autoregression(traces: Sequence[Trace]) -> list[Statistic]:
    """How each run departs from one quadratic autoregression that is fitted to them all (Gallant and Tauchen, 1996)."""
    series = np.stack([block_means(trace.values) for trace in traces], axis=-1)
    centre = np.median(series[:64], axis=(0, 1))
    series = ((series - centre) / (np.quantile(np.abs(series[:64] - centre), 0.9, axis=(0, 1)) + 1e-150)).clip(-20, 20)
    last = np.concatenate([np.ones_like(series[:, 1:-1, :1]), series[:, 1:-1]], axis=-1)
    pairs = np.array(list(combinations_with_replacement(range(last.shape[-1]), 2))).T
    steps = np.diff(series, axis=1)
    linear = np.concatenate([last, steps[:, :-1]], axis=-1)
    design = np.concatenate([last[..., pairs[0]] * last[..., pairs[1]], steps[:, :-1]], axis=-1)
    flat = design.reshape(-1, design.shape[-1])
    errors = steps[:, 1:] - design @ np.linalg.lstsq(flat.T @ flat, flat.T @ steps[:, 1:].reshape(len(flat), -1))[0]
    grams, scores = linear.mT @ linear, linear.mT @ errors
    corrections = np.linalg.solve(grams + 0.02 * grams.mean(0) + 1e-9 * np.eye(grams.shape[1]), scores)
    left = (errors - linear @ corrections).std(1)
    sizes = np.log(left + 1e-6 * np.median(left, axis=0) + 1e-150)
    return [
        Statistic(trace.name, aspect, column)
        for c, trace in enumerate(traces)
        for aspect, table in (("memory", scores), ("memory", corrections), ("roughness", sizes[:, None]))
        for column in table[..., c].T
    ]


def block_means(values: np.ndarray, most: int = _LONGEST) -> np.ndarray:
    """Each row, averaged down to at most ``most`` values."""
    if values.shape[1] <= most:
        return values
    edges = np.linspace(0, values.shape[1], most + 1).astype(int)
    return np.add.reduceat(values, edges[:-1], axis=1) / np.diff(edges)


def _pooled(variances: np.ndarray, freedom: int) -> np.ndarray:
    """Each variance is replaced by the median of its neighbours, unless it exceeds that by more than chance."""
    logs = np.log(variances)
    typical = median_filter(logs, 17)
    return np.exp(np.where(logs - typical > 3 * np.sqrt(2 / freedom), logs, typical))


def _evenest_power(values: np.ndarray, points: np.ndarray) -> float:
    terms = polynomials(points, min(len(points) // 4, 40))(points)
    some = values[:, :: -(-values.shape[1] // SHORT)]
    some = some[:, np.ptp(some, axis=0) > 0]

    def cost(power: float) -> float:
        scaled = _box_cox(some, power)
        errors = scaled - terms @ (terms.T @ scaled) / len(terms)
        return float(np.sum(np.log(errors.std(0) + 1e-300) + (1 - power) * np.log(some).mean(0)))

    return min((1.0, 0.5, 0.0), key=cost)


def _box_cox(values: np.ndarray, power: float) -> np.ndarray:
    return values**power / power if power else np.log(values)
