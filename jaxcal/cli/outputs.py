"""What a finished study leaves in its folder and on the terminal."""

from pathlib import Path

from jaxcal.cli.result_files import write_result
from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import say, show_files, show_notes, show_table
from jaxcal.data.files import write_table
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.files import result_json
from jaxcal.workflow.result.text import estimates, headline


def deliver(result: FitResult, study: StudySetup, out: Path) -> None:
    """Show a result, and write its files. The report comes last, so that nothing else waits on it."""
    result.settings.update({"study_file": str(study.path), "units": study.units})
    write_result(result_json(result), out)
    result.save(out / "result.npz")
    if isinstance(result, CalibrationResult):
        write_table(result.draws, out / "draws.csv")
    else:
        (out / "draws.csv").unlink(missing_ok=True)  # an earlier calibration's draws do not belong to this result

    table = estimates(result)
    table = table.loc[:, (table != "").any()]
    say(headline(result), style="bold")
    show_table(["parameter", *table.columns], table.itertuples())
    show_notes(result.verdict)
    show_files(Report=result.report(out / "report.html"), Numbers=out / "result.json")
