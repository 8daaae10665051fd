"""Sensitivity, residual noise, contrast estimation and trajectory scores, on plain arrays."""

from jaxcal.analysis.diagnostics import check_emulator, random_runs_to_match, random_search_curve
from jaxcal.analysis.residuals import analyse_residual, synthetic_noise
from jaxcal.analysis.sobol import saltelli_design, sobol_indices

__all__ = [
    "analyse_residual",
    "check_emulator",
    "random_runs_to_match",
    "random_search_curve",
    "saltelli_design",
    "sobol_indices",
    "synthetic_noise",
]
