"""Weights on the path simplex."""
