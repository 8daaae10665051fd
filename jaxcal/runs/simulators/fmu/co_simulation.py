"""Co-simulation: the FMU has its own solver, and holds its inputs during each step."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from jaxcal.runs.simulators.fmu.clock import Clock
from jaxcal.runs.simulators.fmu.inputs import Signal, one_sided_limits
from jaxcal.runs.simulators.fmu.instance import Instance, Port

_JUMP_LEAD = 0.01  # as a share of a step


class CommunicationStep(NamedTuple):
    """A step up to the time ``end``, with the inputs that it holds."""

    end: float
    length: float
    inputs: list[float]
    recorded: bool


def constant_steps(clock: Clock, signals: Sequence[Signal]) -> Iterator[CommunicationStep]:
    """Steps of one length. Each holds a continuous input's mean, since its first value would lag by half a step."""
    grid = clock.grid()
    held = np.empty((len(grid) - 1, len(signals)))
    for column, signal in enumerate(signals):
        if signal.element.is_continuous:
            knots = np.union1d(grid, np.clip(signal.time, grid[0], grid[-1]))
            areas = (signal.after(knots[:-1]) + signal.before(knots[1:])) / 2 * np.diff(knots)
            held[:, column] = np.add.reduceat(areas, np.searchsorted(knots, grid[:-1])) / np.diff(grid)
        else:
            held[:, column] = signal.after(grid[:-1] + clock.step / 2)
    for end, inputs in zip(grid[1:].tolist(), held, strict=True):
        yield CommunicationStep(end, clock.step, inputs.tolist(), True)


def variable_steps(stops: np.ndarray, signals: Sequence[Signal], longest: float) -> Iterator[CommunicationStep]:
    """Steps that end at each stop, with the inputs' true values there: an output may depend on them directly.

    A ramp becomes a staircase centred on it, with half a step at each end. Outputs may be read only after a
    step, so a jump is made a moment early, and a short step leads up to its time.
    """
    before, after = one_sided_limits(signals, stops)
    for i, (start, stop) in enumerate(pairwise(stops.tolist())):
        first, last, following = after[i].tolist(), before[i + 1].tolist(), after[i + 1].tolist()
        end = stop if last == following else stop - _JUMP_LEAD * min(stop - start, longest)
        n = max(1, math.ceil((end - start) / longest - 1e-3))
        time = start
        for stair in np.arange(1, n).tolist() if first == last else (np.arange(n) + 0.5).tolist():
            inputs = [a + (b - a) * int(stair) / n for a, b in zip(first, last, strict=True)]
            time, previous = start + (end - start) * stair / n, time
            yield CommunicationStep(time, time - previous, inputs, False)
        yield CommunicationStep(end, end - time, last, True)
        if last != following:
            yield CommunicationStep(stop, stop - end, following, True)


def co_simulate(
    instance: Instance,
    start: float,
    steps: Iterable[CommunicationStep],
    signals: Sequence[Signal],
    record: Callable[[float], None],
) -> None:
    """Take an initialised instance through its steps."""
    port = Port(instance, [signal.element for signal in signals])
    time, held = start, None
    record(time)
    for step in steps:
        if step.inputs != held:  # many FMUs restart their solver whenever an input is set
            port.write(held := step.inputs)
        if step.length > 0 and (last_time := instance.step(time, step.length)) is not None:
            record(max(time, last_time))
            return
        time = step.end
        if step.recorded:
            record(time)
