"""An LG M50 cell at constant current, by two of PyBaMM's models with the parameters of Chen et al. (2020)."""

from functools import cache

import numpy as np
import pybamm

NAMES = {
    "D_negative": "Negative particle diffusivity [m2.s-1]",
    "D_positive": "Positive particle diffusivity [m2.s-1]",
    "share_negative": "Negative electrode active material volume fraction",
    "share_positive": "Positive electrode active material volume fraction",
    "R_contact": "Contact resistance [Ohm]",
}


@cache
def built(model):
    values = pybamm.ParameterValues("Chen2020")
    values.update(dict.fromkeys([*NAMES.values(), "Current function [A]"], "[input]"))
    return pybamm.Simulation(model({"contact resistance": "true"}), parameter_values=values)


def discharge(model, p, current):
    """The run stops at the cut-off voltage, as the test did."""
    inputs = {NAMES[name]: value for name, value in p.items()} | {"Current function [A]": current}
    time = np.linspace(0, 6 * 3600 / current, 601)
    solution = built(model).solve([0, time[-1]], t_interp=time, inputs=inputs)
    return {"time": solution.t, "voltage": solution["Voltage [V]"].entries}


def spm(p, conditions):
    return discharge(pybamm.lithium_ion.SPM, p, conditions["current"])


def spme(p, conditions):
    return discharge(pybamm.lithium_ion.SPMe, p, conditions["current"])
