"""What a result keeps so that its study can be repeated."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from typing import Any

import jaxcal
from jaxcal.data.series import Origin, origin_of
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.setting import describe_conditions
from jaxcal.workflow.problem import Problem


def describe_study(problem: Problem, simulator: Adapter | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The ``settings`` of a result: ``options``, then the simulator, the experiments and the library versions."""
    function = getattr(simulator, "function", simulator)
    function = getattr(function, "func", function)
    experiments = [
        {
            "name": name,
            "conditions": describe_conditions(case.conditions),
            "own": case.own,
            "weights": {c.name: c.weight for c in case.channels if c.experiment == name},
            "noise": {c.name: _stated(asdict(c.noise)) for c in case.channels if c.experiment == name},
        }
        | _dating(origin_of(problem.experiments[name].measured))
        for name, case in problem.case_of.items()
    ]
    versions = {name: metadata.version(name) for name in ("jax", "numpy", "scipy")}
    return {
        **options,
        "simulator": None if simulator is None else getattr(function, "__qualname__", type(function).__name__),
        "start": problem.space.values(problem.space.start),
        "experiments": experiments,
        "fingerprint": problem.fingerprint(),
        "versions": {"jaxcal": jaxcal.__version__, "python": platform.python_version(), **versions},
    }


def _dating(origin: Origin | None) -> dict[str, Any]:
    return {"time_zero": origin.date.isoformat(), "time_unit": origin.unit} if origin else {}


def _stated(noise: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value if key == "model" else float(value) for key, value in noise.items() if value is not None}
