"""Bundled simulators."""
