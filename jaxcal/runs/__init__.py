"""Simulator adapters, workers and the run store."""
