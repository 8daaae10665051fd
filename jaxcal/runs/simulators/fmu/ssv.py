"""An FMU's parameter values as a parameter set of the SSP standard."""

import math
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.fmu.description import REAL_TYPES, Description, converted
from jaxcal.runs.simulators.fmu.inputs import split_conditions

_NAMESPACES = {
    "xmlns:ssv": "http://ssp-standard.org/SSP1/SystemStructureParameterValues",
    "xmlns:ssc": "http://ssp-standard.org/SSP1/SystemStructureCommon",
}
_OF_VERSION_1 = ("Real", "Integer", "Boolean", "String", "Enumeration")


def parameter_set(description: Description, values: Mapping[str, Any], conditions: Mapping[str, Any]) -> bytes:
    """The content of an ``.ssv`` file. More tools read version 1.0, but only 2.0 has arrays and long integers."""
    root = ElementTree.Element("ssv:ParameterSet", _NAMESPACES, version="1.0", name="calibrated")
    parameters = ElementTree.SubElement(root, "ssv:Parameters")
    for variable in dict.fromkeys(map(description.variable, values)):
        shape = description.shape(variable.name, conditions)
        kind, texts = _typed(variable, _entries(description, variable, math.prod(shape), {**conditions, **values}))
        parameter = ElementTree.SubElement(parameters, "ssv:Parameter", name=variable.name)
        typed = ElementTree.SubElement(parameter, f"ssv:{kind}")
        if shape and kind in ("String", "Enumeration"):
            typed.extend([ElementTree.Element("ssv:Value", value=text) for text in texts])
        else:
            typed.set("value", " ".join(texts))
        parameter.extend([ElementTree.Element("ssc:Dimension", size=str(size)) for size in shape])
        if shape or kind not in _OF_VERSION_1:
            root.set("version", "2.0")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"


def _entries(description: Description, variable: Any, size: int, given: Mapping[str, Any]) -> list[Any]:
    """All of a variable's values, since the standard sets an array whole. Those not given are its start values."""
    starts, _ = split_conditions(description, given, ())
    entries = {element.index_: value for element, value in starts if element.variable is variable}
    if len(entries) < size:
        own = [] if variable.type == "String" else (variable.start or "").split()
        if len(own) not in (1, size):
            raise JaxcalError(
                f"The FMU's description lacks the other values of the array {variable.name!r}, which an .ssv file "
                "sets whole. Give the whole array as a condition."
            )
        read = float if variable.type in REAL_TYPES else lambda text: text if text.isalpha() else int(text)
        entries = {index: converted(variable, read(own[index % len(own)])) for index in range(size)} | entries
    return [entries[index] for index in range(size)]


def _typed(variable: Any, entries: list[Any]) -> tuple[str, list[str]]:
    """The standard's name for the type of some values, and their texts."""
    if variable.type == "Enumeration" and variable.declaredType:
        names = {int(item.value): item.name for item in variable.declaredType.items}
        return "Enumeration", [names[entry] for entry in entries]
    if variable.type == "String":
        return "String", entries
    texts = [str(entry).lower() for entry in entries]
    if variable.type in REAL_TYPES:
        return "Real", texts
    fits = variable.type != "Boolean" and all(-(2**31) <= entry < 2**31 for entry in entries)
    return "Integer" if fits else variable.type, texts
