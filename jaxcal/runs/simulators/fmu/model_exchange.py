"""Model exchange: the FMU gives derivatives and events, and CVode integrates them. Importing this needs FMPy."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from ctypes import CFUNCTYPE, byref, c_double, c_int, c_void_p
from typing import Any

import numpy as np
from fmpy.sundials import NV_DATA_S, CVodeSetMaxNumSteps, CVodeSolver, N_Vector
from fmpy.sundials.libraries import sundials_core, sundials_cvode

from jaxcal.runs.simulators.fmu.inputs import Signal, one_sided_limits
from jaxcal.runs.simulators.fmu.instance import Instance, Port

_MAX_STEPS_BETWEEN_STOPS = 100_000
# A state's absolute tolerance follows its size, since many FMUs leave every nominal value at 1. But a state that holds
# only rounding errors would stall the solver. So each level has a least share of the nominal values, and a most steps.
_LEVELS = ((1e-30, 500), (1e-6, 5000), (1.0, _MAX_STEPS_BETWEEN_STOPS))
_SHARE_AT_ZERO = 1e-6  # for a state that has been 0 so far


def integrate(
    instance: Instance,
    stops: np.ndarray,
    signals: Sequence[Signal],
    record: Callable[[float], None],
    *,
    n_states: int,
    n_indicators: int,
    tolerance: float,
    resolution: float,
    reports_steps: bool,
) -> None:
    """Take an initialised instance from stop to stop. An event is recorded on both of its sides."""
    fmi, time = instance.fmi, float(stops[0])
    every_input = Port(instance, [signal.element for signal in signals])
    before, after = one_sided_limits(signals, stops)
    jumps = (before != after).any(axis=1)
    next_event = instance.iterate_event()
    record(time)
    with closing(_Solver(instance, signals, time, n_states, n_indicators, tolerance)) as solver:
        for i, stop in enumerate(stops[1:].tolist(), start=1):
            solver.follow(stops[i - 1], after[i - 1], stop, before[i])
            for _ in range(_MAX_STEPS_BETWEEN_STOPS):
                if next_event is None:
                    return
                if next_event < time - resolution:  # some FMUs go on naming an event that is past
                    next_event = math.inf
                target = max(time, next_event if next_event <= stop + resolution else stop)
                crossed, time = solver.advance(time, target, resolution)
                arrived = time >= stop - resolution
                asked, ended = fmi.completedIntegratorStep() if reports_steps else (False, False)
                record(stop if arrived else time)
                if ended:
                    return
                if crossed or asked or time >= next_event or (arrived and jumps[i]):
                    fmi.enterEventMode()
                    if arrived and jumps[i]:
                        every_input.write(after[i].tolist())
                    next_event = instance.iterate_event()
                    if next_event is not None and next_event <= time:
                        next_event = math.inf
                    record(stop if arrived else time)
                    solver.restart(time)
                if arrived:
                    break
            else:
                raise RuntimeError(f"its events never end near the time {time:.12g}")


class _Solver(CVodeSolver):
    """FMPy's solver, with inputs that move while it steps. It counts from the start, as dates leave few digits."""

    def __init__(
        self, instance: Instance, signals: Sequence[Signal], start: float, nx: int, nz: int, tolerance: float
    ) -> None:
        self._fmi, self._start = instance.fmi, start
        self._moving = [column for column, signal in enumerate(signals) if signal.element.is_continuous]
        self._port = Port(instance, [signals[column].element for column in self._moving])
        self._error: Exception | None = None
        fmi = instance.fmi
        super().__init__(
            nx=nx,
            nz=nz,
            get_x=fmi.getContinuousStates,
            set_x=fmi.setContinuousStates,
            get_dx=fmi.getContinuousStateDerivatives if instance.is_fmi3 else fmi.getDerivatives,
            get_z=fmi.getEventIndicators,
            get_nominals=fmi.getNominalsOfContinuousStates,
            set_time=self._move,
            input=self,
            startTime=0.0,
            relativeTolerance=tolerance,
        )
        self._states = np.ctypeslib.as_array(self.px, (self.nx,))
        self._nominals, self._peaks, self._levels = self.npabstol / tolerance, np.zeros(self.nx), list(_LEVELS)
        self._set_tolerances()
        # Unlike plain tolerances, those that a function applies may change without a restart.
        self._error_weights_in_c = CFUNCTYPE(c_int, N_Vector, N_Vector, c_void_p)(self._error_weights)
        sundials_cvode.CVodeWFtolerances(c_void_p(self.cvode_mem), self._error_weights_in_c)

    def follow(self, start: float, first: np.ndarray, stop: float, last: np.ndarray) -> None:
        """Take the continuous inputs along a straight line."""
        self._from, self._length = float(start - self._start), float(stop - start)
        self._lines = [(float(first[column]), float(last[column] - first[column])) for column in self._moving]

    def advance(self, time: float, target: float, resolution: float) -> tuple[bool, float]:
        """Integrate up to the target and never past it. Return whether an indicator crossed zero, and the time."""
        crossed, elapsed = False, target - self._start
        if target - time > resolution:
            roots, elapsed = self._integrate(time - self._start, elapsed)
            crossed = bool(roots.any())
        reached = min(self._start + elapsed, target) if crossed else target
        self._move(elapsed, reached)
        return crossed, reached

    def restart(self, time: float) -> None:
        self.reset(time - self._start)
        self._nominals = self._nominals if self.discrete else self.npabstol / self.reltol
        self._set_tolerances()

    def _integrate(self, start: float, stop: float) -> tuple[np.ndarray, float]:
        """Whether each indicator crossed zero, and the time reached. After a failure, the next level is tried."""
        first = self._states.copy()
        if (abs(first) > 2 * self._peaks).any():
            self._set_tolerances()
        while True:
            sundials_cvode.CVodeSetStopTime(c_void_p(self.cvode_mem), c_double(stop))
            self._error = None
            try:
                return self.step(start, stop)[1:]
            except RuntimeError as error:
                if len(self._levels) == 1:
                    raise self._error or error from None
            del self._levels[0]
            self._move(start)
            if not self.discrete:
                self._states[:] = first
                self.set_x(self.px, self.nx)
            self.reset(start)
            self._set_tolerances()

    def _set_tolerances(self) -> None:
        least, most_steps = self._levels[0]
        self._peaks = np.maximum(self._peaks, abs(self._states))
        sizes = np.where(self._peaks > 0, self._peaks, _SHARE_AT_ZERO * self._nominals)
        self._sizes = sizes.clip(least * self._nominals, self._nominals)
        CVodeSetMaxNumSteps(self.cvode_mem, most_steps)

    def _error_weights(self, states: Any, weights: Any, _: Any) -> int:
        values = np.array(NV_DATA_S(states)[: self.nx])
        np.ctypeslib.as_array(NV_DATA_S(weights), (self.nx,))[:] = 1 / (self.reltol * (abs(values) + self._sizes))
        return 0

    def _move(self, elapsed: float, time: float | None = None) -> None:
        self._fmi.setTime(self._start + elapsed if time is None else time)
        if self._lines:
            share = (elapsed - self._from) / self._length
            self._port.write([first + change * share for first, change in self._lines])

    def apply(self, time: float) -> None:
        """FMPy's hook for inputs, which it calls too seldom. They are set with the time instead."""

    # An exception cannot pass through C. After an error in f, CVode tries a shorter step.
    def f(self, *arguments: Any) -> int:
        return self._status(super().f, arguments)

    def g(self, *arguments: Any) -> int:
        return self._status(super().g, arguments)

    def _status(self, function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        try:
            return function(*arguments)
        except Exception as error:
            self._error = error
            return 1

    def close(self) -> None:
        """Free what FMPy leaves behind, which grows with the square of the number of states."""
        super().__del__()
        sundials_core.SUNLinSolFree(c_void_p(self.LS))
        sundials_core.SUNMatDestroy(c_void_p(self.A))
        for vector in (self.x, self.abstol):
            sundials_core.N_VDestroy(vector)
        sundials_core.SUNContext_Free(byref(self.sunctx))

    def __del__(self) -> None:
        pass
