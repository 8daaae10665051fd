"""How often the default 90% intervals hold the truth.

`simulation_based_calibration` on a damped approach, y = c + a exp(-k t) at 150 times, with truths drawn from the box.
Each of 200 data sets gets a budget of 60 runs, and the calibration is told nothing about the noise. With 200 data
sets, chance alone moves a parameter's coverage by about 2 points. A false alarm is a finding of outliers or of model
error in one of those data sets, which have neither.
"""

from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks.harness import Row

TIME = np.linspace(0, 6, 150)
BOUNDS = {"a": (1.0, 3.0), "k": (0.4, 2.0), "c": (-1.0, 1.0)}


def approach(p: dict) -> dict:
    return {"time": TIME, "y": p["c"] + p["a"] * np.exp(-p["k"] * TIME)}


def run() -> Iterator[Row]:
    template = approach(dict.fromkeys(BOUNDS, 1.0))
    for case, rho in (("white noise", 0.0), ("AR(1) noise, correlation 0.8", 0.8)):
        noise = jaxcal.Noise(sd=0.08, rho=rho)
        check = jaxcal.simulation_based_calibration(
            approach, BOUNDS, template, noise=noise, n_datasets=200, budget=60, progress=False
        )
        for name, share in check.coverage().items():
            yield Row(case, f"coverage of {name}, %", 100 * share, target="85 to 95")
        alarms = [bool(kinds & {"outliers", "model_error", "unexplained"}) for kinds in check.findings]
        yield Row(case, "false alarms, %", 100 * np.mean(alarms), target="5 or less")
        yield Row(case, "runs for each data set", check.n_runs / len(check.ranks))
