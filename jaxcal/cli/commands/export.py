"""``jaxcal export``."""

from jaxcal.cli.options import DEFAULT_OUT, EXPORTED, Calibrated, StudyFile


def export(study: StudyFile, out: Calibrated = DEFAULT_OUT) -> None:
    """Write the best values in the simulator's own files.

    DIR/calibrated gets a program's filled templates or an FMU's parameter set, and parameters.json.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import say, show_notes, showing_warnings

    setup = load_study(study)
    from jaxcal.cli.standing import completed, watching
    from jaxcal.workflow.fitted.cautions import cautions_of
    from jaxcal.workflow.result.export import NOT_PHYSICAL

    with showing_warnings(), watching(setup, out):
        result = setup.result(out)
        for path in result.export(out / EXPORTED, workers=setup.workers, timeout=setup.timeout):
            say(f"Exported: {path}")
    completed("Export", f"The best values are in the folder {EXPORTED}.", "good", setup, out)
    show_notes(one.text for one in cautions_of(result, NOT_PHYSICAL))
