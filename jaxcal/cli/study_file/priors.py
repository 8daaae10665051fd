"""The priors that a study file can name."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from jaxcal.cli.study_file.schema import JointSection, ParameterSection
from jaxcal.errors import JaxcalError, suggest
from jaxcal.problem.statement import Parameter

_OPTIONS = {"start", "log", "integer", "choices", "periodic", "varies"}


def _normal(mean: float, sd: float, bounds: list[float] | None = None) -> Any:
    if bounds is None:
        return stats.norm(mean, sd)
    return stats.truncnorm((bounds[0] - mean) / sd, (bounds[1] - mean) / sd, loc=mean, scale=sd)


def _triangular(mode: float, bounds: list[float]) -> Any:
    low, high = bounds
    if not low <= mode <= high:
        raise JaxcalError(f"its mode {mode:g} lies outside its bounds. Give one from {low:g} to {high:g}.")
    return stats.triang((mode - low) / (high - low), loc=low, scale=high - low)


# The arguments of each are the keys that it takes.
PRIORS: dict[str, Callable[..., Any]] = {
    "fixed": lambda value: value,
    "uniform": lambda bounds: tuple(bounds),
    "loguniform": lambda bounds: tuple(bounds),
    "normal": _normal,
    "lognormal": lambda median, sigma: stats.lognorm(sigma, scale=median),
    "halfnormal": lambda scale: stats.halfnorm(scale=scale),
    "exponential": lambda mean: stats.expon(scale=mean),
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "beta": lambda a, b, bounds=(0, 1): stats.beta(a, b, loc=bounds[0], scale=bounds[1] - bounds[0]),
    "triangular": _triangular,
    "poisson": lambda mean: stats.poisson(mean),
    "binomial": lambda n, p: stats.binom(n, p),
}


def as_parameters(sections: Mapping[str, ParameterSection], joints: Sequence[JointSection]) -> dict[Any, Parameter]:
    """The parameters of a study file, as the Python API takes them."""
    parameters: dict[Any, Parameter] = {}
    for name, section in sections.items():
        try:
            parameters[name] = _parameter(section)
        except JaxcalError as error:
            raise JaxcalError(f"parameter {name!r}: {error}") from None
    return parameters | {tuple(joint.names): _joint(joint) for joint in joints}


def _joint(section: JointSection) -> Parameter:
    size, about = len(section.names), f"the joint prior of {', '.join(section.names)}"
    if size < 2 or {len(section.mean), len(section.covariance), *map(len, section.covariance)} != {size}:
        raise JaxcalError(f"{about} needs two names or more, and for each a mean and a row of the covariance.")
    try:
        if not np.allclose(covariance := np.array(section.covariance), covariance.T, atol=0):
            raise np.linalg.LinAlgError
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))  # whatever the parameters' scales
    except np.linalg.LinAlgError:
        raise JaxcalError(f"{about} needs a symmetric, positive definite covariance. Check its numbers.") from None
    return Parameter(stats.multivariate_normal(section.mean, root))


def _parameter(section: ParameterSection) -> Parameter:
    given = section.model_dump(exclude_unset=True, exclude={"prior", *_OPTIONS})
    options = section.model_dump(include=_OPTIONS)
    if isinstance(section.shape, list):
        options["shape"] = given.pop("shape")
    if section.choices is not None:
        return Parameter(section.prior or given or None, **options)
    implied = "fixed" if "value" in given else "normal" if "sd" in given else "uniform"
    kind = (section.prior or implied).lower().replace("-", "").replace("_", "").replace("gaussian", "normal")
    if kind not in PRIORS:
        raise JaxcalError(f"there is no prior {section.prior!r}. {suggest(kind, PRIORS)}")
    keys = inspect.signature(PRIORS[kind]).parameters
    needed = [key for key, about in keys.items() if about.default is about.empty]
    if not set(needed) <= set(given) <= set(keys):
        raise JaxcalError(
            f"a {kind} prior takes {' and '.join(needed)}, and the file gives {' and '.join(given) or 'nothing'}."
        )
    low, high = section.bounds or (-math.inf, math.inf)
    if low > high:
        raise JaxcalError(f"its bounds [{low:g}, {high:g}] are reversed. Give the lower bound first.")
    if "bounds" in given and kind != "normal" and not math.isfinite(high - low):
        raise JaxcalError(f"a {kind} prior needs finite bounds. Give two numbers, or choose another prior.")
    prior = low if low == high else PRIORS[kind](**given)
    options["log"] |= kind == "loguniform"
    return Parameter(prior, **options)
