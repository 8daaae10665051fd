"""An emulator of a random simulator's expected loss."""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata

from jaxcal.model.regression import polynomials, regress

_CAUTION = 1.5  # standard errors


def upper_confidence_bound(points: np.ndarray, losses: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """An upper bound of the mean loss, in units of the loss's scatter near its minimum.

    A polynomial strays where runs are few. Adding its standard error keeps the minimum away from such places.
    """
    (n, p), (low, high) = points.shape, np.quantile(losses, [0, 0.9])
    if high == low:
        return lambda x: np.zeros(len(x))
    target = ((losses - low) / (high - low)).clip(max=5)  # a wild run must not bend the whole emulator
    basis = polynomials(points, max(min(n // 8, 36), min(n, 300, (p + 1) * (p + 2) // 2)))
    terms = basis(points)
    fit = regress(terms, target, basis.degrees)
    for _ in range(2):  # the scatter grows with the loss
        ranks = rankdata(terms @ fit.coefficients) / n
        squares = fit.errors**2 + 0.1 * np.median(fit.errors**2) + 1e-12
        weights = np.exp(-np.polyval(np.polyfit(ranks, np.log(squares), 2), ranks))
        fit = regress(terms, target, basis.degrees, weights)
    scatter = np.sqrt(squares[ranks <= np.median(ranks)].mean())

    def bound(x: np.ndarray) -> np.ndarray:
        at = basis(x)
        return (at @ fit.coefficients + _CAUTION * np.linalg.norm(at @ fit.root, axis=1)) / scatter

    return bound
