"""``jaxcal export``."""

from jaxcal.cli.options import DEFAULT_OUT, Calibrated, StudyFile


def export(study: StudyFile, out: Calibrated = DEFAULT_OUT) -> None:
    """Write the best values in the simulator's own files.

    DIR/calibrated gets a program's filled templates or an FMU's parameter set, and parameters.json.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import say

    for path in load_study(study).result(out).export(out / "calibrated"):
        say(f"Exported: {path}")
