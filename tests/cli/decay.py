"""A folder with a small simulator and its log, and a way to run commands in this process."""

import numpy as np
import pytest

from jaxcal.cli.app import main

MODEL = """
import numpy as np

def simulate(p):
    time = np.linspace(0, 4, 41)
    return {"time": time, "speed": p["size"] * np.exp(-p["rate"] * time)}
"""
STUDY = """
budget = 40
[simulator]
python = "model.py:simulate"
[parameters]
size = [5, 20]
rate = [0.1, 2]
[[experiment]]
file = "log.csv"
time = "t"
channels = { speed = "Speed_Ego" }
units = { speed = { file = "km/h", simulator = "m/s" } }
"""


def write_study(folder, study=STUDY, model=MODEL):
    """The log is of size 10 and rate 0.7, in km/h."""
    time = np.linspace(0, 4, 21)
    rows = np.c_[time, 36 * np.exp(-0.7 * time), np.where(np.arange(21) % 2, np.nan, time)]
    np.savetxt(folder / "log.csv", rows, delimiter=",", header="t,Speed_Ego,pedal", comments="")
    (folder / "model.py").write_text(model, "utf-8")
    (folder / "study.toml").write_text(study, "utf-8")
    return folder / "study.toml"


def run(*arguments):
    """The exit code of a command."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code
