"""An experiment's conditions, as the FMU's start values and the signals that drive its inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.data.axis import axis_of
from jaxcal.data.series import logged_times
from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.fmu.description import REAL_TYPES, Description, Element, converted


class Signal(NamedTuple):
    """An input that is linear between its knots. A jump is two knots at one time, and the end values hold."""

    element: Element
    time: np.ndarray
    values: np.ndarray

    def after(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self.time, self.values)

    def before(self, times: np.ndarray) -> np.ndarray:
        at_jump = np.isin(times, self.time[1:][np.diff(self.time) == 0])
        first_knot = np.minimum(np.searchsorted(self.time, times), len(self.time) - 1)
        return np.where(at_jump, self.values[first_knot], self.after(times))


def one_sided_limits(signals: Sequence[Signal], times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signals just before and just after some times, each of shape ``(n_times, n_signals)``."""
    shape = len(signals), len(times)
    before, after = [one.before(times) for one in signals], [one.after(times) for one in signals]
    return np.reshape(before, shape).T, np.reshape(after, shape).T


def input_times(conditions: Mapping[str, Any]) -> np.ndarray:
    """The condition ``"time"``, which is empty if there is none."""
    given = np.asarray(conditions.get("time", ()))
    if given.ndim == 0 or given.size == 0:
        return np.empty(0)
    if (dated := logged_times(conditions, axis_of(conditions))) is not None:
        given = dated
    if (
        given.ndim > 1
        or given.dtype.kind not in "iuf"
        or not np.isfinite(given).all()
        or (given[1:] < given[:-1]).any()
    ):
        raise JaxcalError(
            'The condition "time" must be a list of numbers or dates that never decrease. Sort the inputs by it.'
        )
    return given.astype(float)


def split_conditions(
    description: Description, conditions: Mapping[str, Any], hold: Collection[str]
) -> tuple[list[tuple[Element, Any]], list[Signal]]:
    """The start values and the signals. The inputs in ``hold`` keep each value until the next, as discrete ones do."""
    time = input_times(conditions)
    starts: list[tuple[Element, Any]] = []
    signals: list[Signal] = []
    for name, given in conditions.items():
        if name == "time":
            continue
        variable = description.settable(name, "condition")
        shape, elements = description.shape(name, conditions), description.elements(name, conditions)
        values = given if isinstance(given, np.ndarray) else np.asarray(given, object)
        if values.shape == shape or (shape and values.shape == (len(elements),)):
            starts += zip(elements.values(), (converted(variable, value) for value in values.flat), strict=True)
        elif shape and values.shape != (len(time), *shape):
            raise JaxcalError(
                f"{name!r} is an array of the shape {list(shape)} in the FMU, not {list(values.shape)}. Give all of "
                f"its values, or name one element, such as {next(iter(elements), name)!r}."
            )
        elif variable.causality != "input" and (variable.causality, variable.variability) != ("parameter", "tunable"):
            raise JaxcalError(f"{name!r} is not an input of the FMU, so it cannot vary. Give it one value.")
        elif variable.type == "String":
            raise JaxcalError(f"The FMU's input {name!r} is text, which cannot vary. Give it one value.")
        elif values.shape != (len(time), *shape) or not len(time):
            raise JaxcalError(f'The input {name!r} needs a condition "time" with one time for each of its values.')
        else:
            for (label, element), column in zip(elements.items(), values.reshape(len(time), -1).T, strict=True):
                held = not element.is_continuous or label in hold or variable.name in hold
                signals.append(_signal(label, element, time, column, held))
    return starts, signals


def _signal(name: str, element: Element, time: np.ndarray, column: np.ndarray, held: bool) -> Signal:
    """A signal through the samples that are not blank."""
    variable, known = element.variable, column == column
    if not known.any():
        raise JaxcalError(f"The input {name!r} is blank throughout. Give it values, or leave it out.")
    time, column = time[known], column[known]
    if variable.type in REAL_TYPES and column.dtype.kind in "biuf" and np.isfinite(column).all():
        values = column.astype(float)
    else:
        number = {value: converted(variable, value) for value in set(column.tolist())}
        values = np.array([number[value] for value in column.tolist()], float)
    if not held:
        return Signal(element, time, values)
    changes = np.r_[True, values[1:] != values[:-1]]
    return Signal(element, np.repeat(time[changes], 2)[1:], np.repeat(values[changes], 2)[:-1])
