"""Simulator adapters, workers and the run store."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["records", "store"])[0]
