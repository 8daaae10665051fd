"""Samplers and optimisers, as pure functions that pass through ``jit`` and ``vmap``."""

from jaxcal.samplers.annealing import rd_smc
from jaxcal.samplers.approximate import ABCResult, Stop, abc_smc, rejection_abc
from jaxcal.samplers.hamiltonian import BlackJAXMove, Hamiltonian
from jaxcal.samplers.moves import ChainKernel, Move, RandomWalk, Stage, StepInfo
from jaxcal.samplers.numpyro_models import from_numpyro
from jaxcal.samplers.optimisers.box import Optimum
from jaxcal.samplers.optimisers.climbing import hill_climb
from jaxcal.samplers.optimisers.descent import gradient_descent
from jaxcal.samplers.optimisers.directions import powell
from jaxcal.samplers.summaries import marginal_mode, weighted_mean
from jaxcal.samplers.synthetic import BSLResult, bsl, synthetic_log_likelihood
from jaxcal.samplers.target import Particles, Prior
from jaxcal.samplers.tempered import SMCResult, Stages, smc
from jaxcal.samplers.weights import effective_size, resample

__all__ = [
    "ABCResult",
    "BSLResult",
    "BlackJAXMove",
    "ChainKernel",
    "Hamiltonian",
    "Move",
    "Optimum",
    "Particles",
    "Prior",
    "RandomWalk",
    "SMCResult",
    "Stage",
    "Stages",
    "StepInfo",
    "Stop",
    "abc_smc",
    "bsl",
    "effective_size",
    "from_numpyro",
    "gradient_descent",
    "hill_climb",
    "marginal_mode",
    "powell",
    "rd_smc",
    "rejection_abc",
    "resample",
    "smc",
    "synthetic_log_likelihood",
    "weighted_mean",
]
