"""Samplers and optimisers, as pure functions that pass through ``jit`` and ``vmap``."""

from jaxcal.samplers.tempered import SMCResult, smc
from jaxcal.samplers.weights import effective_size, resample

__all__ = ["SMCResult", "effective_size", "resample", "smc"]
