"""Priors, noise models, bases and kernel densities."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["bases", "kde", "kernels"])[0]
