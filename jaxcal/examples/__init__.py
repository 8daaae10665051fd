"""Bundled simulators."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["braking", "climb", "fuel", "toy"])[0]
