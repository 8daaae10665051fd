"""What an FMU says about itself: its interfaces and variables, and the values that they can take."""

import io
import math
import numbers
import re
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from jaxcal.data.arrays import labels_of
from jaxcal.errors import JaxcalError, import_extra, suggest

MODEL_EXCHANGE, CO_SIMULATION = "model-exchange", "co-simulation"
REAL_TYPES = ("Real", "Float32", "Float64")
_DESCRIPTION = "modelDescription.xml"
_NOT_NUMBERS = ("String", "Binary", "Clock")
_ELEMENT = re.compile(r"(.+)\[ *(\d+(?: *, *\d+)*) *\]")
_MAX_LISTED = 30


class Element(NamedTuple):
    """One value in an FMU: a scalar variable, or the entry at a flat ``index`` in an array of ``size`` values."""

    variable: Any
    index_: int = 0
    size: int = 1

    @property
    def is_continuous(self) -> bool:
        return self.variable.type in REAL_TYPES and self.variable.variability == "continuous"


class Description:
    """The model description in an FMU, or in a ``replacement`` file."""

    def __init__(self, path: Path, replacement: Path | None = None) -> None:
        fmpy = import_extra("fmpy", "fmu")
        self.file_name = path.name
        try:
            with zipfile.ZipFile(path) as archive:
                self._members = [name.replace("\\", "/") for name in archive.namelist()]
                text = replacement.read_bytes() if replacement else archive.read(_DESCRIPTION)
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise JaxcalError(
                f"{path} cannot be read as an FMU: {error}. Check the path, or export it again."
            ) from None
        try:
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                archive.writestr(_DESCRIPTION, _stripped(text))
            self.model = fmpy.read_model_description(buffer, validate=False)
        except Exception as error:  # FMPy raises plain exceptions
            raise JaxcalError(
                f"The model description in {replacement or path} is faulty: {error}. Correct a copy of the FMU's "
                f'{_DESCRIPTION} (an FMU is a zip file), and name it with description="corrected.xml".'
            ) from None
        if self.model.fmiVersion.startswith("1"):
            raise JaxcalError(f"{path.name} follows FMI 1. Export it for FMI 2 or 3.")
        self.variables = {variable.name: variable for variable in self.model.modelVariables}

    def choose_interface(self, wanted: str | None) -> str:
        """The interface that is wanted, or else the more accurate one that can run on this computer."""
        fmpy = import_extra("fmpy", "fmu")
        declared = {MODEL_EXCHANGE: self.model.modelExchange, CO_SIMULATION: self.model.coSimulation}
        offered = [name for name, interface in declared.items() if interface]
        if not offered:
            raise JaxcalError(f"{self.file_name} offers neither co-simulation nor model exchange. Export it for one.")
        if wanted is not None and wanted not in offered:
            raise JaxcalError(f"{self.file_name} has no interface {wanted!r}. {suggest(wanted, offered)}")
        if MODEL_EXCHANGE in offered and not _has_solver():
            offered.remove(MODEL_EXCHANGE)
            if wanted == MODEL_EXCHANGE or not offered:
                raise JaxcalError(
                    f"Model exchange needs FMPy's CVode solver, which does not load on {fmpy.platform_tuple}. Use "
                    f"co-simulation, and export {self.file_name} for it if need be."
                )
        platform = fmpy.platform if self.model.fmiVersion.startswith("2") else fmpy.platform_tuple
        for name in [wanted] if wanted else offered:
            library = f"binaries/{platform}/{declared[name].modelIdentifier}{fmpy.sharedLibraryExtension}"
            if library in self._members:
                return name
        built = {found[1] for name in self._members if (found := re.match("binaries/([^/]+)/.", name))}
        if platform in built:
            raise JaxcalError(f"{self.file_name} lacks the file {library} that it describes. Export it again.")
        raise JaxcalError(
            f"{self.file_name} was built for {', '.join(sorted(built)) or 'no platform'}, and this computer is "
            f"{platform}. Export it for {platform}."
        )

    @property
    def outputs(self) -> list[str]:
        """The outputs that hold numbers at every time."""
        return [name for name, one in self.variables.items() if one.causality == "output" and _is_signal(one)]

    def variable(self, name: str) -> Any:
        """The variable that a name such as ``mass`` or ``A[1,2]`` belongs to, or None."""
        if name not in self.variables and (found := _ELEMENT.fullmatch(name)):
            array = self.variables.get(found[1])
            return array if array and array.dimensions else None
        return self.variables.get(name)

    def readable(self, name: str) -> Any:
        """The variable to record for a name."""
        if (variable := self.variable(name)) is None:
            raise JaxcalError(f"{self.file_name} has no variable {name!r}. {suggest(name, self.variables)}")
        if not _is_signal(variable):
            raise JaxcalError(f"{name!r} in {self.file_name} does not hold a number at every time. Leave it out.")
        return variable

    def settable(self, name: str, role: str) -> Any:
        """The variable to set for a name."""
        if (variable := self.variable(name)) is not None and _is_settable(variable):
            return variable
        settable = [other for other, one in self.variables.items() if _is_settable(one)]
        cause = "is not in the FMU" if variable is None else "is calculated by the FMU, or constant"
        advice = suggest(name, settable) + " " if len(settable) > _MAX_LISTED else ""
        raise JaxcalError(
            f"The {role} {name!r} {cause}. {advice}{self.file_name} lets you set: "
            f"{', '.join(settable[:_MAX_LISTED])}{', ...' * (len(settable) > _MAX_LISTED)}."
        )

    def shape(self, name: str, conditions: Mapping[str, Any]) -> tuple[int, ...]:
        """The shape of what a name stands for. Conditions may resize arrays, through structural parameters."""
        return _shape(self.variables[name], conditions) if name in self.variables else ()

    def elements(self, name: str, conditions: Mapping[str, Any]) -> dict[str, Element]:
        """The values that a name stands for, by their own names: one, or all those of an array."""
        variable = self.variable(name)
        shape = _shape(variable, conditions)
        size = math.prod(shape)
        if name == variable.name:
            return {label: Element(variable, flat, size) for flat, label in enumerate(labels_of(name, shape, first=1))}
        index = [int(i) - 1 for i in name[len(variable.name) + 1 : -1].split(",")]
        try:
            return {name: Element(variable, int(np.ravel_multi_index(index, shape)), size)}
        except (TypeError, ValueError):
            raise JaxcalError(
                f"There is no {name}: the array {variable.name!r} has the shape {list(shape)}. Count from 1."
            ) from None

    def count(self, unknowns: list[Any], conditions: Mapping[str, Any]) -> int:
        """The number of values in a list from the model's structure, such as its derivatives."""
        return sum(math.prod(_shape(unknown.variable, conditions)) for unknown in unknowns)


