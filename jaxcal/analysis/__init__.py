"""Sensitivity, residual noise, contrast estimation and trajectory scores, on plain arrays."""

from jaxcal.analysis.contrasts import (
    l2_contrast,
    log_contrast,
    mean_contrast,
    output_density,
    probability_contrast,
    quantile_contrast,
    regression_contrast,
)
from jaxcal.analysis.control import Rollout, penalised_control
from jaxcal.analysis.curve_baselines import fit_conditional_density, fit_fpca_mixture
from jaxcal.analysis.diagnostics import check_emulator, random_runs_to_match, random_search_curve
from jaxcal.analysis.estimation import contrast_risk, fit_contrast
from jaxcal.analysis.importance import forest_importance, permutation_importance, shapley
from jaxcal.analysis.marginals import fit_marginals
from jaxcal.analysis.residuals import synthetic_noise
from jaxcal.analysis.scores import mean_marginal_likelihood, score_curves
from jaxcal.analysis.sobol import saltelli_design, sobol_indices
from jaxcal.model.serial import analyse_residual

__all__ = [
    "Rollout",
    "analyse_residual",
    "check_emulator",
    "contrast_risk",
    "fit_conditional_density",
    "fit_contrast",
    "fit_fpca_mixture",
    "fit_marginals",
    "forest_importance",
    "l2_contrast",
    "log_contrast",
    "mean_contrast",
    "mean_marginal_likelihood",
    "output_density",
    "penalised_control",
    "permutation_importance",
    "probability_contrast",
    "quantile_contrast",
    "random_runs_to_match",
    "random_search_curve",
    "regression_contrast",
    "saltelli_design",
    "score_curves",
    "shapley",
    "sobol_indices",
    "synthetic_noise",
]
