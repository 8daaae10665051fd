"""A simulator that is cheap enough to need no emulator: its residuals and their slopes, at any coordinates."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

from jaxcal.data.arrays import gathered, labels_of
from jaxcal.data.axis import axis_of
from jaxcal.data.series import as_output, axis_column, channel_in
from jaxcal.errors import JaxcalError
from jaxcal.problem import Case, Problem
from jaxcal.runs.simulators.compiled import WIDTH, arguments_of
from jaxcal.runs.simulators.function import Simulator
from jaxcal.workflow.methods.interpolation import at_places

Batched = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From seeds ``(n, n_cases)`` and points ``(n, p)`` to the simulated vectors, end to end."""

_STEPS = (1e-3, 0.05)  # of a secant: above single precision's rounding, and then long enough for a staircase
_WORTH_A_BATCH, _MOST_REFUSALS = 4000, 8  # runs, and batches in a row that raise
_MOST_TANGENTS, _MOST_COTANGENTS = 128, 2000
_MOST_SECANTS, _MOST_KINK = 12, 0.1  # parameters, and the share by which a slope may differ on the two sides of a point


class CheapSimulator:
    """Any simulator. Its slopes are secants, and a point that fails or breaks a constraint has NaN residuals."""

    has_gradients = False

    def __init__(self, problem: Problem, simulate: Batched) -> None:
        self.problem, self._simulate, self.n_evaluations = problem, simulate, 0

    def residuals(self, points: np.ndarray, seeds: np.ndarray | None = None) -> np.ndarray:
        found, allowed = np.full((len(points), self.problem.size), np.nan), self._allowed(points)
        seeds = np.zeros((len(points), len(self.problem.cases)), int) if seeds is None else seeds
        if allowed.any():
            found[allowed] = self._simulate(seeds[allowed], points[allowed]).reshape(-1, self.problem.size)
        return self._scaled(found)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The Jacobian's transpose ``(p, size)``. An integer's is between adjacent values, and a choice has none."""
        return self._with_secants(x, np.zeros((len(x), self.problem.size)), np.ones(len(x), bool))

    def _with_secants(self, x: np.ndarray, slopes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        wanted = wanted & ~np.isin(np.arange(len(x)), self.problem.space.domain.choices)
        for step in _STEPS:
            if (columns := np.flatnonzero(wanted & ~slopes.any(1))).size:
                slopes[columns] = self._secants(x, columns, step)[0]
        return slopes

    def _secants(self, x: np.ndarray, columns: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Central differences in some coordinates, and the share by which the rises of their two halves differ.

        Where one side fails, the secant starts from the point itself. Where there is no rise, the share is NaN.
        """
        domain = self.problem.space.domain
        steps = np.eye(len(x))[columns] * np.maximum(step, 1.01 * domain.widths(x))
        steps[:, domain.choices] = 0.0
        points = domain.snap(np.vstack([x, x + steps, x - steps]))
        rows = self.residuals(points)
        failed = np.isnan(rows[1:, :1])
        ends = np.where(failed, points[0], points[1:]).reshape(2, len(columns), -1)
        sides = np.where(failed, rows[0], rows[1:]).reshape(2, len(columns), -1)
        middles, is_one_sided = np.tile(rows[0], (len(columns), 1)), failed.reshape(2, -1).any(0)
        middles[is_one_sided] = self.residuals(ends[:, is_one_sided].mean(0))
        rises, runs = np.nan_to_num(sides[0] - sides[1]), (ends[0] - ends[1])[:, columns].diagonal()
        with np.errstate(invalid="ignore", divide="ignore"):
            kinks = np.linalg.norm(sides.sum(0) - 2 * middles, axis=1) / np.linalg.norm(rises / 2, axis=1)
        return rises / np.maximum(runs, 1e-300)[:, None], kinks

    def _allowed(self, points: np.ndarray) -> np.ndarray:
        space, points = self.problem.space, self.problem.space.domain.wrap(points)
        allowed = ((points >= space.lower) & (points <= space.upper)).all(1)
        allowed[allowed] = space.domain.allows(points[allowed])
        self.n_evaluations += int(allowed.sum())
        return allowed

    def _scaled(self, simulated: np.ndarray) -> np.ndarray:
        return np.where(np.isfinite(simulated).all(1, keepdims=True), self.problem.residual_map(simulated), np.nan)


