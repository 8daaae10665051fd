"""``jaxcal calibrate``."""

from pathlib import Path

from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, Seed, StudyFile, Workers


def calibrate(
    study: StudyFile, out: Out = DEFAULT_OUT, budget: Budget = None, workers: Workers = None, seed: Seed = None
) -> None:
    """Find the parameters and their uncertainty.

    Every run is kept in DIR, so the same command resumes a study, and a larger budget continues it.
    """
    run_study("calibrate", study, out, budget=budget, workers=workers, seed=seed)


def run_study(goal: str, study: Path, out: Path, **overrides: int | None) -> None:
    """Fit or calibrate. Each step imports what it needs, so that a fault in the study file is reported at once."""
    from jaxcal.cli.standing import watching
    from jaxcal.cli.study_file import load_study

    setup = load_study(study, need_data=True, **overrides)
    with watching(setup, out):
        result = setup.fit(store=out) if goal == "fit" else setup.calibrate(store=out)
    from jaxcal.cli.delivery import deliver

    deliver(result, setup, out)
