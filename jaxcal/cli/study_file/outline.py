"""What a simulator takes and gives, as far as can be seen without running it."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle
from numbers import Real
from os.path import relpath
from pathlib import Path
from typing import Any

from jaxcal.cli.study_file.user_code import load_function
from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.fmu import FMU
from jaxcal.runs.simulators.fmu.description import REAL_TYPES, Description


@dataclass
class Outline:
    """The ``[simulator]`` section, and the names that the simulator uses."""

    section: dict[str, Any]
    bounds: dict[str, list[float]] = field(default_factory=dict)  # empty where they are not known
    starts: dict[str, float] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)


def outline_of(simulator: str | None, folder: Path) -> Outline:
    """Look at a simulator. Its path is written as seen from ``folder``."""
    if simulator is None:
        return Outline({"manual": True})
    if simulator.lower().endswith(".py"):
        simulator += ":simulate"
    home, _, function = simulator.rpartition(":")
    if home.lower().endswith(".py"):
        return _python(load_function(simulator, Path()), f"{relative(Path(home), folder)}:{function}")
    if not Path(simulator).is_file():
        if Path(simulator).name == simulator and shutil.which(simulator):
            return Outline({"command": [simulator, "{input}", "{output}"]})
        raise JaxcalError(
            f"There is no file {simulator}. Give model.py:simulate, an .fmu file, or a program's path or name."
        )
    if simulator.lower().endswith(".fmu"):
        return _fmu(FMU(simulator).description, relative(Path(simulator), folder))
    program = relative(Path(simulator), folder)
    return Outline({"command": [program if Path(program).is_absolute() else f"./{program}", "{input}", "{output}"]})


def relative(path: Path, folder: Path) -> str:
    """A path as a study file in ``folder`` names it: relative, where that is possible."""
    path = path.parent.resolve() / path.name
    try:
        return Path(relpath(path, folder.resolve())).as_posix()
    except ValueError:  # on Windows, no relative path leads to another drive
        return path.as_posix()


def _python(function: Any, address: str) -> Outline:
    """The parameters are those of a dictionary called ``BOUNDS`` or ``PARAMETERS`` beside the function."""
    outline = Outline({"python": address})
    for name, table in getattr(function, "__globals__", {}).items():
        if name.upper() in ("BOUNDS", "PARAMETERS") and isinstance(table, Mapping):
            for key, pair in table.items():
                known = isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(v, Real) for v in pair)
                outline.bounds[str(key)] = [float(value) for value in pair] if known else []
    return outline


def _fmu(description: Description, address: str) -> Outline:
    outline = Outline({"fmu": address})
    outline.outputs = [label for name in description.outputs for label in description.elements(name, {})]
    for name, variable in description.variables.items():
        if variable.causality == "input":
            outline.inputs += description.elements(name, {})
        elif variable.causality == "parameter" and variable.type in REAL_TYPES and variable.variability != "constant":
            labels, ends = list(description.elements(name, {})), [variable.min, variable.max]
            outline.bounds |= {label: [] if None in ends else [float(end) for end in ends] for label in labels}
            outline.starts |= zip(labels, cycle(map(float, (variable.start or "").split())), strict=False)
    return outline
