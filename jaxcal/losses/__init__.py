"""Distances between a measured series and a simulated one, for ``jit``, ``vmap`` and ``grad``."""

from jaxcal.losses.pointwise import corr, deriv, mae, rmse, s_rmse, stat
from jaxcal.losses.registry import LOSSES, by_name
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
