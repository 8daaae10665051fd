"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.", show_default=False)]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs and the results.")]
Calibrated = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder that holds the calibration.")]
Runs = Annotated[int, typer.Option(min=2, help="Runs for each test or scenario, up to 100,000. They cost no budget.")]
Budget = Annotated[int | None, typer.Option(min=1, help="The most simulator runs. Overrides the study file.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Runs at a time. Overrides the study file.")]
Seed = Annotated[int | None, typer.Option(min=0, help="The random seed. Overrides the study file.")]

DEFAULT_OUT = Path("results")
EXPORTED = "calibrated"  # the folder within it that export fills
