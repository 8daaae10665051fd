"""An FMU's parameter values as a parameter set of the SSP standard, version 1.0."""

from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from jaxcal.runs.simulators.fmu.description import REAL_TYPES, Description, converted

_NAMESPACE = "http://ssp-standard.org/SSP1/SystemStructureParameterValues"


def parameter_set(description: Description, values: Mapping[str, Any]) -> bytes:
    """The content of an ``.ssv`` file."""
    root = ElementTree.Element("ssv:ParameterSet", {"xmlns:ssv": _NAMESPACE, "version": "1.0", "name": "calibrated"})
    parameters = ElementTree.SubElement(root, "ssv:Parameters")
    for name, given in values.items():
        variable = description.variable(name)
        kind, value = variable.type, converted(variable, given)
        if kind == "Enumeration" and variable.declaredType:
            value = next(item.name for item in variable.declaredType.items if int(item.value) == value)
        elif kind not in ("Boolean", "String"):
            kind = "Real" if kind in REAL_TYPES else "Integer"
        parameter = ElementTree.SubElement(parameters, "ssv:Parameter", name=name)
        ElementTree.SubElement(parameter, f"ssv:{kind}", value=str(value).lower() if kind == "Boolean" else str(value))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True) + b"\n"
