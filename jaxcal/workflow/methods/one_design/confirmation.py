"""Whether a real run at the estimate bears out what was concluded on the emulator."""

from collections.abc import Callable

import numpy as np
from scipy.special import chdtri

from jaxcal.model.prior import PRIOR_PRECISION
from jaxcal.workflow.methods.algorithms.forward import Forward
from jaxcal.workflow.methods.algorithms.likelihood import LeastSquaresFit, long_secants

_BY_CHANCE = 0.01
_UNFORESEEN = 2.0  # times the largest held-out error
_MOST_SAMPLES = 100  # independent ones, that a misfit counts as where no noise model has been learnt
_CLOSE_FIT, _ROUNDING = 1e-3, 1e-5  # as an s-RMSE


def bears_out(forward: Forward, fit: LeastSquaresFit | None, point: np.ndarray, real: np.ndarray) -> bool:
    r"""Judge the emulator's miss :math:`d` of the ``real`` residuals at ``point``. Needs float64.

    With slopes :math:`J` and the likelihood's covariance :math:`\Sigma`, correcting the miss would move the estimate by
    :math:`H^{-1} J \Sigma^{-1} d`, where :math:`H` is the posterior's precision. That step must stay within the
    posterior. A miss in any other direction must be too small for the data to show, or like the held-out errors.
    """
    emulated, slopes = long_secants(forward, point)
    if np.linalg.norm(real - emulated) < _ROUNDING:
        return True
    white, shapes, floor = _metric(fit, real, emulated)
    miss, slopes, held_out = map(white, (real - emulated, slopes, forward.residual_errors(point)))
    weighted = (slopes - slopes @ shapes.T @ shapes) / floor
    pull, precision = weighted @ miss, weighted @ slopes.T + PRIOR_PRECISION * np.eye(len(point))
    stays = pull @ np.linalg.solve(precision, pull) <= chdtri(len(point), _BY_CHANCE)
    return bool(stays and np.linalg.norm(miss) <= max(1, _UNFORESEEN * np.linalg.norm(held_out, axis=1).max()))


def _metric(
    fit: LeastSquaresFit | None, real: np.ndarray, emulated: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, float]:
    """The whitening by the noise, and the directions and the variance floor that allow for the emulator's error."""
    if fit is not None:
        return fit.likelihood.whiten, fit.likelihood.shapes, fit.likelihood.floor
    misfit = max(np.linalg.norm([real, emulated], axis=1).min(), _CLOSE_FIT)
    return lambda rows: rows * np.sqrt(min(len(real), _MOST_SAMPLES)) / misfit, np.empty((0, len(real))), 1.0
