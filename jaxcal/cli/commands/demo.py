"""``jaxcal demo``."""

from contextlib import suppress
from pathlib import Path

import typer

from jaxcal.cli.commands.calibrate import calibrate
from jaxcal.cli.commands.export import export
from jaxcal.cli.commands.predict import predict
from jaxcal.cli.commands.validate import validate
from jaxcal.cli.options import Budget, Out, Seed, Workers
from jaxcal.errors import JaxcalError

_MODEL = '''"""The demo's simulator. Put your own in its place."""

from jaxcal.examples import braking


def simulate(p, conditions):
    """From {"gap0": 40.2, ...} to {"time": ..., "ego_speed": ..., ...}."""
    return braking.simulate(p | {"ego_speed0": p["ego_speed0"] + conditions["faster_by"]})
'''

_STUDY = """# Emergency braking behind a car that brakes. Edit this file, then run it again with
#     jaxcal calibrate study.toml --out .
# Runs that are already in this folder are used again.

budget = 200  # the most simulator runs
seed = 0

[simulator]
python = "model.py:simulate"

[parameters]  # [low, high], a number that fixes the parameter, or a prior
{parameters}

[[experiment]]
file = "synthetic_track.csv"  # simulated with effects that the model lacks, and with sensor noise
{log}

[[experiment]]
file = "synthetic_repeat.csv"  # the same test once more
role = "validation"  # held out for: jaxcal validate
{log}

[[scenario]]  # for: jaxcal predict
name = "as tested"

[[scenario]]
name = "2 km/h faster"
conditions = {{ faster_by = 2 }}

[quantities]
least_gap = "min(gap)"
under_2_m = "least_gap < 2"
"""

_LOG = """time = "time"
channels = {channels}
conditions = {{ faster_by = 0 }}  # km/h
units = {{ {units} }}  # the simulator's; the file's are in its header"""


def demo(out: Out = Path("demo"), budget: Budget = None, workers: Workers = None, seed: Seed = None) -> None:
    """Calibrate the bundled braking simulator, validate it, predict with it and export it.

    The track records are synthetic. They are written to DIR with the simulator and a study.toml that you can edit.
    """
    from jaxcal.cli.terminal import command, say

    files = _demo_files()
    for name, text in files.items():
        if (out / name).exists() and (out / name).read_text("utf-8", "replace") != text:
            raise JaxcalError(
                f"{out / name} is not the demo's own, and is left as it is. Choose another folder with --out, "
                f"or run your edited study with: {command('calibrate', out / 'study.toml', '--out', out)}"
            )
    out.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (out / name).write_text(text, "utf-8")
    say(f"Calibrating an emergency-braking simulator against a synthetic track record: {out / 'study.toml'}")
    calibrate(study := out / "study.toml", out, budget, workers, seed)
    for step in (validate, predict):
        say(f"\n{command(step.__name__, study, '--out', out)}", style="bold")
        with suppress(typer.Exit):  # a failed validation is an outcome of the demo like any other
            step(study, out, workers=workers, seed=seed)
    say(f"\n{command('export', study, '--out', out)}", style="bold")
    export(study, out)


def _demo_files() -> dict[str, str]:
    import json

    import pandas as pd

    from jaxcal.examples import braking

    units = {"time": "s", **braking.UNITS}
    study = _STUDY.format(
        parameters="\n".join(
            f'{name} = {{ prior = "normal", mean = {braking.NOMINAL[name]:g}, sd = {braking.PRIOR_SD[name]:g}, '
            f"bounds = [{low:g}, {high:g}] }}"
            for name, (low, high) in braking.BOUNDS.items()
        ),
        log=_LOG.format(
            channels=json.dumps(braking.CHANNELS),
            units=", ".join(f'{name} = "{unit}"' for name, unit in braking.UNITS.items()),
        ),
    )
    files = {"study.toml": study, "model.py": _MODEL}
    for seed, name in enumerate(("synthetic_track.csv", "synthetic_repeat.csv")):
        record = pd.DataFrame(braking.track_record(seed)).rename(columns=lambda name: f"{name} [{units[name]}]")
        files[name] = record.to_csv(index=False, float_format="%.3f", lineterminator="\n")
    return files
