"""What a finished study leaves in its folder and on the terminal."""

from pathlib import Path

from jaxcal.cli.own_files import own_file, save_table, take_away
from jaxcal.cli.result_files import write_result
from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import say, show_files, show_notes, show_table
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.files import result_json
from jaxcal.workflow.result.text import estimates, headline
from jaxcal.workflow.study.provenance import shown_path


def deliver(result: FitResult, study: StudySetup, out: Path) -> None:
    """Show a result, and write its files. The report comes last, so that nothing else waits on it."""
    result.settings.update({"study_file": shown_path(study.path), "units": study.units})
    numbers = write_result(result_json(result), out)
    with own_file(out, "result.npz") as path:
        result.save(path)
    if isinstance(result, CalibrationResult):
        save_table(result.draws, out, "draws.csv")
    else:
        take_away(out, "draws.csv")  # an earlier calibration's draws do not belong to this result

    table = estimates(result)
    table = table.loc[:, (table != "").any()]
    say(headline(result), style="bold")
    show_table(["parameter", *table.columns], table.itertuples())
    show_notes(result.verdict)
    with own_file(out, "report.html") as path:
        show_files(Report=result.report(path), Numbers=numbers)
