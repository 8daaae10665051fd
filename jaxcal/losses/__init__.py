"""Distances between series."""
