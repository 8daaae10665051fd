"""``jaxcal validate``."""

import typer

from jaxcal.cli.options import DEFAULT_OUT, Calibrated, Runs, Seed, StudyFile, Workers
from jaxcal.errors import JaxcalError

_FAILED = 3


def validate(
    study: StudyFile, out: Calibrated = DEFAULT_OUT, runs: Runs = 30, workers: Workers = None, seed: Seed = None
) -> None:
    """Test a calibration on logs that it has not seen.

    These are the experiments with role = "validation". If there are none, each experiment is left out in turn.
    The exit code is 3 if the model fails.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import show_files, show_frame, show_notes

    setup = load_study(study, workers=workers, seed=seed)
    from jaxcal.cli.follow_up import calibration
    from jaxcal.cli.own_files import own_file, save_table
    from jaxcal.cli.standing import completed
    from jaxcal.workflow.axes import among

    if not setup.held_out and (len(setup.experiments) < 2 or setup.simulator is None):
        raise JaxcalError(f'{study} holds out no test. Add an [[experiment]] with role = "validation".')
    with calibration(setup, out) as (result, running):
        check = result.validate(setup.held_out or None, accept=setup.accept, n_runs=runs, **running)
    show_frame(check.table.loc[:, :"rmse_best"])
    show_notes(check.verdict)
    scores = save_table(check.table, out, "validation.csv")
    with own_file(out, "validation.html") as path:
        show_files(Report=check.report(path, x=among(setup.x, check.series, check.logged_inputs)), Scores=scores)
    level = "bad" if not check.passed else "caution" if len(check.verdict) > 1 else "good"
    completed("Validation", check.verdict[0] + " Its page has cautions." * (level == "caution"), level, setup, out)
    if not check.passed:
        raise typer.Exit(_FAILED)
