"""The user's parameters, and the coordinates that the strategies work in."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxcal.errors import JaxcalError, suggest
from jaxcal.model.prior import NORMAL_SCORES, TabulatedPrior
from jaxcal.workflow.problem.priors import Marginal, marginal_of

MAX_PARAMETERS = 2000


@dataclass(frozen=True)
class Parameter:
    """A parameter with options. Without any, give the prior alone.

    Args:
        prior: ``(low, high)``, a SciPy or NumPyro distribution, or a number that fixes the parameter.
        start: The nominal value, which is run first. The prior's median by default.
        log: Search on a log scale. Bounds then mean a log-uniform prior. Results stay on your scale.
    """

    prior: Any
    start: float | None = None
    log: bool = False


class Space:
    """Coordinates for the free parameters: affine in each value or its logarithm, with the prior's bulk in [0, 1]."""

    def __init__(self, parameters: Mapping[str, Any], start: Mapping[str, float] | None = None) -> None:
        given = checked_parameters(parameters)
        self.all_names = list(given)
        self.fixed = {name: value for name, one in given.items() if (value := _fixed_value(name, one)) is not None}
        self.names = [name for name in given if name not in self.fixed]
        if not self.names:
            raise JaxcalError("Every parameter is fixed. Give at least one a range, such as (0, 1).")
        self._marginals = [marginal_of(name, given[name].prior, given[name].log) for name in self.names]
        self.log = np.array([given[n].log or _looks_log(m) for n, m in zip(self.names, self._marginals, strict=True)])
        self.log_names = [name for name, log in zip(self.names, self.log, strict=True) if log]
        self._support = np.array([marginal.support for marginal in self._marginals]).T
        values = np.array([marginal.quantiles for marginal in self._marginals]).T.clip(-1e300, 1e300)
        reachable = np.isfinite(self._support) & ~(self.log & (self._support <= 0))
        values[[0, -1]] = np.where(reachable, self._support, values[[0, -1]])
        self._limits = values[[0, -1]]
        scaled = self._scaled(values)
        bulk = scaled[np.searchsorted(NORMAL_SCORES, [-2.0, 2.0])]
        near = reachable & (np.abs(scaled[[0, -1]] - bulk) <= (bulk[1] - bulk[0]) / 2)
        self._origin, end = np.where(near, scaled[[0, -1]], bulk)
        self._width = end - self._origin

        quantiles = np.maximum.accumulate((scaled - self._origin) / self._width)
        self.lower, self.upper = quantiles[0], quantiles[-1]
        self.zero = np.where(self.log, np.nan, -self._origin / self._width)
        self.prior = TabulatedPrior(quantiles.T, self._log_density(values))
        starts = {name: one.start for name, one in given.items() if one.start is not None}
        if start is not None and not hasattr(start, "keys"):
            raise JaxcalError(f"Give start by name, such as {{{self.names[0]!r}: 1.0}}, not as {start!r}.")
        self.start = self._start({**starts, **({} if start is None else start)})

    def decode(self, x: Any) -> Any:
        """The values at coordinates ``(..., p)``, for NumPy arrays and for traced ones."""
        xp = x.__array_namespace__()
        scaled = self._origin + self._width * x
        values = xp.where(self.log, xp.exp(xp.where(self.log, scaled, 0.0)), scaled)
        return xp.where(
            values < self._limits[0], self._limits[0], xp.where(values > self._limits[1], self._limits[1], values)
        )

    def values(self, x: Any) -> dict[str, Any]:
        """Every parameter by name, fixed ones too: floats for one NumPy point, else arrays ``(...)``."""
        decoded = self.decode(x)
        single = isinstance(decoded, np.ndarray) and decoded.ndim == 1
        columns = decoded.tolist() if single else [decoded[..., i] for i in range(len(self.names))]
        values = {**dict(zip(self.names, columns, strict=True)), **self.fixed}
        return {name: values[name] for name in self.all_names}

    def table(self, x: np.ndarray) -> pd.DataFrame:
        """A row a point and a column a parameter, on the user's scale."""
        return pd.DataFrame(self.values(np.asarray(x, float)))

    def encode(self, values: Mapping[str, Any]) -> np.ndarray:
        """The coordinates ``(..., p)`` of values given by name."""
        stacked = np.stack([np.asarray(values[name], float) for name in self.names], axis=-1)
        return (self._scaled(stacked) - self._origin) / self._width

    def allows(self, values: Mapping[str, float]) -> bool:
        """Whether the prior has this point in its support."""
        free = np.array([values[name] for name in self.names])
        inside = ((free >= self._limits[0]) & (free <= self._limits[1])).all()
        return bool(inside) and all(values[name] == value for name, value in self.fixed.items())

    def from_quantiles(self, u: np.ndarray) -> np.ndarray:
        """The coordinates at the prior's quantiles ``u``, of shape ``(..., p)``."""
        scores = np.moveaxis(ndtri(u), -1, 0)
        columns = [np.interp(z, NORMAL_SCORES, row) for z, row in zip(scores, self.prior.quantiles, strict=True)]
        return np.stack(columns, axis=-1)

    def describe(self) -> pd.DataFrame:
        """A row a parameter: its prior in words, its support, and whether it is on a log scale or fixed."""
        rows = {name: ("fixed", value, value, False, True) for name, value in self.fixed.items()}
        for name, marginal, log in zip(self.names, self._marginals, self.log.tolist(), strict=True):
            rows[name] = (marginal.description, *marginal.support, log, False)
        columns = ["prior", "lower", "upper", "log", "fixed"]
        return pd.DataFrame([rows[name] for name in self.all_names], self.all_names, columns)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.log, np.log(np.maximum(values, 1e-300)), values)

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        rows = []
        for column, marginal in zip(values.T, self._marginals, strict=True):
            with np.errstate(all="ignore"):
                density = marginal.log_density(column.clip(*np.nextafter(marginal.support, np.median(column))))
            usable = np.isfinite(density)  # a density may be zero or infinite at an end of its support
            rows.append(np.interp(NORMAL_SCORES, NORMAL_SCORES[usable], density[usable]))
        return (np.array(rows).T + np.where(self.log, self._scaled(values), 0.0) + np.log(self._width)).T

    def _start(self, starts: Mapping[str, float]) -> np.ndarray:
        values = self.values(self.from_quantiles(np.full(len(self.names), 0.5)))
        for name, value in starts.items():
            if name not in values:
                raise JaxcalError(f"start names {name!r}, which is not a parameter. {suggest(name, values)}")
            if name in self.fixed:
                continue
            low, high = self._limits[:, self.names.index(name)]
            if not (isinstance(value, Real) and low <= float(value) <= high):
                raise JaxcalError(f"{name!r} cannot start at {value!r}. Give a number from {low:g} to {high:g}.")
            values[name] = value
        return self.encode(values).clip(self.lower, self.upper)


