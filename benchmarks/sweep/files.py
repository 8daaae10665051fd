"""The files that the jobs read. Each is written in the current folder, and its name is returned."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.sweep import servo


def log(n_samples, name="log.csv", seed=0, stamped=False):
    table = pd.DataFrame(servo.record(n_samples, seed=seed))
    if stamped:
        table["time"] = np.datetime64("2026-03-02T10:00:00.000") + np.arange(n_samples) * np.timedelta64(10, "ms")
    table.to_csv(name, index=False, float_format="%.7g")
    return name


def study(n_samples, simulator='python = "model.py:simulate"', held_out=False):
    Path("model.py").write_text(
        f"{Path(servo.__file__).read_text('utf-8')}\n\ndef simulate(p):\n    return simulator({n_samples})(p)\n",
        "utf-8",
    )
    bounds = "".join(f"{name} = {list(ends)}\n" for name, ends in servo.BOUNDS.items())
    sections = f'[simulator]\n{simulator}\n[parameters]\n{bounds}[[experiment]]\nfile = "{log(n_samples)}"\n'
    if held_out:
        sections += f'[[experiment]]\nfile = "{log(n_samples, "repeat.csv", seed=1)}"\nrole = "validation"\n'
        sections += '[[scenario]]\nname = "as tested"\n[quantities]\npeak = "max(angle)"\n'
    Path("study.toml").write_text(sections, "utf-8")
    return "study.toml"


def runs(n_runs, n_samples):
    inputs, outputs = servo.design(n_runs, n_samples)
    columns = {"run": np.arange(n_runs)[:, None]} | {name: values[:, None] for name, values in inputs.items()} | outputs
    table = {name: np.broadcast_to(values, (n_runs, n_samples)).ravel() for name, values in columns.items()}
    pd.DataFrame(table).to_csv("runs.csv", index=False, float_format="%.7g")
    return "runs.csv"


def curves(name, n_curves, seed):
    Path(name).mkdir()
    for number, curve in enumerate(servo.records(n_curves, 500, seed)):
        pd.DataFrame(curve).to_csv(Path(name, f"{number}.csv"), index=False, float_format="%.7g")
    return name
