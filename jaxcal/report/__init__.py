"""Plots and pages, from plain tables and arrays."""