def checked_parameters(parameters: Mapping[str, Any]) -> dict[str, Parameter]:
    if not isinstance(parameters, Mapping) or not parameters or not all(isinstance(name, str) for name in parameters):
        raise JaxcalError('Give the parameters as a dict from names to priors, such as {"mass": (1400, 1600)}.')
    if len(parameters) > MAX_PARAMETERS:
        raise JaxcalError(f"There are {len(parameters)} parameters, and the limit is {MAX_PARAMETERS}. Give fewer.")
    return {name: one if isinstance(one, Parameter) else Parameter(one) for name, one in parameters.items()}


def _fixed_value(name: str, parameter: Parameter) -> float | None:
    prior = parameter.prior
    if isinstance(prior, tuple | list | np.ndarray) and np.shape(prior)[:1] == (2,) and np.all(prior[0] == prior[1]):
        prior = prior[0]
    if not isinstance(prior, Real):
        return None
    if not np.isfinite(float(prior)):
        raise JaxcalError(f"{name!r} is fixed at {prior}. Give a finite number.")
    return float(prior)


def _looks_log(marginal: Marginal) -> bool:
    """Whether the prior is skewed, and nearly symmetric in logarithms, as a log-normal is."""

    def skew(low: float, middle: float, high: float) -> float:
        return (high + low - 2 * middle) / (high - low)

    bulk = np.interp([-2.0, 0.0, 2.0], NORMAL_SCORES, marginal.quantiles)
    return bool(marginal.support[0] >= 0 and bulk[0] > 0 and skew(*bulk) > max(0.1, 4 * abs(skew(*np.log(bulk)))))
