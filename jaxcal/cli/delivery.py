"""What a finished study leaves in its folder and on the terminal."""

import json
from pathlib import Path
from typing import Any

from jaxcal.cli import standing
from jaxcal.cli.options import EXPORTED
from jaxcal.cli.own_files import own_file, own_path, save_table, take_away
from jaxcal.cli.result_files import write_result
from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import say, show_files, show_frame, show_notes, showing_warnings
from jaxcal.data.files import read_json, to_json
from jaxcal.workflow.axes import among
from jaxcal.workflow.fitted.cautions import cautions_of, labels
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.export import withdraw_export
from jaxcal.workflow.result.files import result_json
from jaxcal.workflow.result.text import estimates, headline
from jaxcal.workflow.study.provenance import shown_path

_DERIVED_FILES = ["validation.html", "validation.csv", "predictions.html", "predictions.csv", "quantities.csv"]
_DERIVED_FILES += ["intervals.csv", "suggestions.csv"]


def deliver(result: FitResult, study: StudySetup, out: Path) -> None:
    """Show a result, and write its files. The report is written last, since it is the slowest."""
    result.settings.update({"study_file": shown_path(study.path), "units": study.units})
    content = result_json(result)
    if _fingerprint(json.dumps(read_json(own_path(out, "result.json")))) != _fingerprint(to_json(content)):
        _withdraw_derived_files(result, study, out)
    numbers = write_result(content, out)
    with own_file(out, "result.npz") as path:
        result.save(path)
    if isinstance(result, CalibrationResult):
        save_table(result.draws, out, "draws.csv")
    else:
        take_away(out, "draws.csv")  # an earlier calibration's draws do not belong to this result

    say(headline(result), style="bold")
    show_frame(estimates(result).reset_index(names="parameter"))
    show_notes(result.verdict)
    with own_file(out, "report.html") as path:
        show_files(Report=result.report(path, x=among(study.x, result.series, result.logged_inputs)), Numbers=numbers)
    done = "Calibrated" if isinstance(result, CalibrationResult) else "Fitted, without uncertainty,"
    cautions = labels(cautions_of(result))
    outcome = f"{done} in {result.n_runs:,} runs.{f' Cautions: {cautions}.' * bool(cautions)}"
    standing.completed(standing.CALIBRATION, outcome, "caution" if cautions else "good", study, out)


def _fingerprint(text: str) -> list[Any]:
    """What tells one ``result.json`` from another. A finished study that is run again gives the same."""
    content = json.loads(text, parse_constant=lambda _: None)
    return [*map(content.get, ("best", "parameters", "findings")), content.get("settings", {}).get("identity")]


def _withdraw_derived_files(result: FitResult, study: StudySetup, out: Path) -> None:
    """Remove what was made from the previous result, lest an old validation or export pass for the new one."""
    standing.superseded(out)
    if removed := [name for name in _DERIVED_FILES if take_away(out, name)]:
        say(f"These files rested on the earlier result, and were removed: {', '.join(removed)}")
    with showing_warnings():
        withdraw_export(result, out / EXPORTED, study.simulator)
