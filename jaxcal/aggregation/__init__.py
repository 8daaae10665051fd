"""Blend experts with weights that change over time and stay on the simplex."""

from jaxcal.aggregation.descent import (
    DescentInfo,
    DescentState,
    Kernel,
    descend,
    descend_sampled,
    mirror_descent,
    projected_descent,
)
from jaxcal.aggregation.exact import Solution, solve
from jaxcal.aggregation.risk import (
    Constants,
    blend,
    error_moments,
    exact_gradient,
    optimality_gap,
    path_gradient,
    risk_constants,
    sampled_gradient,
)
from jaxcal.aggregation.schedules import (
    decaying_step,
    last_iterate,
    mirror_step,
    projected_step,
    tail_average,
    uniform_average,
    weighted_average,
)
from jaxcal.aggregation.selection import ewa_weights, hybrid_weights, online_weights
from jaxcal.aggregation.smoothing import smooth_moments
from jaxcal.aggregation.splines import fit_spline_weights
from jaxcal.aggregation.weights import fit_weights

__all__ = [
    "Constants",
    "DescentInfo",
    "DescentState",
    "Kernel",
    "Solution",
    "blend",
    "decaying_step",
    "descend",
    "descend_sampled",
    "error_moments",
    "ewa_weights",
    "exact_gradient",
    "fit_spline_weights",
    "fit_weights",
    "hybrid_weights",
    "last_iterate",
    "mirror_descent",
    "mirror_step",
    "online_weights",
    "optimality_gap",
    "path_gradient",
    "projected_descent",
    "projected_step",
    "risk_constants",
    "sampled_gradient",
    "smooth_moments",
    "solve",
    "tail_average",
    "uniform_average",
    "weighted_average",
]
