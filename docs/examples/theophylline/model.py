import numpy as np

HOURS = np.linspace(0, 5, 501) ** 2  # finest at the start, where the concentration rises


def simulate(p, conditions):
    """One compartment, which takes up an oral dose and loses it again, both at first order."""
    shape = (np.exp(-p["loss"] * HOURS) - np.exp(-p["uptake"] * HOURS)) * p["uptake"] / (p["uptake"] - p["loss"])
    return {"time": HOURS, "conc": conditions["Dose"] / p["volume"] * shape}
