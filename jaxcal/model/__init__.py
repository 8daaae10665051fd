"""Priors, noise models, bases and kernel densities."""
