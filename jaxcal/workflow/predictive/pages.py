"""A validation, and the predictions of some scenarios, as pages."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from jaxcal.problem.scores import EXPLAINED, HEADINGS, LOWER_LIMITED, SIGNED
from jaxcal.report.page import Block, Level, Notice, Plot, Section, Table, notices, plots_of, write_page
from jaxcal.report.series import FITS_PER_FIGURE, LOOPS, plot_fit

_MEAN_AND_BEST = "The mean is that of the runs at posterior draws. The best run has the values that export writes."


def write_validation(
    table: pd.DataFrame,
    limits: pd.DataFrame,
    series: pd.DataFrame,
    verdict: Sequence[str],
    units: Mapping[str, str],
    path: Path,
) -> None:
    """Write the page of a validation. ``series`` is :func:`drawable`, with the mean prediction as ``best``."""
    names = ["experiment", "channel"]
    outcome = table[[*names, "passed", "judged_by", "rmse_before", "rmse"]]
    outcome = outcome.rename(columns={"judged_by": "judged by", "rmse_before": "RMSE before", "rmse": "RMSE"})
    outcome["in band (%)"] = (100 * table["in_band"]).round()
    level: Level = "bad" if not table["passed"].all() else "good" if len(verdict) == 1 else "caution"
    head: list[Block] = [*notices(verdict, level), Table(outcome)]
    both = [
        table[names].assign(run=run, **{heading: table[score + ending] for score, heading in HEADINGS.items()})
        for run, ending in (("mean", ""), ("best", "_best"))
    ]
    caption = f"{_MEAN_AND_BEST} {EXPLAINED}"
    scores: list[Block] = [Table(pd.concat(both).sort_index(kind="stable", ignore_index=True), caption)]
    sections = [Section("Verdict", head), Section("Limits", [_limits(limits)]), Section("Scores", scores)]
    caption = "The dashed line is a run at the starting values. About 90% of the samples should lie in the band."
    sections += _plots(series, "Test", units, caption)
    write_page(path, "Validation report", sections)


def _limits(limits: pd.DataFrame) -> Block:
    if limits.empty:
        return "No limits were given, so each channel was judged against its 90% band."
    signs = ("≥ " if score in LOWER_LIMITED else "±" if score in SIGNED else "≤ " for score in limits["score"])
    stated = [f"{sign}{limit:.10g}" for sign, limit in zip(signs, limits["limit"], strict=True)]
    return Table(limits.assign(limit=stated), _MEAN_AND_BEST)


def write_predictions(
    series: pd.DataFrame, summary: pd.DataFrame, notes: Sequence[str], units: Mapping[str, str], path: Path
) -> None:
    """Write the page of ``jaxcal predict``. ``series`` is :func:`drawable`, with each scenario as an experiment."""
    caption = (
        "About 90% of the runs lie between low and high. The errors are those that come from making few runs. For a "
        "quantity that is true or false, the mean is its chance, and low to high is the interval of that chance. It "
        "allows for either outcome of each run that failed or has no value."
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
    write_page(path, "Predictions", sections + _plots(series, "Scenario", units, caption))


def _plots(series: pd.DataFrame, kind: str, units: Mapping[str, str], caption: str) -> list[Section]:
    """A section for each experiment, with its channels along their axis and then any loops."""

    def draw(channels: list[pd.DataFrame]) -> Figure:
        return plot_fit(pd.concat(channels), units=units, label="prediction")

    def figures(part: pd.DataFrame, caption: str) -> list[Plot]:
        channels = (rows for _, rows in part.drop(columns="experiment").groupby("channel", sort=False))
        return plots_of(channels, FITS_PER_FIGURE, draw, caption)

    return [
        Section(f"{kind}: {name}", figures(part.assign(x=""), caption) + figures(part[part["x"] != ""], LOOPS))
        for name, part in series.groupby("experiment", sort=False)
    ]
