"""One parameter's prior, however the user gave it, as quantiles and a density."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtr

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import NORMAL_SCORES

DISCRETE = "is discrete, and only continuous priors work. Give bounds, and round the value in your simulator"


class Marginal(NamedTuple):
    quantiles: np.ndarray  # at NORMAL_SCORES
    log_density: Callable[[np.ndarray], np.ndarray]
    support: tuple[float, float]
    description: str


def marginal_of(name: str, prior: Any, log: bool) -> Marginal:
    """Tabulate bounds, or a SciPy or NumPyro distribution. Bounds with ``log`` are log-uniform."""
    try:
        with np.errstate(all="ignore"):
            marginal = _reader(prior)(prior, log)
    except JaxcalError as error:
        raise JaxcalError(f"The prior of {name!r} {error}.") from None
    if marginal.quantiles.shape != NORMAL_SCORES.shape or not np.ptp(marginal.quantiles[80:-80]) > 0:
        raise JaxcalError(f"The prior of {name!r} is not a distribution of one number. Check its arguments.")
    if log and not marginal.quantiles[1] > 0:
        raise JaxcalError(
            f"{name!r} is on a log scale, but its prior allows 0 or less. Give it a positive lower bound."
        )
    return marginal


def _reader(prior: Any) -> Callable[[Any, bool], Marginal]:
    if hasattr(prior, "log_prob"):
        return _from_numpyro
    return _from_scipy if hasattr(prior, "logcdf") else _from_bounds


def _from_bounds(bounds: Any, log: bool) -> Marginal:
    try:
        low, high = (float(end) for end in np.asarray(bounds, float))
    except (TypeError, ValueError):
        raise JaxcalError(
            f"is {bounds!r}. Give (low, high), a fixed number, or a SciPy or NumPyro distribution"
        ) from None
    if not np.isfinite([low, high]).all():
        raise JaxcalError(f"has the bounds ({low:g}, {high:g}). Give finite ones, or a distribution")
    if low > high:
        raise JaxcalError(f"has reversed bounds ({low:g}, {high:g}). Give the lower bound first")
    share, span = ndtr(NORMAL_SCORES), f"{low:.12g} to {high:.12g}"
    if not log:
        quantiles = low + (high - low) * share
        return Marginal(quantiles, lambda v: np.full_like(v, -np.log(high - low)), (low, high), f"uniform, {span}")
    if low <= 0:
        raise JaxcalError(f"starts at {low:g}, which a log scale cannot reach. Give a positive lower bound")
    quantiles = low * (high / low) ** share
    return Marginal(quantiles, lambda v: -np.log(v * np.log(high / low)), (low, high), f"log-uniform, {span}")


def _from_scipy(prior: Any, log: bool) -> Marginal:
    frozen = hasattr(prior, "ppf")
    if hasattr(stats, family := getattr(prior, "name", "")):
        raise JaxcalError(f"is a family of distributions. Give its arguments, as in scipy.stats.{family}(0, 1)")
    if not hasattr(prior, "logpdf") or (hasattr(prior, "pmf") and prior.pmf(prior.median()) > 0):
        raise JaxcalError(DISCRETE)
    if not hasattr(prior, "median") or np.ndim(prior.median()):
        raise JaxcalError("describes several numbers. Give each parameter a prior of its own")
    below, above = (prior.ppf, prior.isf) if frozen else (prior.icdf, prior.iccdf)
    tail = ndtr(-np.abs(NORMAL_SCORES))
    quantiles = np.where(NORMAL_SCORES < 0, below(tail), above(tail))
    description = str(prior)
    if hasattr(prior, "dist"):
        arguments = [*(f"{value:g}" for value in prior.args), *(f"{k}={value:g}" for k, value in prior.kwds.items())]
        description = f"{prior.dist.name}({', '.join(arguments)})"
    low, high = prior.support()
    return Marginal(quantiles, prior.logpdf, (float(low), float(high)), description)


def _from_numpyro(prior: Any, log: bool) -> Marginal:
    """By quadrature in the unconstrained space, since several distributions have no ``icdf``."""
    import jax
    from numpyro.distributions import biject_to
    from scipy.integrate import cumulative_trapezoid

    from jaxcal.numerics.precision import float64

    if prior.is_discrete:
        raise JaxcalError(DISCRETE)
    if prior.shape():
        raise JaxcalError("describes several numbers. Give each parameter a prior of its own")

    def log_density(values: np.ndarray) -> np.ndarray:
        with float64():
            return np.asarray(prior.log_prob(values), float)

    with float64():
        constrain = biject_to(prior.support)
        quartiles = np.quantile(constrain.inv(prior.sample(jax.random.key(0), (1024,))), [0.25, 0.5, 0.75])
        free = quartiles[1] + (quartiles[2] - quartiles[0]) * np.sinh(np.linspace(-12, 12, 8001)) / 4
        values = np.asarray(constrain(free), float)
        log_slope = np.asarray(constrain.log_abs_det_jacobian(free, values))
    low, high = (float(getattr(prior.support, *end)) for end in (("lower_bound", -np.inf), ("upper_bound", np.inf)))
    inside = (values > low) & (values < high)
    if inside.sum() < 2:
        raise JaxcalError("is not a valid distribution. Check its arguments")
    free, values = free[inside], values[inside]
    density = np.nan_to_num(np.exp(log_density(values) + log_slope[inside]), posinf=0)
    below = cumulative_trapezoid(density, free, initial=0)
    above = cumulative_trapezoid(density[::-1], -free[::-1], initial=0)
    tail = ndtr(-np.abs(NORMAL_SCORES)) * below[-1]
    quantiles = np.where(NORMAL_SCORES < 0, np.interp(tail, below, values), np.interp(tail, above, values[::-1]))
    spread = ", ".join(f"{value:.4g}" for value in np.interp([-1.645, 1.645], NORMAL_SCORES, quantiles))
    return Marginal(quantiles, log_density, (low, high), f"{type(prior).__name__}, 90% in ({spread})")
