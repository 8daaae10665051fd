"""What weakens a result, for every page, file and command that rests on it."""

import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxcal.runs.records import Run
from jaxcal.workflow.fitted import FittedModel
from jaxcal.workflow.study.provenance import without_folders

MODEL_ERROR, FAILED_RUNS = "model error", "failed runs"
_REPEATED = ("out_of_reach", "uncalibrated", "unconfirmed")  # findings that are passed on in their own words


class Caution(NamedTuple):
    label: str  # for a cell of a table
    text: str


def cautions_of(result: FittedModel, about_model_error: str = "") -> list[Caution]:
    """Those of a fit or calibration. ``about_model_error`` says what such an error means for the work at hand."""
    found = [Caution(one.kind.replace("_", " "), one.text) for one in result.findings if one.kind in _REPEATED]
    if not result.converged:
        state = "The fit had not converged." if result.kind == "fit" else "The calibration had not settled."
        reasons = (one.text for one in result.findings if one.kind in ("not_converged", "too_few_runs"))
        found.append(Caution("unsettled", " ".join([state, *reasons])))
    if result.n_failed:
        text = f"{result.n_failed} of the {result.kind}'s {result.n_runs} runs failed. Its report shows where."
        found.append(Caution(FAILED_RUNS, text))
    if any(one.kind == "model_error" for one in result.findings) or "more than noise" in {*result.channels["residual"]}:
        found.append(Caution(MODEL_ERROR, f"The model misses the data by more than noise. {about_model_error}".strip()))
    return found


def failures_among(runs: Sequence[Run], subject: str) -> list[Caution]:
    if not (failures := [run.failure for run in runs if run.failure]):
        return []
    text = (
        f"{len(failures)} of the {len(runs)} runs of {subject} failed, and are left out. If they are the extreme ones, "
        f"its bands and intervals are too narrow. The first: {without_folders(failures[0].message)}"
    )
    return [Caution(FAILED_RUNS, text)]


def labels(cautions: Iterable[Caution]) -> str:
    return ", ".join(dict.fromkeys(one.label for one in cautions))


def warn(cautions: Iterable[Caution]) -> None:
    """Warn whoever called a method of the result."""
    for one in cautions:
        warnings.warn(one.text, stacklevel=3)
