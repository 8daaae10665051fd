"""A validation, and the predictions of some scenarios, as pages."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcal.report.page import Block, Notice, Plot, Section, Table, write_page
from jaxcal.report.series import plot_fit

if TYPE_CHECKING:
    from jaxcal.workflow.predictive.validation import Validation

_PANELS = 4  # in one figure, which a printer never splits
_ERRORS = {"rmse_before": "RMSE before", "rmse": "RMSE", "bias": "bias", "max_error": "largest error"}
_STANDARDS = {"nmbe": "NMBE (%)", "cv_rmse": "CV(RMSE) (%)", "nse": "NSE", "kge": "KGE", "iso_18571": "ISO/TS 18571"}


def write_validation(check: "Validation", path: Path) -> None:
    table, names = check.table, ["experiment", "channel"]
    errors = table[[*names, "passed", *_ERRORS]].rename(columns=_ERRORS)
    errors["in band (%)"], errors["judged by"] = (100 * table["in_band"]).round(), table["judged_by"]
    level: Any = "bad" if not check.passed else "good" if len(check.verdict) == 1 else "caution"
    scores = [
        Table(
            errors, "The errors are the mean prediction's, in each channel's units. Bias is predicted minus measured."
        ),
        Table(
            table[[*names, *_STANDARDS]].rename(columns=_STANDARDS),
            "The first two are best at 0, and the others at 1. NMBE counts measured minus predicted, as ASHRAE does.",
        ),
    ]
    caption = "The dashed line is a run at the starting values. About 90% of the samples should lie in the band."
    sections = [Section("Verdict", [Notice(check.verdict[0], check.verdict[1:], level)]), Section("Scores", scores)]
    for name, part in check.series.groupby("experiment", sort=False):
        sections.append(Section(f"Test: {name}", _plots(part.drop(columns="experiment"), check.units, caption)))
    write_page(path, "Validation report", sections)


def write_predictions(
    bands: pd.DataFrame, summary: pd.DataFrame, notes: Sequence[str], units: Mapping[str, str], path: Path
) -> None:
    """Write the page of ``jaxcal predict``. Both tables have a column ``scenario``."""
    caption = (
        "About 90% of the runs lie between low and high. The errors are those that come from making few runs. For a "
        "quantity that is true or false, the mean is its chance, and low to high is the interval of that chance."
    )
    shown = summary.rename(columns=lambda name: name.replace("_", " "))
    sections = [
        Section("Cautions", [Notice(note) for note in notes]),
        Section("Quantities", [Table(shown, caption)] if len(shown) else []),
    ]
    caption = (
        "Every band holds the parameters' uncertainty. That of a measured channel also holds the noise and the model "
        "error that the calibration learnt."
    )
    for name, part in bands.groupby("scenario", sort=False):
        sections.append(Section(f"Scenario: {name}", _plots(part.assign(measured=float("nan")), units, caption)))
    write_page(path, "Predictions", sections)


def _plots(series: pd.DataFrame, units: Mapping[str, str], caption: str) -> list[Block]:
    figures = series.rename(columns={"mean": "best"}).groupby(pd.factorize(series["channel"])[0] // _PANELS)
    return [Plot(plot_fit(part, units=units, label="prediction"), "" if i else caption) for i, part in figures]
