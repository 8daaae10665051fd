"""One parameter's prior, however the user gave it, as quantiles and a density."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import ndtr

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import NORMAL_SCORES, untransformed

MAX_LEVELS, MAX_CHOICES = 1_000_001, 64
_RARE = 1e-12  # the tails of a discrete prior are cut at this probability
_SEVERAL = "describes several numbers. Give that of one number with a shape, or a joint prior for a tuple of names"

_TOO_MANY = "holds over a million whole numbers. Make it real, and round it in the simulator"
_INVALID = "is not a valid distribution. Check its arguments"


class Marginal(NamedTuple):
    quantiles: np.ndarray  # at NORMAL_SCORES
    log_density: Callable[[np.ndarray], np.ndarray]
    support: tuple[float, float]
    description: str
    levels: np.ndarray | None = None  # the values of a discrete prior, which is spread over a cell around each
    masses: np.ndarray | None = None


def marginal_of(name: str, prior: Any, log: bool, integer: bool = False) -> Marginal:
    """Tabulate bounds, or a SciPy or NumPyro distribution. Bounds with ``log`` are log-uniform."""
    try:
        with np.errstate(all="ignore"):
            marginal = _reader(prior)(prior, log)
            if integer and marginal.levels is None:
                levels = _whole_numbers(*marginal.support, *marginal.quantiles[[20, -21]])
                description = f"whole numbers, {marginal.description}"
                marginal = _from_masses(levels, np.exp(marginal.log_density(levels)), description)
    except JaxcalError as error:
        raise JaxcalError(f"The prior of {name!r} {error}.") from None
    if marginal.quantiles.shape != NORMAL_SCORES.shape or not np.ptp(marginal.quantiles[80:-80]) > 0:
        raise JaxcalError(f"The prior of {name!r} is not a distribution of one number. Check its arguments.")
    if log and not marginal.quantiles[1] > 0:
        raise JaxcalError(
            f"{name!r} is on a log scale, but its prior allows 0 or less. Give it a positive lower bound."
        )
    return marginal


def options_of(name: str, choices: Any) -> dict[Any, float]:
    """Each option of a choice, with its prior probability up to a factor."""
    if isinstance(choices, str) or not hasattr(choices, "__len__") or not 0 < len(choices) <= MAX_CHOICES:
        raise JaxcalError(f"{name!r} has the choices {choices!r:.60}. List 1 to {MAX_CHOICES}, such as ['wet', 'dry'].")
    listed = [one.item() if isinstance(one, np.generic) else one for one in choices]
    for one in listed:
        if not (isinstance(one, str) or (isinstance(one, int | float) and np.isfinite(one))):
            raise JaxcalError(
                f"{name!r} has the choice {one!r:.60}. Give texts or numbers, and look the rest up by them."
            )
        if listed.count(one) > 1:
            raise JaxcalError(f"{name!r} lists the choice {one!r} twice. Remove one.")
    weights = list(choices.values()) if isinstance(choices, Mapping) else [1.0] * len(listed)
    if not all(isinstance(weight, Real) and 0 < float(weight) < np.inf for weight in weights):
        raise JaxcalError(f"The choices of {name!r} have the probabilities {weights}. Give each a positive number.")
    return dict(zip(listed, weights, strict=True))


def marginal_of_options(options: Mapping[Any, float]) -> Marginal:
    """A choice's prior, over the positions of its options."""
    masses = np.array(list(options.values()), float) / sum(options.values())
    shown = (f"{one}{f' ({mass:.3g})' if np.ptp(masses) else ''}" for one, mass in zip(options, masses, strict=True))
    return _from_masses(np.arange(float(len(options))), masses, f"one of {', '.join(shown)}")


def edges_of(levels: np.ndarray) -> np.ndarray:
    """The edges of the cells around the values of a discrete prior."""
    first, last = np.diff(levels)[[0, -1]].clip(max=1) / 2
    return np.r_[levels[0] - first, (levels[1:] + levels[:-1]) / 2, levels[-1] + last]


def _whole_numbers(low: float, high: float, rare_low: float, rare_high: float) -> np.ndarray:
    """The whole numbers in a support, without its far tails."""
    low, high = np.maximum(np.ceil(low), np.floor(rare_low)), np.minimum(np.floor(high), np.ceil(rare_high))
    if not high - low < MAX_LEVELS:
        raise JaxcalError(_TOO_MANY)
    return np.arange(low, high + 1)


def _from_masses(levels: np.ndarray, masses: np.ndarray, description: str) -> Marginal:
    kept = (masses > 0) & np.isfinite(masses)
    if kept.sum() < 2:
        raise JaxcalError("allows fewer than two whole numbers. Widen it, or give a number to fix the parameter")
    levels, masses = levels[kept], masses[kept] / masses[kept].sum()
    edges = edges_of(levels)
    quantiles = np.interp(ndtr(NORMAL_SCORES), np.r_[0, masses.cumsum()], edges)
    return Marginal(quantiles, np.zeros_like, (edges[0], edges[-1]), description, levels, masses)


