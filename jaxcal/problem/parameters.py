"""The coordinates that the strategies work in, and the prior over them."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

from jaxcal.data.arrays import labels_of
from jaxcal.errors import JaxcalError, suggest
from jaxcal.model.domain import Cells, Domain
from jaxcal.model.prior import NORMAL_SCORES, DrawnPrior, SearchPrior, TabulatedPrior
from jaxcal.problem.elementwise import spread
from jaxcal.problem.joint import (
    Component,
    Constraints,
    Joint,
    check_options,
    checked_constraints,
    label,
    rows_that_meet,
)
from jaxcal.problem.priors import MAX_CHOICES, Marginal, edges_of, options_of
from jaxcal.problem.statement import checked_parameters, fixed_value, kind_of, shapes_of, stated_marginals

_BLOCK, _MOST_BLOCKS = 4096, 256  # draws are tried against the constraints in blocks
_FEWEST_ALLOWED = 20  # draws that must meet the constraints


class Space:
    """Coordinates for the free parameters: affine in each value or its logarithm, with the prior's bulk in [0, 1].

    ``logger`` names those that are a logger's unknowns, which no constraint may use.

    Attributes:
        shapes: The shape of each array. All other attributes name its elements one by one.
        kinds: Each free parameter's kind: "real", "integer", "choice", "periodic" or "joint".
        options: The options of each choice. Its coordinate is affine in their position.
        widths: What a step of 1 in each coordinate adds to the value, or to its logarithm.
        joints: The coordinates of each joint prior.
        domain: Which coordinates stand for a possible run.
        prior: The density over coordinates. A discrete value's probability is spread evenly over its cell.
    """

    def __init__(
        self,
        parameters: Mapping[Any, Any],
        start: Mapping[str, Any] | None = None,
        constraints: Constraints | None = None,
        logger: Collection[str] = (),
    ) -> None:
        given, self._logger = checked_parameters(parameters), logger
        self.all_names, self.constraints = list(given), checked_constraints(constraints)
        self.shapes = shapes_of(given)
        for name in self.shapes.keys() & given.keys():
            raise JaxcalError(f"{name!r} names both an array and another parameter. Rename one.")
        self.fixed = {name: value for name, one in given.items() if (value := fixed_value(name, one)) is not None}
        self.names = [name for name in given if name not in self.fixed]
        if not self.names:
            raise JaxcalError("Every parameter is fixed. Give at least one a range, such as (0, 1).")
        self._marginals = stated_marginals({name: given[name] for name in self.names})
        self.options = {
            name: list(options_of(name, given[name].choices)) for name in self.names if given[name].choices is not None
        }
        if not any(isinstance(value, str) for value in self.fixed.values()):  # a fixed choice has lost its options
            check_options(self.constraints, list(chain(*self.options.values())))
        self.kinds = {name: kind_of(given[name], one) for name, one in zip(self.names, self._marginals, strict=True)}
        plain = np.array([kind == "real" and not given[name].varies for name, kind in self.kinds.items()])
        self.log = np.array([given[name].log for name in self.names]) | (plain & list(map(_looks_log, self._marginals)))
        self.log_names = [name for name, log in zip(self.names, self.log, strict=True) if log]
        self._support = np.array([marginal.support for marginal in self._marginals]).T
        values = np.array([marginal.quantiles for marginal in self._marginals]).T.clip(-1e300, 1e300)
        reachable = np.isfinite(self._support) & ~(self.log & (self._support <= 0))
        values[[0, -1]] = np.where(reachable, self._support, values[[0, -1]])
        self._limits = values[[0, -1]]
        scaled = self._scaled(values)
        bulk = scaled[np.searchsorted(NORMAL_SCORES, [-2.0, 2.0])]
        near = reachable & (np.abs(scaled[[0, -1]] - bulk) <= (bulk[1] - bulk[0]) / 2)
        near |= np.isin(list(self.kinds.values()), ["choice", "periodic"])
        self._origin, end = np.where(near, scaled[[0, -1]], bulk)
        self.widths = end - self._origin

        quantiles = np.maximum.accumulate((scaled - self._origin) / self.widths)
        self.lower, self.upper = quantiles[0], quantiles[-1]
        self.zero = np.where(self.log, np.nan, -self._origin / self.widths)
        self.tables = TabulatedPrior(quantiles.T, self._log_density(values))
        self.joints: dict[Joint, list[int]] = {}
        for j, name in enumerate(self.names):
            if isinstance(part := given[name].prior, Component):
                self.joints.setdefault(part.joint, []).append(j)
        cells = {j: self._cells(j) for j, one in enumerate(self._marginals) if one.levels is not None}
        periodic = [j for j, kind in enumerate(self.kinds.values()) if kind == "periodic"]
        self.domain = Domain(cells, periodic, self._rule if self.constraints or self.joints else None)
        self.prior: SearchPrior = self._drawn_prior() if cells or self.domain.rule else self.tables
        starts = {name: one.start for name, one in given.items() if one.start is not None}
        if start is not None and not hasattr(start, "keys"):
            raise JaxcalError(f"Give start by name, such as {{{self.names[0]!r}: 1.0}}, not as {start!r}.")
        for name, value in ({} if start is None else {**start}).items():
            shape = self.shapes.get(name, ())
            starts.update(
                zip(labels_of(name, shape), spread(name, "start", value, shape) if shape else [value], strict=True)
            )
        self.start = self._start(starts)

    def decode(self, x: Any) -> Any:
        """The values at coordinates ``(..., p)``, for NumPy arrays and for traced ones. A choice gives its position."""
        xp = x.__array_namespace__()
        scaled = self._origin + self.widths * (self.domain.wrap(x) if xp is np and self.domain.periodic else x)
        values = xp.where(self.log, xp.exp(xp.where(self.log, scaled, 0.0)), scaled)
        low, high = self._limits
        values = xp.where(values < low, low, xp.where(values > high, high, values))
        for j, cells in self.domain.cells.items():
            values[..., j] = self._levels(j)[cells.index(x[..., j])]
        return values

    def decode_some(self, x: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """The values of some real parameters, from their coordinates ``(..., k)`` alone."""
        scaled, log = self._origin[columns] + self.widths[columns] * x, self.log[columns]
        return np.where(log, np.exp(scaled * log), scaled).clip(*self._limits[:, columns])

    def values(self, x: Any) -> dict[str, Any]:
        """Every parameter by name, fixed ones too: plain values for one NumPy point, else arrays ``(...)``."""
        decoded = self.decode(x)
        columns = [decoded[..., j] for j in range(len(self.names))]
        for j in self.domain.cells:
            if (options := self.options.get(self.names[j])) is not None:
                alike = len(set(map(type, options))) == 1
                columns[j] = np.array(options, None if alike else object)[columns[j].astype(int), ...]
            elif not (self._levels(j)[:MAX_CHOICES] % 1).any():
                columns[j] = columns[j].astype(int)
        if isinstance(decoded, np.ndarray) and decoded.ndim == 1:
            columns = [column.item() for column in columns]
        values = {**dict(zip(self.names, columns, strict=True)), **self.fixed}
        return {name: values[name] for name in self.all_names}

    def table(self, x: np.ndarray) -> pd.DataFrame:
        """One row per point and one column per parameter, on the user's scale."""
        return pd.DataFrame(self.values(np.asarray(x, float)))

    def encode(self, values: Mapping[str, Any]) -> np.ndarray:
        """The coordinates ``(..., p)`` of values given by name."""
        return self.domain.canonical((self._scaled(self._numbers(values)) - self._origin) / self.widths)

    def allows(self, values: Mapping[str, Any]) -> bool:
        """Whether the prior has this point in its support, and it meets the constraints."""
        if any(isinstance(values[name], str) for name in self.names if name not in self.options):
            return False
        free = self._numbers(values)
        inside = ((free >= self._limits[0]) & (free <= self._limits[1])).all()
        inside = inside and all(free[j] in self._levels(j) for j in self.domain.cells)
        if not inside or any(values[name] != value for name, value in self.fixed.items()):
            return False
        return bool(self._met({name: np.array([values[name]]) for name in self.all_names})[0])

    def as_given(self, name: str, value: Any) -> Any:
        """A value from a table, in the type that the simulator gets. Raises ``ValueError`` if it is of no use."""
        if name in self.options or isinstance(self.fixed.get(name), str):
            text = value if isinstance(value, str) else f"{np.asarray_chkfinite(value, float):g}"
            return next((one for one in self.options.get(name, ()) if one == value or str(one) == text), text)
        number = float(np.asarray_chkfinite(value, float))
        return int(number) if self.kinds.get(name) == "integer" and not number % 1 else number

    def design(self, n: int, seed: int) -> np.ndarray:
        """Coordinates ``(n, p)`` that fill the prior evenly. A larger ``n`` extends a smaller one."""
        if self.domain.rule is None:
            u = qmc.Sobol(len(self.names), rng=seed).random_base2((n - 1).bit_length())[:n]
            return self.domain.snap(self.from_quantiles(u))
        return self.domain.snap(np.resize(self._allowed_draws(n, seed)[0], (n, len(self.names))))

    def examples(self) -> dict[str, Sequence[Any]]:
        """Some values of each parameter, with its extremes and all of its options."""
        x = np.vstack([self.lower, self.upper, self.from_quantiles(np.outer([0.31, 0.5], np.ones(len(self.names))))])
        return {name: column.tolist() for name, column in self._columns(x).items()} | self.options

    def refuse(self, method: str, remedy: str, *kinds: str) -> None:
        """Raise an error if a method cannot take parameters of these kinds, or constraints."""
        words = {"integer": "is discrete", "choice": "is a choice", "joint": "has a joint prior, or one of your own"}
        for name, kind in self.kinds.items():
            if kind in kinds:
                raise JaxcalError(f"{name!r} {words[self.kinds[name]]}, which {method} cannot take. {remedy}")
        if self.constraints and "constraints" in kinds:
            raise JaxcalError(f"There are constraints, which {method} cannot take. {remedy}")

    def from_quantiles(self, u: np.ndarray) -> np.ndarray:
        """The coordinates at the prior's quantiles ``u``, of shape ``(..., p)``, as if nothing tied them together."""
        scores = np.moveaxis(ndtri(u), -1, 0)
        columns = [np.interp(z, NORMAL_SCORES, row) for z, row in zip(scores, self.tables.quantiles, strict=True)]
        for j, cells in self.domain.cells.items():
            columns[j] = np.interp(u[..., j], np.r_[0, cells.masses.cumsum()], cells.edges)
        return np.stack(columns, axis=-1)

    def describe(self) -> pd.DataFrame:
        """One row per parameter: its prior in words, its support, whether it is on a log scale or fixed, its kind."""
        ends = {name: np.nan if isinstance(value, str) else float(value) for name, value in self.fixed.items()}
        rows: dict[str, tuple] = {name: ("fixed", end, end, False, True, "fixed") for name, end in ends.items()}
        for name, marginal, log in zip(self.names, self._marginals, self.log.tolist(), strict=True):
            support = marginal.support if marginal.levels is None else marginal.levels[[0, -1]]
            support = (np.nan, np.nan) if name in self.options else support
            rows[name] = (marginal.description, *support, log, False, self.kinds[name])
        columns = ["prior", "lower", "upper", "log", "fixed", "kind"]
        return pd.DataFrame([rows[name] for name in self.all_names], self.all_names, columns)

    def ends(self) -> np.ndarray:
        """The bounds ``(2, p)`` that an estimate can press against, and NaN where that would mean nothing."""
        ends = self.domain.snap(np.array([self.lower, self.upper]))
        few = [j for j, cells in self.domain.cells.items() if not cells.ordered or len(cells.centres) < 4]
        ends[:, [*few, *self.domain.periodic]] = np.nan
        return ends

    def _levels(self, j: int) -> Any:
        return self._marginals[j].levels

    def _cells(self, j: int) -> Cells:
        places = (np.log(one) if self.log[j] else one for one in (self._levels(j), edges_of(self._levels(j))))
        centres, edges = ((one - self._origin[j]) / self.widths[j] for one in places)
        return Cells(centres, edges, np.asarray(self._marginals[j].masses), self.names[j] not in self.options)

    def _numbers(self, values: Mapping[str, Any]) -> np.ndarray:
        """The values as an array. A choice becomes its option's position, or NaN if it has no such option."""
        columns = {name: values[name] for name in self.names}
        for name, options in self.options.items():
            positions = {option: position for position, option in enumerate(options)}
            columns[name] = np.vectorize(positions.get, [float])(np.asarray(columns[name], object), np.nan)
        return np.stack([np.asarray(column, float) for column in columns.values()], axis=-1)

    def _joint_density(self, columns: Mapping[str, np.ndarray]) -> Any:
        total: Any = 0
        for joint, own in self.joints.items():
            total = total + joint.log_density(np.column_stack([columns[self.names[j]] for j in own]))
        return total

    def _columns(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return {name: np.broadcast_to(column, len(x)) for name, column in self.values(x).items()}

    def _met(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return rows_that_meet(self.constraints, columns, self._logger, self.shapes) & (
            self._joint_density(columns) > -np.inf
        )

    def _rule(self, x: np.ndarray) -> np.ndarray:
        """Which points are allowed. A search may leave out the last coordinates, which are a logger's."""
        return self._met(self._columns(np.pad(x, ((0, 0), (0, len(self.names) - x.shape[1])), constant_values=0.5)))

    def _allowed_draws(self, n: int, seed: int) -> tuple[np.ndarray, float]:
        """At least ``n`` draws, unless the constraints leave very few, and the share of the prior that is left."""
        sobol = qmc.Sobol(len(self.names), rng=seed)
        rng = np.random.default_rng(seed)
        blocks: list[np.ndarray] = []
        while (count := sum(map(len, blocks))) < n and len(blocks) < (_MOST_BLOCKS if count else _MOST_BLOCKS // 4):
            x = self.from_quantiles(sobol.random(_BLOCK))
            for joint, own in self.joints.items():
                x[:, own] = (joint.sample(rng, _BLOCK) - self._origin[own]) / self.widths[own]
            blocks.append(x[self.domain.allows(x) & ((x >= self.lower) & (x <= self.upper)).all(1)])
        if count < min(n, _FEWEST_ALLOWED):
            raise JaxcalError(
                f"{count or 'None'} of {_BLOCK * len(blocks):,} draws from the priors met the constraints "
                f"({', '.join(map(label, self.constraints))}). Check them against the parameters' ranges. For an "
                "equality, leave one parameter out and compute it in the simulator."
            )
        return np.vstack(blocks), count / (_BLOCK * len(blocks))

    def _drawn_prior(self) -> DrawnPrior:
        pool, share = self._allowed_draws(_BLOCK, 0)
        joined = [j for own in self.joints.values() for j in own]
        tables = self.tables._replace(log_heights=np.array(self.tables.log_heights))
        tables.log_heights[[*joined, *self.domain.cells]] = 0.0
        heights = {j: np.log(cells.masses / np.diff(cells.edges)) for j, cells in self.domain.cells.items()}

        def log_density(x: np.ndarray) -> np.ndarray:
            total = tables.log_density(x) + np.log(self.widths[joined]).sum() - np.log(share)
            total += sum(heights[j][cells.index(x[:, j])] for j, cells in self.domain.cells.items())
            if self.domain.rule and (inside := np.isfinite(total)).any():
                columns = self._columns(x[inside])
                met = rows_that_meet(self.constraints, columns, self._logger, self.shapes)
                total[inside] += np.where(met, self._joint_density(columns), -np.inf)
            return total

        return DrawnPrior(log_density, pool)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.log, np.log(np.maximum(values, 1e-300)), values)

    def _log_density(self, values: np.ndarray) -> np.ndarray:
        rows = {}
        for column, marginal in {
            id(one): (column, one) for column, one in zip(values.T, self._marginals, strict=True)
        }.values():
            with np.errstate(all="ignore"):
                density = marginal.log_density(column.clip(*np.nextafter(marginal.support, np.median(column))))
            usable = np.isfinite(density)  # a density may be zero or infinite at an end of its support
            rows[id(marginal)] = np.interp(NORMAL_SCORES, NORMAL_SCORES[usable], density[usable])
        return (
            np.array([rows[id(one)] for one in self._marginals]).T
            + np.where(self.log, self._scaled(values), 0.0)
            + np.log(self.widths)
        ).T

    def _start(self, starts: Mapping[str, Any]) -> np.ndarray:
        values = self.values(self.from_quantiles(np.full(len(self.names), 0.5)))
        for j in self.domain.choices:
            values[self.names[j]] = self.options[self.names[j]][self.domain.cells[j].masses.argmax()]
        for name, value in starts.items():
            if name not in values:
                raise JaxcalError(f"start names {name!r}, which is not a parameter. {suggest(name, values)}")
            if name in self.fixed:
                continue
            j = self.names.index(name)
            levels, (low, high) = self._levels(j), self._limits[:, j]
            if levels is not None:
                if value not in self.options.get(name, levels.tolist()):
                    raise JaxcalError(f"{name!r} cannot start at {value!r}. It is {self._marginals[j].description}.")
            elif not (isinstance(value, Real) and low <= float(value) <= high):
                raise JaxcalError(f"{name!r} cannot start at {value!r}. Give a number from {low:g} to {high:g}.")
            values[name] = value
        start = self.encode(values).clip(self.lower, self.upper)
        if not isinstance(self.prior, DrawnPrior) or self.domain.allows(start[None])[0]:
            return start
        others = self.domain.snap(np.where(np.isin(self.names, [*starts, *self._logger]), start, self.prior.pool))
        if not len(others := others[self.domain.allows(others)]):
            raise JaxcalError(f"The start {dict(starts)} breaks a constraint or lies outside a joint prior. Change it.")
        return others[np.linalg.norm(others - np.median(others, axis=0), axis=1).argmin()]


def _looks_log(marginal: Marginal) -> bool:
    """Whether the prior is skewed, and nearly symmetric in logarithms, as a log-normal is."""

    def skew(low: float, middle: float, high: float) -> float:
        return (high + low - 2 * middle) / (high - low)

    bulk = np.interp([-2.0, 0.0, 2.0], NORMAL_SCORES, marginal.quantiles)
    return bool(marginal.support[0] >= 0 and bulk[0] > 0 and skew(*bulk) > max(0.1, 4 * abs(skew(*np.log(bulk)))))
