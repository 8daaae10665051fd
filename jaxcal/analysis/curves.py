"""Curves sampled at their own times."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.errors import TracerArrayConversionError

from jaxcal.errors import JaxcalError


class Curve(NamedTuple):
    """Ordered times ``(n,)`` and values ``(n, d)``, in float64 and without blanks."""

    times: np.ndarray
    values: np.ndarray

    def at(self, times: Any) -> Any:
        """Linear interpolation, shape ``(len(times), d)``, constant beyond the ends. Traceable in ``times``."""
        xp = times.__array_namespace__()
        return xp.stack([xp.interp(times, self.times, column) for column in self.values.T], axis=-1)


def as_curve(curve: Any, name: str = "The curve", n_coordinates: int | None = None) -> Curve:
    """Check a pair ``(times, values)``, order it by time, and drop the samples that have a blank."""
    try:
        times, values = (np.asarray(part, dtype=float) for part in curve)
    except TracerArrayConversionError:
        raise JaxcalError(f"{name} is traced. Call fit_marginals outside jit, and pass its result.") from None
    except (TypeError, ValueError) as error:
        raise JaxcalError(f"{name} is not a pair of numeric arrays. Give (times, values).") from error
    if times.ndim != 1 or values.ndim not in (1, 2) or len(values) != len(times):
        raise JaxcalError(
            f"{name} has times of shape {times.shape} and values of {values.shape}. Give (n,), and (n,) or (n, d)."
        )
    values = values[:, None] if values.ndim == 1 else values
    if n_coordinates not in (None, values.shape[1]):
        raise JaxcalError(
            f"{name} has {values.shape[1]} coordinates where the references have {n_coordinates}. Give the same ones."
        )
    if np.isinf(times).any() or np.isinf(values).any():
        raise JaxcalError(f"{name} holds an infinite number. Remove it, or mark the sample as blank with NaN.")
    kept = np.flatnonzero(~np.isnan(times + values.sum(axis=1)))
    if not kept.size or not values.shape[1]:
        raise JaxcalError(f"{name} has no sample with a time and every coordinate. Fill it in or leave it out.")
    kept = kept[np.argsort(times[kept], kind="stable")]
    return Curve(times[kept], values[kept])


def as_curves(curves: Iterable[Any], n_coordinates: int) -> list[Curve]:
    """Checked curves to score."""
    checked = [as_curve(curve, f"Curve {i}", n_coordinates) for i, curve in enumerate(curves)]
    if not checked:
        raise JaxcalError("There is no curve to score. Give a list of (times, values).")
    return checked


def as_references(references: Iterable[Any]) -> list[Curve]:
    """Checked curves of one dimension, and enough of them to have a spread."""
    curves: list[Curve] = []
    for i, curve in enumerate(references):
        curves.append(as_curve(curve, f"Reference {i}", curves[0].values.shape[1] if curves else None))
    needed = fewest_references(curves[0].values.shape[1] if curves else 1)
    if len(curves) < needed:
        raise JaxcalError(
            f"Too few references: {len(curves)} cannot show how curves vary. Give at least {needed}, and better 30."
        )
    return curves


def fewest_references(n_coordinates: int) -> int:
    """Enough for a covariance of full rank when one is left out."""
    return n_coordinates + 2


def time_average(times: Any, local: Any) -> Any:
    """The mean of ``local`` over the span of ``times`` by the trapezoid rule, for NumPy or traced arrays."""
    xp = local.__array_namespace__()
    duration = times[-1] - times[0]
    return xp.where(duration > 0, xp.trapezoid(local, times) / xp.where(duration > 0, duration, 1), local.mean())