def converted(variable: Any, value: Any) -> Any:
    """A value in the variable's type. One that the type would change is refused."""
    kind = variable.type
    if kind in REAL_TYPES:
        if isinstance(value, numbers.Real | np.bool_) and math.isfinite(value):
            return float(value)
        wanted = "a finite number"
    elif kind == "String":
        if isinstance(value, str):
            return str(value)
        wanted = "text"
    elif kind == "Boolean":
        if (value := {"true": 1, "false": 0}.get(str(value).lower(), value)) in (0, 1):
            return bool(value)
        wanted = "true or false"
    elif kind == "Enumeration" and variable.declaredType:
        items = {item.name: int(item.value) for item in variable.declaredType.items}
        if (number := items.get(value, value)) in items.values():
            return int(number)
        wanted = f"one of {items}, by name or number"
    else:
        limits = np.iinfo("int32" if kind in ("Integer", "Enumeration") else kind.lower())
        low, high = limits.min, limits.max
        if isinstance(value, numbers.Real | np.bool_) and low <= float(value) <= high and float(value).is_integer():
            return int(cast(float, value))
        wanted = f"a whole number from {low} to {high}"
    shown = value.item() if isinstance(value, np.generic) else value
    raise JaxcalError(f"The FMU's variable {variable.name!r} cannot be {shown!r:.60}. Give {wanted}.")


def _has_solver() -> bool:
    """FMPy ships no CVode for Linux on ARM or macOS on Intel."""
    try:
        import_module("fmpy.sundials")
    except OSError:
        return False
    return True


def _shape(variable: Any, conditions: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(
        converted(size, conditions[size.name]) if (size := dimension.variable) and size.name in conditions else length
        for dimension, length in zip(variable.dimensions, variable.shape or (), strict=True)
    )


def _is_signal(variable: Any) -> bool:
    return variable.type not in _NOT_NUMBERS and not variable.clocks


def _is_settable(variable: Any) -> bool:
    has_start = variable.causality == "input" or (variable.variability != "constant" and variable.initial == "exact")
    return has_start and (variable.type == "String" or _is_signal(variable))


def _stripped(text: bytes) -> bytes:
    """A description without the parts that no run needs. Vendors' mistakes are mostly there, and would stop FMPy."""
    etree = import_extra("lxml.etree", "fmu")
    root = etree.fromstring(text, etree.XMLParser(remove_comments=True, resolve_entities=False))
    for unused in root.xpath(
        "UnitDefinitions | TypeDefinitions/*[not(.//Item)] | ModelStructure/*[not(self::Derivatives or "
        "self::ContinuousStateDerivative or self::EventIndicator)]"
    ):
        unused.getparent().remove(unused)
    etree.strip_attributes(root, "dependencies", "dependenciesKind", "derivative")
    enumerations = set(root.xpath("TypeDefinitions/*/@name"))
    for typed in root.xpath("ModelVariables//*[@declaredType]"):
        if typed.get("declaredType") not in enumerations:
            del typed.attrib["declaredType"]
    for variable in root.xpath("ModelVariables/*[not(@initial)]"):
        given = variable.get("causality") in ("parameter", "structuralParameter", "input")
        variable.set("initial", "exact" if given else "calculated")
    return etree.tostring(root)