class JaxSimulator(CheapSimulator):
    """A JAX simulator. Only it is compiled, at the user's precision, and its inputs and residuals are made in NumPy.

    So a new error model compiles nothing, and experiments that differ only in numbers share their code. Derivatives
    are used if they agree with secants at the point ``x``, where the simulator works.

    A Jacobian in reverse mode takes a pass for each sample, and seconds to compile. So where a simulator of a few
    parameters has no forward mode, as a Diffrax solve has not by default, secants serve until they prove inaccurate.
    """

    def __init__(self, problem: Problem, simulator: Simulator, x: np.ndarray) -> None:
        super().__init__(problem, self._simulated)
        self._simulator, self._compiled = simulator, dict[Any, _CompiledCase]()
        domain, firsts = problem.space.domain, [_CompiledCase(problem, case, simulator, x) for case in problem.cases]
        self._built_in = [sorted({*domain.choices, *one.built_in}) for one in firsts]
        for j in {j for one in firsts for j in one.built_in} - domain.cells.keys():
            raise JaxcalError(
                f"JAX cannot trace the simulator, which needs the value of {problem.space.names[j]!r} in Python. "
                "Write it with jax.numpy and return a dict, or leave out jax=True."
            )
        self.has_gradients = self._has_reverse_mode = True
        self._is_checked = False
        self._tries_secants = len(x) <= _MOST_SECANTS and any(
            one.program and one.program.has_custom_vjp for one in firsts
        )

    def slopes(self, x: np.ndarray) -> np.ndarray:
        if self._tries_secants:
            slopes, kinks = self._secants(x, np.arange(len(x)), _STEPS[0])
            if np.all(np.delete(kinks, list(self.problem.space.domain.cells)) < _MOST_KINK):
                return slopes
            self._tries_secants = False
        return self._derivatives(x) if self.has_gradients else super().slopes(x)

    def _derivatives(self, x: np.ndarray) -> np.ndarray:
        """The slopes by automatic differentiation, with secants for the coordinates that it leaves without any."""
        slopes, values = np.zeros((len(x), self.problem.size)), self.problem.space.decode(x[None])
        simulated = np.full(self.problem.size, np.nan)
        with suppress(Exception):  # JAX has no rule for some step, so secants take over below
            for part, _, span in self._groups(x[None]):
                simulated[span], slopes[:, span] = part.slopes(values)
        slopes *= self._value_slopes(values)[0, :, None] * self._residual_slopes(simulated)
        lacking: Any = ~np.isfinite(slopes).all(1) | ~slopes.any(1)
        slopes[lacking] = 0.0
        slopes = self._with_secants(x, slopes, lacking)
        if not self._is_checked:
            real = np.arange(len(x)) < self.problem.n_inputs
            real[list(self.problem.space.domain.cells)] = False
            self._is_checked = True
            self.has_gradients = not slopes[lacking & real].any() and self._agree(x, slopes, real)
            return slopes if self.has_gradients else super().slopes(x)
        return slopes

    def gradients(self, points: np.ndarray, pull: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The residuals at the points, and their vector-Jacobian products with the cotangents ``pull(residuals)``."""
        if self._has_reverse_mode:
            with suppress(TypeError, ValueError, NotImplementedError):  # a while loop has no reverse mode
                return self._backwards(points, pull)
            self._has_reverse_mode = False
        residuals = self.residuals(points)
        each = zip(points, pull(np.nan_to_num(residuals)), np.isnan(residuals[:, 0]), strict=True)
        return residuals, np.array([0 * x if failed else self.slopes(x) @ one for x, one, failed in each])

    def _backwards(self, points: np.ndarray, pull: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        allowed, values = self._allowed(points), self.problem.space.decode(points)
        simulated, found, pullbacks = np.full((len(points), self.problem.size), np.nan), np.zeros(points.shape), []
        for part, rows, span in self._groups(points, allowed):
            simulated[rows, span], pullback = part.linearised(values[rows], len(points))
            pullbacks.append((rows, span, pullback))
        residuals = self._scaled(simulated)
        pulls = np.nan_to_num(pull(np.nan_to_num(residuals)) * self._residual_slopes(simulated))
        for rows, span, pullback in pullbacks:
            found[rows] += pullback(pulls[rows, span])
        return residuals, found * self._value_slopes(values)

    def _agree(self, x: np.ndarray, slopes: np.ndarray, real: np.ndarray) -> bool:
        """Whether central differences bear out the slopes in the ``real`` coordinates.

        Each direction pulls the residual one random way. Steps of random signs would cancel in a fine field, and
        leave little but the simulator's rounding.
        """
        space = self.problem.space
        inside = real & (x - space.lower > 0.01) & (space.upper - x > 0.01)
        for direction in np.sign(np.random.default_rng(0).standard_normal((3, slopes.shape[1])) @ slopes.T) * inside:
            steps = np.outer([1e-2, 1e-3, 1e-4], direction)
            secants = (self.residuals(x + steps) - self.residuals(x - steps)) / 2
            if (np.linalg.norm(secants - steps @ slopes, axis=1) > 0.1 * np.linalg.norm(secants, axis=1)).all():
                return False
        return True

    def _simulated(self, seeds: np.ndarray, points: np.ndarray) -> np.ndarray:
        values, found = self.problem.space.decode(points), np.empty((len(points), self.problem.size))
        for part, rows, span in self._groups(points):
            found[rows, span] = part.observed(
                part.outputs(values[rows], seeds[rows, part.case.channels[0].case]), values[rows]
            )
        return found

    def _groups(self, points: np.ndarray, chosen: Any = True) -> Iterator[tuple["_CompiledCase", np.ndarray, slice]]:
        """For each case, the rows that one program serves."""
        problem, snapped = self.problem, self.problem.space.domain.snap(points)
        for c, (case, built_in) in enumerate(zip(problem.cases, self._built_in, strict=True)):
            groups: dict[bytes, list[int]] = {}
            for row in np.flatnonzero(np.broadcast_to(chosen, len(points))).tolist():
                groups.setdefault(snapped[row, built_in].tobytes(), []).append(row)
            for key, rows in groups.items():
                if (c, key) not in self._compiled:
                    self._compiled[c, key] = _CompiledCase(problem, case, self._simulator, points[rows[0]])
                yield self._compiled[c, key], np.array(rows), problem.spans[c]

    def _value_slopes(self, values: np.ndarray) -> np.ndarray:
        """The slope of each value in its coordinate. A discrete one has none."""
        space = self.problem.space
        return (
            space.widths * np.where(space.log, values, 1.0) * ~np.isin(np.arange(len(space.log)), [*space.domain.cells])
        )

    def _residual_slopes(self, simulated: np.ndarray) -> np.ndarray:
        """The slope of each residual in its simulated value."""
        _, factors, floors = self.problem.residual_map
        return factors if floors is None else factors / np.where(floors > 0, np.maximum(simulated, floors), 1.0)


class _CompiledCase:
    """One case under one program: from the parameters' values to its outputs, and from those to the measured times.

    Attributes:
        built_in: The coordinates that the program does not take as arguments.
    """

    def __init__(self, problem: Problem, case: Case, simulator: Simulator, x: np.ndarray) -> None:
        self.problem, self.case, space, shapes = problem, case, problem.space, problem.input_shapes
        given = arguments_of(
            gathered(problem.inputs(case, x), shapes), case.conditions, 0 if simulator.takes_seed else None
        )
        self.program: Any = simulator.compiled.program(given)
        index = {name: j for j, name in enumerate(space.names)}
        self._logger = {name: index[name] for name in case.logger if name in index}
        columns = {name: index[column] for name, column in problem.columns(case).items() if column in index}
        self._columns, self._places = [[], []], [[], []]  # type: tuple[list[list[int]], list[list[int]]]
        for v, places in enumerate(self.program.places if self.program else ()):
            for (role, name), span in places.items():
                for place, label in enumerate(labels_of(name, shapes.get(name, ())), span.start):
                    if role == "parameter" and label in columns and space.names[columns[label]] not in space.options:
                        self._columns[v].append(columns.pop(label))
                        self._places[v].append(place)
        self.built_in = list(columns.values())
        self._vectors: Any = self.program and self.program.vectors(given)
        self._reading: tuple[bytes, list[Any]] | None = None
        self._n_rows = self._n_refusals = 0
        self._modes = [self._forward, self._reverse][:: 1 if len(self._places[0]) <= case.size else -1]

    def vectors(self, values: np.ndarray, seeds: Any = 0) -> list[np.ndarray]:
        found = [np.tile(one, (len(values), 1)) for one in self._vectors]
        for vectors, places, columns in zip(found, self._places, self._columns, strict=True):
            vectors[:, places] = values[:, columns]
        if span := self.program.places[1].get(("seed", "")):
            found[1][:, span.start] = seeds
        return found

    def outputs(self, values: np.ndarray, seeds: Any = 0) -> np.ndarray:
        """The program's outputs, batched once that repays the compiling. A batch that raises is run row by row."""
        if self.program is None:
            return np.full((len(values), 1), np.nan)
        reals, wholes = self.vectors(values, seeds)
        found = np.full((len(values), self.program.size), np.nan)
        self._n_rows += len(values)
        has_paid = len(values) >= WIDTH and self._n_rows > _WORTH_A_BATCH
        is_batched = has_paid or (len(values) > WIDTH // 4 and self.program.gains_from_batches)
        for start in range(0, len(values), WIDTH):
            rows = slice(start, start + WIDTH)
            if is_batched and self._n_refusals < _MOST_REFUSALS:
                self._n_refusals += 1
                with suppress(Exception):
                    found[rows], self._n_refusals = self.program.batch(reals[rows], wholes[rows]), 0
                    continue
            with self.program.scope():
                for row in range(len(values))[rows]:
                    with suppress(Exception):
                        found[row] = self.program.function(reals[row], wholes[row])
        return found

    def observed(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """As the loggers would record the outputs, and NaN for a run that does not cover the data."""
        found = np.full((len(values), self.case.size), np.nan)
        for rows, reading in self._readings(outputs):
            unknowns = self._unknowns(values[rows])
            for channel, (times, span, places) in zip(self.case.channels, reading, strict=True):
                series = outputs[rows, span] if isinstance(span, slice) else np.tile(span, (len(rows), 1))
                if "shift" in channel.logger or channel.missing(times).any():
                    each = zip(series, (self._unknowns(values[row]) for row in rows), strict=True)
                    found[rows, channel.span] = [channel.expected(times, *pair) for pair in each]
                else:
                    found[rows, channel.span] = channel.scaled(at_places(series, places), unknowns)
        return found

    def slopes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At one row of values: what is observed, and its slopes in them. A logger's are left at 0."""
        outputs, slopes = self.outputs(values), np.zeros((values.shape[1], self.case.size))
        while self._columns[0] and self._modes:
            try:
                slopes[self._columns[0]] = self._modes[0](outputs, values)
                break
            except (TypeError, ValueError, NotImplementedError):  # as Diffrax does by default in forward mode
                self._modes.pop(0)
        return self.observed(outputs, values)[0], slopes

    def linearised(self, values: np.ndarray, width: int) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """What is observed, and the map from gradients in that to gradients in the values."""
        program, n, failed = self.program, len(values), np.zeros(len(values), bool)

        def forward(rows: np.ndarray) -> Any:
            def one(reals: jax.Array, wholes: jax.Array) -> Any:
                return jax.vjp(lambda reals: _by_columns(program.function)(reals, wholes), reals)

            reals, wholes = self.vectors(np.resize(rows, (width, rows.shape[1])))
            outputs, pullback = program.derived("vjp", one, reals.T, wholes.T)
            return np.array(outputs, float).T[:n], pullback

        try:
            outputs, pullback = forward(values)
        except Exception:
            if (failed := np.isnan(self.outputs(values)).all(1)).all():
                return np.full((n, self.case.size), np.nan), lambda pulls: 0 * values
            outputs, pullback = forward(np.where(failed[:, None], values[failed.argmin()], values))
        outputs[failed] = np.nan
        observed = self.observed(outputs, values)

        def backward(pulls: np.ndarray) -> np.ndarray:
            found, cotangents = np.zeros(values.shape), np.zeros((width, program.size), self._vectors[0].dtype)
            for rows, matrix in self._interpolations(outputs, values):
                cotangents[rows] = (matrix.T @ pulls[rows].T).T
            pulled = np.asarray(program.derived("pullback", _applied, pullback, cotangents.T)).T
            found[:, self._columns[0]] = pulled[:n, self._places[0]]
            for j in self._logger.values():
                step = 1e-6 * self.problem.space.widths[j] * (np.arange(values.shape[1]) == j)
                found[:, j] = np.sum(pulls * (self.observed(outputs, values + step) - observed), axis=1) / step[j]
            return found

        return observed, backward

    def _forward(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        program, (reals, wholes) = self.program, (one[0] for one in self.vectors(values))

        def pushed(reals: jax.Array, wholes: jax.Array, tangents: jax.Array) -> jax.Array:
            return _by_columns(lambda one: jax.jvp(lambda x: program.function(x, wholes), [reals], [one])[1])(tangents)

        basis = np.eye(len(reals), dtype=reals.dtype)[self._places[0]]
        tangents = _in_blocks(lambda some: program.derived("jvp", pushed, reals, wholes, some), basis)
        sizes = 1e-7 * np.nanmax(np.abs(outputs)) / (np.nanmax(np.abs(tangents), axis=1, keepdims=True) + 1e-100)
        moved = self.observed(np.vstack([outputs, outputs + sizes * tangents]), values.repeat(len(basis) + 1, axis=0))
        return (moved[1:] - moved[0]) / sizes

    def _reverse(self, outputs: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.case.size > max(_MOST_COTANGENTS, len(self._places[0])):
            raise NotImplementedError  # a pass for each sample would cost far more than secants
        program, (reals, wholes) = self.program, (one[0] for one in self.vectors(values))

        def pulled(reals: jax.Array, wholes: jax.Array, cotangents: jax.Array) -> jax.Array:
            return _by_columns(jax.vjp(lambda x: program.function(x, wholes), reals)[1])(cotangents)[0]

        basis = next(self._interpolations(outputs, values))[1].astype(reals.dtype).toarray()
        jacobian = _in_blocks(lambda some: program.derived("jacobian", pulled, reals, wholes, some), basis)
        return jacobian.T[self._places[0]]

    def _unknowns(self, values: np.ndarray) -> dict[str, Any]:
        own = {name: values[:, [j]] if values.ndim > 1 else values[j] for name, j in self._logger.items()}
        return self.problem.logger_start | own

    def _readings(self, outputs: np.ndarray) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Each group of rows with equal times, and for each channel: its times, its slice, and its samples' indices."""
        good = np.flatnonzero(~np.isnan(outputs).all(1))
        times = outputs[:, self.program.spans.get(self._axis_name, slice(0))] if good.size else outputs
        for rows in ([good] if (times[good] == times[good[:1]]).all() else good[:, None]) if good.size else ():
            with suppress(JaxcalError):
                if self._reading is None or self._reading[0] != times[rows[0]].tobytes():
                    self._reading = times[rows[0]].tobytes(), list(self._read(outputs[rows[0]]))
                yield rows, self._reading[1]

    @cached_property
    def _axis_name(self) -> str | None:
        return axis_column(self.program.output(np.zeros(self.program.size)), axis_of(self.case.conditions))

    def _read(self, vector: np.ndarray) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
        returned = self.program.output(vector)
        output, ends = as_output(returned, axis_of(self.case.conditions)), np.ravel(returned.get(self._axis_name, 0))
        for channel in self.case.channels:
            times, values = channel.read(output)
            places = [len(values) - 1] if channel.scalar else np.interp(channel.time, times, np.arange(len(times)))
            span = self.program.spans.get(channel_in(output, channel.name))
            if span and ends[0] > ends[-1]:  # a falling sweep is read backwards
                span = slice(span.stop - 1, span.start - 1 if span.start else None, -1)
            elif span:
                span = slice(span.stop - len(values), span.stop, 1)
            yield times, span or values, np.asarray(places, float)

    def _interpolations(self, outputs: np.ndarray, values: np.ndarray) -> Iterator[tuple[np.ndarray, csr_array]]:
        """Each group of rows, and the matrix ``(size, n_outputs)`` that interpolates its outputs to the samples."""
        for alike, reading in self._readings(outputs):
            for rows in alike[:, None] if self._logger else [alike]:
                unknowns, (ends, weights) = self._unknowns(values[rows[0]]), np.zeros((2, self.case.size, 2))
                for c, (times, span, places) in zip(self.case.channels, reading, strict=True):
                    if shift := c.logger.get("shift"):
                        places = np.interp(c.time - unknowns[shift], times, np.arange(len(times)))
                    if isinstance(span, slice):
                        gain = unknowns.get(c.logger.get("gain", ""), 1.0)
                        ends[c.span] = span.start + span.step * np.column_stack([np.floor(places), np.ceil(places)])
                        weights[c.span] = gain * np.column_stack([1 - places % 1, places % 1])
                entries = weights.ravel(), ends.ravel().astype(int), 2 * np.arange(len(ends) + 1)
                yield rows, csr_array(entries, (len(ends), outputs.shape[1]))


def _applied(pullback: Any, cotangents: jax.Array) -> jax.Array:
    return pullback(cotangents)[0]


def _by_columns(function: Callable[..., Any]) -> Callable[..., Any]:
    """A ``vmap`` over the last axis. With many scalar parameters, XLA compiles one over the first far more slowly."""
    return jax.vmap(function, in_axes=1, out_axes=1)


def _in_blocks(function: Callable[[np.ndarray], Any], rows: np.ndarray) -> np.ndarray:
    """Apply a function of columns to these rows. Blocks of one size bound the memory, and are compiled once."""
    count = -(-len(rows) // _MOST_TANGENTS)
    blocks = np.resize(rows, (count, -(-len(rows) // count), rows.shape[1]))
    return np.concatenate([np.asarray(function(block.T), float).T for block in blocks])[: len(rows)]
