"""Plots and pages, from plain tables and arrays. Each plot returns a matplotlib figure, made without pyplot."""

from jaxcal.report.arrays import plot_arrays
from jaxcal.report.population import plot_units
from jaxcal.report.posterior import plot_correlation, plot_influence, plot_pairs, plot_posterior
from jaxcal.report.progress import plot_failures, plot_progress, plot_rounds
from jaxcal.report.series import plot_fit, plot_residuals

__all__ = [
    "plot_arrays",
    "plot_correlation",
    "plot_failures",
    "plot_fit",
    "plot_influence",
    "plot_pairs",
    "plot_posterior",
    "plot_progress",
    "plot_residuals",
    "plot_rounds",
    "plot_units",
]
