"""Distances between a measured series and a simulated one, for ``jit``, ``vmap`` and ``grad``."""

from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from jax import Array
from jax.typing import ArrayLike

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.losses.pointwise import corr, deriv, mae, rmse, s_rmse, stat
from jaxcal.losses.warping import dilate, dtw, mix, soft_dtw, soft_dtw_divergence

__all__ = [
    "LOSSES",
    "by_name",
    "corr",
    "deriv",
    "dilate",
    "dtw",
    "mae",
    "mix",
    "rmse",
    "s_rmse",
    "soft_dtw",
    "soft_dtw_divergence",
    "stat",
]


Loss = Callable[[ArrayLike, ArrayLike], Array]

LOSSES: Mapping[str, Loss] = MappingProxyType(
    {
        "rmse": rmse,
        "mae": mae,
        "s_rmse": s_rmse,
        "s_rmse_own": partial(s_rmse, scale="own"),
        "stat": stat,
        "corr": corr,
        "deriv": deriv,
        "dtw": dtw,
        "soft_dtw": soft_dtw,
        "soft_dtw_divergence": soft_dtw_divergence,
        "dilate": dilate,
        "mix": mix,
    }
)


def by_name(name: str) -> Loss:
    """The loss ``f(measured, simulated)`` of that name. Case is ignored, and a hyphen stands for an underscore."""
    name = name.lower().replace("-", "_")
    check_choice("loss", name, LOSSES)
    if name == "corr":
        raise JaxcalError(
            "corr depends only on the sums of the two series, so its minimum is not a fit. "
            'Use "s_rmse_own", which falls as their correlation rises.'
        )
    return LOSSES[name]
