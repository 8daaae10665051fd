"""``jaxcal fit``."""

from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, Seed, StudyFile, Workers
from jaxcal.errors import JaxcalError


def fit(
    study: StudyFile, out: Out = DEFAULT_OUT, budget: Budget = None, workers: Workers = None, seed: Seed = None
) -> None:
    """Find the parameters that match the data best.

    Every run is kept in DIR, so the same command resumes a study, and a larger budget continues it.
    """
    from jaxcal.cli.study_file import load_study

    setup = load_study(study, budget=budget, workers=workers, seed=seed)
    if setup.simulator is None:
        raise setup.cannot_start()
    if setup.budget is None:
        raise JaxcalError(f"A fit needs a number as its budget. Give one in {study}, or with --budget.")
    from jaxcal.cli.outputs import deliver

    deliver(setup.fit(store=out), setup, out)