def _reader(prior: Any) -> Callable[[Any, bool], Marginal]:
    if hasattr(prior, "is_discrete"):
        return _from_numpyro
    return _from_scipy if hasattr(prior, "logcdf") or hasattr(prior, "rvs") else _from_bounds


def _from_bounds(bounds: Any, log: bool) -> Marginal:
    try:
        low, high = (float(end) for end in np.asarray(bounds, float))
    except (TypeError, ValueError):
        raise JaxcalError(
            f"is {bounds!r}. Give (low, high), a fixed number, a SciPy or NumPyro distribution, or choices"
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
    if isinstance(prior, type) or hasattr(stats, getattr(prior, "name", "")):
        raise JaxcalError("is a family of distributions. Give its arguments, as in scipy.stats.norm(0, 1)")
    if not hasattr(prior, "support") or np.ndim(prior.support()[0]):
        raise JaxcalError(_SEVERAL)
    below, above = (prior.ppf, prior.isf) if frozen else (prior.icdf, prior.iccdf)
    description = " ".join(str(prior).split())
    if hasattr(prior, "dist"):
        arguments = [*(f"{value:g}" for value in prior.args), *(f"{k}={value:g}" for k, value in prior.kwds.items())]
        description = f"{prior.dist.name}({', '.join(arguments)})"
    low, high = prior.support()
    if not low <= high:
        raise JaxcalError(_INVALID)
    if hasattr(table := getattr(prior, "dist", prior), "xk"):
        levels = table.xk + low - table.xk[0]
        return _from_masses(levels, table.pk, f"one of {', '.join(f'{level:g}' for level in levels)}")
    # Each of SciPy's newer random variables has a pmf, and the class that marks the discrete ones is private.
    if hasattr(prior, "pmf") and (frozen or any(one.__name__ == "DiscreteDistribution" for one in type(prior).__mro__)):
        if not (prior.var() if frozen else prior.variance()) < MAX_LEVELS**2:  # its quantiles may take hours
            raise JaxcalError(_TOO_MANY)
        levels = _whole_numbers(low, high, below(_RARE), above(_RARE))
        return _from_masses(levels, prior.pmf(levels), description)
    tail = ndtr(-np.abs(NORMAL_SCORES))
    quantiles = np.where(NORMAL_SCORES < 0, below(tail), above(tail))
    return Marginal(quantiles, prior.logpdf, (float(low), float(high)), description)


def _from_numpyro(prior: Any, log: bool) -> Marginal:
    """Tabulate by quadrature in the unconstrained space, since several distributions have no ``icdf``."""
    import jax
    from numpyro.distributions import biject_to
    from numpyro.distributions.transforms import ComposeTransform
    from scipy.integrate import cumulative_trapezoid

    from jaxcal.numerics.precision import float64

    if prior.shape():
        raise JaxcalError(_SEVERAL)

    def log_density(values: np.ndarray) -> np.ndarray:
        with float64():
            return np.asarray(prior.log_prob(values), float)

    if prior.is_discrete:
        with float64():  # 32-bit draws would stop at 2**31
            draws = np.asarray(prior.sample(jax.random.key(0), (1024,)), float)
        levels = _whole_numbers(-np.inf, np.inf, *(draws.mean() + (1 + 4 * np.ptp(draws)) * np.array([-1, 1])))
        levels = levels[np.asarray(prior.support(levels))]
        return _from_masses(levels, np.exp(log_density(levels.astype(int))), type(prior).__name__)
    base, transform = untransformed(prior)
    ends = np.array([getattr(base.support, *end) for end in (("lower_bound", -np.inf), ("upper_bound", np.inf))], float)
    with float64():
        constrain = ComposeTransform([biject_to(base.support), *([transform] if transform else [])])
        low, high = np.sort(transform(ends) if transform else ends).tolist()
        quartiles = np.quantile(constrain.inv(prior.sample(jax.random.key(0), (1024,))), [0.25, 0.5, 0.75])
        free = quartiles[1] + (quartiles[2] - quartiles[0]) * np.sinh(np.linspace(-12, 12, 8001)) / 4
        free = free if constrain(quartiles[0]) < constrain(quartiles[2]) else free[::-1]
        values = np.asarray(constrain(free), float)
        log_slope = np.asarray(constrain.log_abs_det_jacobian(free, values))
    inside = (values > low) & (values < high)
    if inside.sum() < 2:
        raise JaxcalError(_INVALID)
    free, values = np.abs(free - free[0])[inside], values[inside]
    density = np.nan_to_num(np.exp(log_density(values) + log_slope[inside]), posinf=0)
    below = cumulative_trapezoid(density, free, initial=0)
    above = cumulative_trapezoid(density[::-1], -free[::-1], initial=0)
    tail = ndtr(-np.abs(NORMAL_SCORES)) * below[-1]
    quantiles = np.where(NORMAL_SCORES < 0, np.interp(tail, below, values), np.interp(tail, above, values[::-1]))
    spread = ", ".join(f"{value:.4g}" for value in np.interp([-1.645, 1.645], NORMAL_SCORES, quantiles))
    return Marginal(quantiles, log_density, (low, high), f"{type(prior).__name__}, 90% in ({spread})")
