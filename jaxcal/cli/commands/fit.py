"""``jaxcal fit``."""

from jaxcal.cli.commands.calibrate import run_study
from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, Seed, StudyFile, Workers


def fit(
    study: StudyFile, out: Out = DEFAULT_OUT, budget: Budget = None, workers: Workers = None, seed: Seed = None
) -> None:
    """Find the parameters that match the data best.

    Every run is kept in DIR, so the same command resumes a study, and a larger budget continues it.
    """
    run_study("fit", study, out, budget=budget, workers=workers, seed=seed)
