"""``jaxcal calibrate``."""

from jaxcal.cli.options import DEFAULT_OUT, Budget, Out, Seed, StudyFile, Workers


def calibrate(
    study: StudyFile, out: Out = DEFAULT_OUT, budget: Budget = None, workers: Workers = None, seed: Seed = None
) -> None:
    """Find the parameters and how sure they are.

    Every run is kept in DIR, so the same command resumes a study, and a larger budget continues it.
    """
    from jaxcal.cli.study_file import load_study

    setup = load_study(study, budget=budget, workers=workers, seed=seed)
    if not (setup.simulator or setup.runs or setup.emulator):
        raise setup.cannot_start()
    from jaxcal.cli.outputs import deliver
    from jaxcal.workflow.calibrate import calibrate as run

    chosen = {"method": setup.method, "runs": setup.runs, "emulator": setup.emulator}
    deliver(run(setup.simulator, store=out, **chosen, **setup.arguments), setup, out)
