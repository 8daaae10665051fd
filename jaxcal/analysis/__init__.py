"""Sensitivity, residuals, contrasts and trajectory scores."""
