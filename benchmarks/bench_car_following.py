"""Two real cruise controls

``jaxcal calibrate`` runs on the study files of the car-following example: the first 70% of each OpenACC log, and at
most 200 runs. The best run's parameters are then simulated over the other 30%, from its first sample. The peer's
figures are recorded: the fits by differential evolution published in the GitHub repository
TeRyZh/Segment-based-Calibration-of-Car-Following-Dynamics.
"""

import json
import runpy
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import ROOT, Row
from benchmarks.public_data import public_data
from jaxcal import read_series

EXAMPLE = ROOT / "docs/examples/car-following"
PEER = "published fit"
PUBLISHED = {"tesla": (2.498, 3.082), "bmw": (1.720, 2.109)}


def run() -> Iterator[Row]:
    simulate = runpy.run_path(str(EXAMPLE / "model.py"))["simulate"]
    with TemporaryDirectory() as scratch:
        for folder in (EXAMPLE, public_data("openacc-astazero")):
            for file in filter(Path.is_file, folder.iterdir()):
                shutil.copyfile(file, Path(scratch, file.name))
        for car, (fitted, held_out) in PUBLISHED.items():
            command = [sys.executable, "-m", "jaxcal.cli", "calibrate", f"{car}.toml", "--out", car]
            subprocess.run(command, cwd=scratch, check=True, stdout=sys.stderr)
            result = json.loads(Path(scratch, car, "result.json").read_text())
            experiment, _ = tomllib.loads((EXAMPLE / f"{car}.toml").read_text("utf-8"))["experiment"]
            rest = read_series(Path(scratch, experiment["file"]), window=(experiment["window"][1] + 0.05, None))
            error = simulate(result["best"], rest)["spacing"] - rest["spacing"]
            name = experiment["name"]
            yield Row(name, "spacing RMSE, first 70% (m)", result["channels"][0]["rmse"], PEER, fitted, "within 1%")
            yield Row(name, "spacing RMSE, other 30% (m)", np.sqrt(np.mean(error**2)), PEER, held_out)
            yield Row(name, "simulator runs", result["n_runs"], target="at most 200")
