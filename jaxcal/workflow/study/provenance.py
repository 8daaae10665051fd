"""What a result keeps so that its study can be repeated."""

import math
import platform
import re
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import jaxcal
from jaxcal.data.arrays import Shapes
from jaxcal.problem import Problem
from jaxcal.problem.identity import identity_of
from jaxcal.problem.joint import label
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.identity import digest

_ROOT = r"(?:[A-Za-z]:[\\/]|\\\\|/(?=[^\s/]))"
_FOLDERS = re.compile(
    rf"""(?<=["']){_ROOT}[^"'\n]*[\\/]"""  # within quotes, any folder's name may hold spaces
    rf"""|(?:file://|(?<![\w.~/\\)\]<])){_ROOT}(?:[^\s"':;,=]+(?: [^\s"':;,=(/\\]+)?[\\/]+)+"""
)


def without_folders(text: str) -> str:
    """Text with each absolute path cut to its last name. A result is handed on, and a path may name a client."""
    return _FOLDERS.sub("", text)


def describe_study(problem: Problem, simulator: Adapter | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The ``settings`` of a result: ``options``, then the simulator, the experiments and the library versions."""
    function = getattr(simulator, "function", simulator)
    function = getattr(function, "func", function)
    experiments = [
        {
            "name": name,
            "conditions": {key: _shown(value) for key, value in describe_conditions(case.conditions).items()},
            "own": case.own,
            "weights": {c.name: c.weight for c in problem.channels_of(name)},
            "noise": {c.name: _stated(asdict(c.noise)) for c in problem.channels_of(name)},
        }
        | _logging(problem, name)
        | problem.experiments[name].axis.settings()
        for name, case in problem.case_of.items()
    ]
    versions = {name: metadata.version(name) for name in ("jax", "numpy", "scipy")}
    return {
        **options,
        "store": options.get("store") and shown_path(options["store"]),
        "simulator": None if simulator is None else getattr(function, "__qualname__", type(function).__name__),
        "start": problem.space.values(problem.space.start),
        **(
            {"arrays": _lists(problem.space.shapes), "input_arrays": _lists(problem.input_shapes)}
            if problem.input_shapes
            else {}
        ),
        **({"choices": problem.space.options} if problem.space.options else {}),
        **({"constraints": list(map(label, problem.space.constraints))} if problem.space.constraints else {}),
        "experiments": experiments,
        "fingerprint": problem.fingerprint(),
        "identity": identity_of(problem.statement),
        "versions": {"jaxcal": jaxcal.__version__, "python": platform.python_version(), **versions},
    }


def _lists(shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shape) for name, shape in shapes.items()}


def _logging(problem: Problem, name: str) -> dict[str, Any]:
    logger = {c.name: dict(c.logger) for c in problem.channels_of(name) if c.logger}
    ignore = [[end if math.isfinite(end) else None for end in window] for window in problem.experiments[name].ignore]
    return {key: value for key, value in {"logger": logger, "ignore": ignore}.items() if value}


def shown_path(path: str | PathLike[str]) -> str:
    """A path as the user gave it, or its last name if it is absolute."""
    return Path(path).name if Path(path).is_absolute() else str(path)


def _shown(condition: Any) -> Any:
    """A digest tells apart two files of one name."""
    if isinstance(condition, str) and (short := without_folders(repr(condition))) != repr(condition):
        return f"{short[1:-1]} {digest(condition)}"
    return condition


def _stated(noise: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in noise.items() if value is not None and key != "own"}
    return {key: value if key == "model" else float(value) for key, value in given.items()}
