"""``jaxcal demo``."""

from pathlib import Path

from jaxcal.cli.commands.calibrate import calibrate
from jaxcal.cli.options import Budget, Out, Seed, Workers
from jaxcal.errors import JaxcalError

_MODEL = '''"""The demo's simulator. Put your own in its place."""

from jaxcal.examples import braking


def simulate(p):
    """From {"gap0": 40.2, ...} to {"time": ..., "ego_speed": ..., ...}."""
    return braking.simulate(p)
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
time = "time"
channels = {channels}

[experiment.units]  # the simulator's units; the file's are in its header
{units}
"""


def demo(out: Out = Path("demo"), budget: Budget = None, workers: Workers = None, seed: Seed = None) -> None:
    """Calibrate the bundled braking simulator.

    The track record is synthetic. It is written to DIR with the simulator and a study.toml that you can edit.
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
    calibrate(out / "study.toml", out, budget, workers, seed)


def _demo_files() -> dict[str, str]:
    import json

    import pandas as pd

    from jaxcal.examples import braking

    units = {"time": "s", **braking.UNITS}
    record = pd.DataFrame(braking.track_record()).rename(columns=lambda name: f"{name} [{units[name]}]")
    study = _STUDY.format(
        parameters="\n".join(
            f'{name} = {{ prior = "normal", mean = {braking.NOMINAL[name]:g}, sd = {braking.PRIOR_SD[name]:g}, '
            f"bounds = [{low:g}, {high:g}] }}"
            for name, (low, high) in braking.BOUNDS.items()
        ),
        channels=json.dumps(braking.CHANNELS),
        units="\n".join(f'{name} = "{unit}"' for name, unit in braking.UNITS.items()),
    )
    track = record.to_csv(index=False, float_format="%.3f", lineterminator="\n")
    return {"study.toml": study, "model.py": _MODEL, "synthetic_track.csv": track}
