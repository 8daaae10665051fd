"""Calibrate slow simulators against measured time series.

Names load on first use, so that workers and ``jaxcal --help`` start without JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Executable": "runs.simulators.executable",
    "Experiment": "data.experiment",
    "FMU": "runs.simulators.fmu",
    "JaxcalError": "errors",
    "Noise": "workflow.problem.noise",
    "Parameter": "workflow.problem.parameters",
    "Simulator": "runs.simulators.function",
    "Strategy": "workflow.strategy",
    "Proposal": "workflow.strategy",
    "Conclusion": "workflow.result.build",
    "Finding": "workflow.result.findings",
    "Study": "workflow.driver",
    "calibrate": "workflow.calibrate",
    "emulate": "workflow.emulator.train",
    "fit": "workflow.fit",
    "fit_distribution": "workflow.distribution",
    "load_emulator": "workflow.emulator.train",
    "load_result": "workflow.result.files",
    "read_series": "data.readers",
    "score": "workflow.scoring",
    "sensitivity": "workflow.sensitivity",
    "simulation_based_calibration": "workflow.self_check",
}
_PACKAGES = ("aggregation", "analysis", "examples", "losses", "model", "report", "samplers", "strategies", "surrogates")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
