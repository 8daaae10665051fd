"""``jaxcal calibrate``."""

from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, Seed, StudyFile, Workers


def calibrate(
    study: StudyFile, out: Out = DEFAULT_OUT, budget: Budget = None, workers: Workers = None, seed: Seed = None
) -> None:
    """Find the parameters and their uncertainty.

    Every run is kept in DIR, so the same command resumes a study, and a larger budget continues it.
    """
    from jaxcal.cli.study_file import load_study

    setup = load_study(study, budget=budget, workers=workers, seed=seed)
    from jaxcal.cli.standing import watching

    with watching(setup, out):
        result = setup.calibrate(store=out)
    from jaxcal.cli.delivery import deliver

    deliver(result, setup, out)
