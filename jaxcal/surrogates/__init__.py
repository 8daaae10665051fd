"""Emulators of a simulator's series, as settings with ``fit`` and a pure ``predict``.

Names load on first use, so that Flax and scikit-learn are imported only by the models that need them.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Auto": "auto",
    "CNN": "cnn",
    "DeepForest": "forest",
    "Expert": "auto",
    "Fit": "base",
    "FlaxNetwork": "flax_network",
    "Forest": "forest",
    "GaussianProcess": "gp",
    "Grid": "base",
    "KernelRidge": "kernel_ridge",
    "LSTM": "lstm",
    "MLP": "mlp",
    "MODELS": "catalogue",
    "Moments": "moments",
    "NearestNeighbours": "neighbours",
    "NeuralDensity": "density",
    "PerChannel": "compose",
    "PolynomialChaos": "chaos",
    "Reduced": "compose",
    "Surrogate": "base",
    "TimeAsInput": "compose",
    "TimeShift": "time_shift",
    "fit_moments": "moments",
    "fit_neural_density": "density",
    "named": "catalogue",
    "predict_many": "base",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
