"""What a finished study leaves in its folder and on the terminal."""

import json
from pathlib import Path

from jaxcal.cli.study_file import StudySetup
from jaxcal.cli.terminal import say, show_table
from jaxcal.data.atomic import replacing
from jaxcal.data.export import write_table
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.saving import result_json
from jaxcal.workflow.summary import estimates


def deliver(result: FitResult, study: StudySetup, out: Path) -> None:
    """Show a result, and write its files. The report comes last, so that nothing else waits on it."""
    result.settings.update({"study_file": str(study.path), "units": study.units})
    with replacing(out / "result.json") as draft:
        draft.write_text(json.dumps(result_json(result), indent=2) + "\n")
    result.save(out / "result.npz")
    if isinstance(result, CalibrationResult):
        write_table(result.draws, out / "draws.csv")
    else:
        (out / "draws.csv").unlink(missing_ok=True)  # an earlier calibration's draws do not belong to this result

    table = estimates(result)
    table = table.loc[:, (table != "").any()]
    say(f"{result.n_runs} runs, {result.n_failed} failed. Best s-RMSE: {result.loss:.4g}", style="bold")
    show_table(["parameter", *table.columns], table.itertuples())
    for sentence in result.verdict:
        say(f"- {sentence}")
    say(f"\nReport: {result.report(out / 'report.html')}\nNumbers: {out / 'result.json'}")
