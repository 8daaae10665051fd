"""A loaded FMU, behind calls that are the same for FMI 2 and 3."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jaxcal.errors import import_extra
from jaxcal.runs.simulators.fmu.description import MODEL_EXCHANGE, REAL_TYPES, Element

_MAX_EVENT_ITERATIONS = 10_000

StartValues = Sequence[tuple[Element, Any]]


class Port:
    """Reads or writes some values of an instance, in one call for each type."""

    def __init__(self, instance: "Instance", elements: Sequence[Element]) -> None:
        self._size = len(elements)
        places: dict[str, dict[int, Element]] = {}
        for place, element in enumerate(elements):
            kind = element.variable.type
            if kind == "Enumeration":
                kind = "Int64" if instance.is_fmi3 else "Integer"
            places.setdefault(kind, {})[place] = element
        self._groups = [_Group(instance, kind, members) for kind, members in places.items()]

    def read(self) -> list[Any]:
        row = [0.0] * self._size
        for group in self._groups:
            values = group.read()
            for place, slot in group.slots:
                row[place] = values[slot]
        return row

    def write(self, row: Sequence[Any]) -> None:
        for group in self._groups:
            group.write(row)


class _Group:
    """A port's variables of one type. FMI passes arrays whole, end to end."""

    def __init__(self, instance: "Instance", kind: str, members: Mapping[int, Element]) -> None:
        self._get, self._set = (getattr(instance.fmi, verb + kind) for verb in ("get", "set"))
        self._type = float if kind in REAL_TYPES else str if kind == "String" else int
        offsets: dict[int, int] = {}
        self._length = 0
        for element in members.values():
            if element.variable.valueReference not in offsets:
                offsets[element.variable.valueReference] = self._length
                self._length += element.size
        self._references = list(offsets)
        self._count = (self._length,) if instance.is_fmi3 else ()
        self.slots = [(place, offsets[one.variable.valueReference] + one.index_) for place, one in members.items()]
        self._values: list[Any] = []

    def read(self) -> list[Any]:
        return self._get(self._references, *self._count)

    def write(self, row: Sequence[Any]) -> None:
        if not self._values:  # the other elements of an array keep their values
            whole = len({slot for _, slot in self.slots}) == self._length
            self._values = [0] * self._length if whole else self.read()
        for place, slot in self.slots:
            self._values[slot] = self._type(row[place])
        self._set(self._references, self._values)


class Instance:
    """One instance of an FMU, for one run. ``fmi`` is FMPy's object."""

    def __init__(self, fmi: Any, is_fmi3: bool) -> None:
        self.fmi, self.is_fmi3 = fmi, is_fmi3

    def configure(self, values: StartValues) -> None:
        """Set the structural parameters among the start values."""
        if structural := [pair for pair in values if pair[0].variable.causality == "structuralParameter"]:
            self.fmi.enterConfigurationMode()
            self._write(structural)
            self.fmi.exitConfigurationMode()

    def initialise(self, values: StartValues, start: float, stop: float, tolerance: float | None) -> None:
        """Set each start value in the mode that the standard allows for it."""
        self.configure(values)
        experiment = {"tolerance": tolerance, "startTime": start, "stopTime": stop}
        if not self.is_fmi3:
            self.fmi.setupExperiment(**experiment)
        self._write([pair for pair in values if pair[0].variable.causality not in ("structuralParameter", "input")])
        self.fmi.enterInitializationMode(**(experiment if self.is_fmi3 else {}))
        self._write([pair for pair in values if pair[0].variable.causality == "input"])
        self.fmi.exitInitializationMode()

    def _write(self, values: StartValues) -> None:
        Port(self, [element for element, _ in values]).write([value for _, value in values])

    def step(self, time: float, step: float) -> float | None:
        """Make a step of co-simulation. If the model ends its run there, return the time at which it did."""
        if self.is_fmi3:
            _, ended, _, last_time = self.fmi.doStep(time, step)
            return last_time if ended else None
        try:
            self.fmi.doStep(time, step)
        except Exception as error:
            fmi2 = import_extra("fmpy.fmi2", "fmu")
            if getattr(error, "status", None) == fmi2.fmi2Discard and self.fmi.getBooleanStatus(fmi2.fmi2Terminated):
                return self.fmi.getRealStatus(fmi2.fmi2LastSuccessfulTime)
            raise
        return None

    def iterate_event(self) -> float | None:
        """Run the event iteration of model exchange. Return the time of the next event, or None if the model ends."""
        update = self.fmi.updateDiscreteStates if self.is_fmi3 else self.fmi.newDiscreteStates
        for _ in range(_MAX_EVENT_ITERATIONS):
            again, ended, _, _, has_next, next_time = update()
            if ended:
                return None
            if not again:
                self.fmi.enterContinuousTimeMode()
                return next_time if has_next else float("inf")
        raise RuntimeError(f"an event did not settle in {_MAX_EVENT_ITERATIONS:,} iterations")


@contextmanager
def instantiate(folder: str, model: Any, interface: str, log: list[str]) -> Iterator[Instance]:
    """An instance of the FMU that is unpacked in a folder. Its messages are added to ``log``."""

    def note(*call: Any) -> None:
        log.append((call[-1] or b"").decode(errors="replace"))

    kind = "ModelExchange" if interface == MODEL_EXCHANGE else "CoSimulation"
    fmi = import_extra("fmpy", "fmu").instantiate_fmu(folder, model, kind, logger=note)
    try:
        yield Instance(fmi, model.fmiVersion.startswith("3"))
    finally:
        fmi.freeInstance()
