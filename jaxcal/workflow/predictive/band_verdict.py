"""Whether a held-out record bears out its band. This judges a channel that has no limits."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri, ndtri, stdtrit

from jaxcal.data.axis import TIME, Axis
from jaxcal.model.noise.errors import Errors
from jaxcal.model.noise.records import FEWEST

ENOUGH_IN_BAND = 0.8
LEVELS = np.linspace(0.05, 0.95, 19)
_OUTER = 0.995  # a sample is far out if it lies twice as far from the median as this quantile
_MOST_OUTLIERS = 0.05  # of a record


class BandVerdict(NamedTuple):
    """How a measured record compares with its predictive band."""

    quantiles: np.ndarray  # (n_levels, n_samples): a new measurement's quantiles at LEVELS
    outliers: np.ndarray  # a mask of the lone samples far outside the band, which do not count against the model
    fault: str  # why the band rejects the record, if it does
    has_model_error: bool


def judge_by_band(
    time: np.ndarray,
    measured: np.ndarray,
    runs: np.ndarray,
    errors: Errors,
    false_alarm: float,
    clipped: np.ndarray,
    axis: Axis = TIME,
    n_units: float = np.inf,
) -> BandVerdict:
    """Judge a record by ``runs`` ``(n_runs, n)`` and their errors. ``false_alarm`` is the level of the test.

    ``clipped`` is 1 or -1 where a reading stands for any higher or any lower value. If the runs are of new units,
    ``n_units`` is the number that their spread was learnt from. A whole record may then lie outside by chance.
    """
    lowest, *inner, highest = errors.quantiles(runs, [1 - _OUTER, *LEVELS, _OUTER])
    logged = np.where(clipped * (np.array(inner) - measured) > 0, measured, inner)
    measured = np.where(clipped * (inner[len(inner) // 2] - measured) > 0, inner[len(inner) // 2], measured)
    mean, low, median, high = runs.mean(0), inner[0], inner[len(inner) // 2], inner[-1]
    centre, sd = (low + high) / 2, (high - low) / (2 * ndtri(0.95))
    reach = np.where(measured > median, highest - median, median - lowest)
    if not (errors.noise + errors.misfit)[:, 0].any():  # the quantiles of a few runs alone are too rough to judge by
        centre, sd = mean, runs.std(0, ddof=1)
        reach = np.maximum(reach, stdtrit(len(runs) - 1, _OUTER) * np.maximum(sd, sd.mean()))
    sd = np.maximum(sd, 1e-12 * np.abs(measured).max() + 1e-300)
    far = np.abs(measured - median) > 2 * np.maximum(reach, ndtri(_OUTER) * sd)
    outliers = _lone_outliers(far, measured, mean)

    kept, standard = ~outliers, (measured - centre) / sd
    share = np.mean(((low <= measured) & (measured <= high))[kept])
    fault, has_model_error = "", bool(errors.is_missed.any())
    if has_model_error and n_units == np.inf:  # no chance excuses a model that is known to be wrong
        offsets = runs[:, kept].mean(1) - measured[kept].mean()
        scatter = np.hypot(offsets.std(), np.std((mean - measured)[kept]))
        if share < ENOUGH_IN_BAND:
            fault = f"only {share:.0%} of its samples lie in the 90% band"
        elif kept.sum() >= FEWEST and abs(offsets.mean()) > 2 * scatter:
            fault = f"the prediction is too {'high' if offsets.mean() > 0 else 'low'} throughout"
    elif (excess := _excess(standard[kept], ((runs - mean) / sd)[:, kept], errors, mean, false_alarm, n_units)) > 0:
        fault = f"its errors are {excess:.3g} times as large as foreseen, and {share:.0%} of it lies in the 90% band"
    if (missed := far & kept).any() and (not fault or share >= ENOUGH_IN_BAND):
        worst = np.argmax(np.abs(standard) * missed)
        fault = (
            f"it misses an event at {axis.place(time[worst])}, where the log has {measured[worst]:.4g} and the band is "
            f"{low[worst]:.4g} to {high[worst]:.4g}. If the logger was at fault, declare those times under ignore"
        )
    return BandVerdict(logged, outliers, fault, has_model_error)


def _lone_outliers(far: np.ndarray, measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Those of the ``far`` samples that stand alone, where the log jumps and the prediction does not."""
    if len(far) < FEWEST:
        return np.zeros_like(far)
    ours, misses = (np.abs(np.diff(np.pad(one, 1, "reflect"), 2)) for one in (predicted, measured - predicted))
    outliers = far & ~np.r_[far[1:], False] & ~np.r_[False, far[:-1]] & (4 * ours < misses)
    return outliers & (outliers.sum() <= max(1, _MOST_OUTLIERS * len(far)))


def _excess(
    standard: np.ndarray, runs: np.ndarray, errors: Errors, mean: np.ndarray, false_alarm: float, n_units: float
) -> float:
    """The size of the errors in sds of the band, or 0 if chance explains it or it is too small to matter.

    Their mean square follows an F distribution, with as many degrees of freedom as the correlations of the noise and
    of the ``runs`` leave (Satterthwaite, 1946).
    """
    is_gaussian = bool(errors.own) and not any(errors.own) and np.isinf(errors.freedom).all()
    square = np.mean(np.minimum(standard**2, np.inf if is_gaussian else 12))
    rho = np.quantile(np.abs(errors.rho), 0.75) if errors.own else 0.0
    noise, n = (1 - np.mean(runs**2, axis=0)).clip(0), len(standard)
    gram = runs @ runs.T if len(runs) < n else runs.T @ runs  # both have the same norm
    pairs = np.sum((gram / len(runs)) ** 2) + noise @ noise * (1 + rho**2) / (1 - rho**2)
    pairs += 2 * noise @ (1 - noise) * (1 + rho) / (1 - rho)
    # The logarithm of a variance that is estimated with some freedom has a variance of two over that.
    logs = np.log(np.mean(errors.sd_at(mean[:: 1 + n // 100]) ** 2, axis=1) + 1e-300) if errors.own else np.zeros(1)
    freedom = 2 / max((np.ptp(np.quantile(logs, [0.16, 0.84])) / 2) ** 2, 2e-6, 2 / max(n_units - 1, 1))
    widening = (stdtrit(freedom, 0.95) / ndtri(0.95)) ** 2  # the band has allowed for an unknown scale already
    by_chance = fdtri(np.clip(n**2 / pairs, 1, n), freedom, 1 - false_alarm) / widening
    matters = (ndtri(0.95) / ndtri((1 + ENOUGH_IN_BAND) / 2)) ** 2
    return float(np.sqrt(square)) if square > max(by_chance, matters) else 0.0
