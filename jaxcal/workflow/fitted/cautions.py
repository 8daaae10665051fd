"""Cautions: the findings that weaken whatever rests on a result. Every later page, file and command repeats them."""

import warnings
from collections.abc import Iterable, Sequence

from jaxcal.runs.records import Run
from jaxcal.workflow.findings import Finding, of_kind
from jaxcal.workflow.fitted import FittedModel
from jaxcal.workflow.study.provenance import without_folders


def cautions_of(result: FittedModel, about_model_error: str | None = "") -> list[Finding]:
    """The cautions of a fit or calibration.

    ``about_model_error`` says what model error means for the work at hand. With None, model error needs no caution.
    """
    found = of_kind(result.findings, "out_of_reach", "uncalibrated", "unconfirmed")
    if not result.converged:
        state = "The fit had not converged." if result.kind == "fit" else "The calibration had not settled."
        reasons = (one.text for one in of_kind(result.findings, "not_converged", "too_few_runs"))
        found.append(Finding("unsettled", " ".join([state, *reasons])))
    if result.n_failed:
        text = f"{result.n_failed} of the {result.kind}'s {result.n_runs} runs failed. Its report shows where."
        found.append(Finding("failed_runs", text))
    has_model_error = of_kind(result.findings, "model_error") or "more than noise" in {*result.channels["residual"]}
    if has_model_error and about_model_error is not None:
        text = f"The model misses the data by more than noise. {about_model_error}"
        found.append(Finding("model_error", text.strip()))
    return found


def failures_among(runs: Sequence[Run], subject: str) -> list[Finding]:
    """A caution if any of the runs behind a prediction failed."""
    if not (failures := [run.failure for run in runs if run.failure]):
        return []
    text = (
        f"{len(failures)} of the {len(runs)} runs of {subject} failed, and are left out. If they are the extreme ones, "
        f"its bands and intervals are too narrow. The first: {without_folders(failures[0].message)}"
    )
    return [Finding("failed_runs", text)]


def labels(cautions: Iterable[Finding]) -> str:
    """Their kinds in a few words, for a cell of a table."""
    return ", ".join(dict.fromkeys(one.kind.replace("_", " ") for one in cautions))


def warn(cautions: Iterable[Finding]) -> None:
    """Warn whoever called a method of the result."""
    for one in cautions:
        warnings.warn(one.text, stacklevel=3)
