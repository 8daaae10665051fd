"""A result as a report, section by section, and as a notebook cell."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal.data.arrays import elements, owners
from jaxcal.data.axis import TIME
from jaxcal.data.files import PathName
from jaxcal.problem.scores import EXPLAINED, HEADINGS
from jaxcal.report import tables
from jaxcal.report.page import Block, Code, Facts, Notice, Plot, Section, Table, render_fragment, write_page
from jaxcal.report.posterior import MAX_PAIRED
from jaxcal.report.series import LOOPS, Key, analyse_series, split
from jaxcal.workflow.axes import Against
from jaxcal.workflow.fitted import CalibratedModel, FittedModel
from jaxcal.workflow.large_arrays import large_arrays, one_row_each
from jaxcal.workflow.result.files import TARGET_COLUMNS
from jaxcal.workflow.result.plots import MAX_PLOTTED, free_names, labelled, plots, plotted_names
from jaxcal.workflow.result.text import best_label, estimates, has_posterior, is_confirmed
from jaxcal.workflow.sentences import format_value

# Past these, the report draws the channels that fit worst. Its tables and `result.plot` hold them all.
MAX_FIT_PANELS, MAX_RESIDUAL_ROWS = 40, 8
MAX_FAILURES_LISTED, MAX_OUTLIERS_LISTED = 5, 12
# Panels in one figure, which a printer never splits.
FIT_PANELS, RESIDUAL_ROWS, MARGINALS = 4, 4, 12

Plots = dict[str, partial[Figure]]


def write_report(result: FittedModel, path: PathName, x: Against = None) -> Path:
    """Write the report: one HTML file, with no script and no link to anything outside it."""
    title = "Calibration report" if has_posterior(result) else "Fit report"
    counts = {
        "free parameter": len(free_names(result)),
        "experiment": result.channels["experiment"].nunique(dropna=False),
        "channel": result.channels["channel"].nunique(),
        "measured sample": len(result.series),
    }
    subtitle = " · ".join(f"{count:,} {thing}{'s' * (count != 1)}" for thing, count in counts.items())
    return write_page(path, title, sections(result, x), subtitle=subtitle)


def notebook_html(result: FittedModel) -> str:
    """The verdict and the parameter table."""
    return render_fragment([*verdict_blocks(result), *parameter_blocks(result)])


def sections(result: FittedModel, x: Against = None) -> list[Section]:
    plot = plots(result)
    series = plot["fit"].keywords["series"]
    scalar, alone = series["time"].isna(), ~series.duplicated(["experiment", "channel"], keep=False)
    parts = split(series)
    found = {
        "Verdict": verdict_blocks(result),
        "Parameters": [*parameter_blocks(result), *_arrays(plot)],
        "Units": _units(result, plot),
        "Fit": _fit(result, series, parts, plot),
        "Loops": _loops(result, x) if x else [],
        "Scalar targets": _targets(result, series[scalar]),
        "Residuals": [] if alone.all() else _residuals(result, series[~alone], plot),
    }
    if has_posterior(result):
        found["Prior and posterior"] = _marginals(result, plot)
        found["Pairs"] = _pairs(result, plot)
        found["Sensitivity"] = _sensitivity(plot)
        found["Emulator's error"] = _emulator(result, plot)
    found["Progress"] = _progress(result, plot)
    found["Failed runs"] = _failures(result, plot)
    found["To repeat the study"] = _how_to_repeat(result)
    return [Section(title, blocks) for title, blocks in found.items()]


def verdict_blocks(result: FittedModel) -> list[Block]:
    tiles = {
        "best s-RMSE": result.loss,
        "simulator runs": result.n_runs,
        "failed": result.n_failed,
        "converged": result.converged,
    }
    sure = result.converged and (is_confirmed(result) or "population" in result.settings)
    notice = [Notice(first, result.verdict[1:], "plain" if sure else "caution") for first in result.verdict[:1]]
    return [*notice, Facts(tiles, tiles=True)]


def parameter_blocks(result: FittedModel) -> list[Block]:
    best = best_label(result)
    table = estimates(result, result.parameters["kind"] != "unit").rename_axis("parameter")
    if not table["note"].any():
        table = table.drop(columns="note")
    caption = f"These are the values of the {best}. A fit does not say how sure they are; a calibration does."
    if has_posterior(result):
        caption = f"The table gives the {best} and the draws, of which 90% lie between the 5% and 95% columns."
        caption += _doubt(result)
        found = result.parameters[~result.parameters["fixed"]].dropna(subset="low")
        found = found[found["kind"] != "periodic"]
        if ((found["best"] < found["low"]) | (found["best"] > found["high"])).any():
            caption += f" The {best} can lie outside, because the posterior's highest point need not be in its middle."
    else:
        table.insert(1, "prior", _priors(result)["prior"])
    if large_arrays(result.settings):
        caption += " An array's row gives the range over its elements, which result.parameters lists."
    return [Table(table, caption)]


def _units(result: FittedModel, plot: Plots) -> list[Block]:
    if "units" not in plot:
        return []
    table, cells = estimates(result, by_element=True), {}
    shown = table[best_label(result)]
    shown = shown + " (" + table["5%"] + " to " + table["95%"] + ")" if has_posterior(result) else shown
    for unit, labels in result.settings["population"]["units"].items():
        cells[unit] = {name: shown[label] for name, label in labels.items()}
    caption = "Each unit has its best value. A unit whose tests say little is drawn towards the centre."
    caption += f" The intervals hold 90% of the draws.{_doubt(result)}" * has_posterior(result)
    return [Plot(plot["units"](), caption), Table(pd.DataFrame(cells).T.rename_axis("unit"))]


def _priors(result: FittedModel) -> pd.DataFrame:
    """Each parameter's prior, and its best value in every digit."""
    table = result.parameters[["prior"]].assign(digits=pd.Series(elements(result.best), dtype=object).map(str))

    def of_array(heading: str, labels: list[str]) -> str:
        if heading == "prior":
            return table.at[labels[0], "prior"] if table.loc[labels, "prior"].nunique() == 1 else "one for each element"
        return "see result.best"

    return one_row_each(table, result.settings, of_array)


def _arrays(plot: Plots) -> list[Block]:
    arrays = plot["arrays"].keywords["arrays"].items() if "arrays" in plot else ()
    figures = [plot["arrays"](arrays=dict(chunk)) for chunk in _chunks(list(arrays)[:MAX_FIT_PANELS], 3)]
    return _captioned(figures, "A vector is drawn along its index, and a matrix as a map.")


def _fit(result: FittedModel, series: pd.DataFrame, parts: dict[Key, pd.DataFrame], plot: Plots) -> list[Block]:
    shown, remark = _worst(parts, MAX_FIT_PANELS, "fit")
    figures = [plot["fit"](series=pd.concat(chunk)) for chunk in _chunks(shown, FIT_PANELS)]
    caption = "The best run is drawn over the measurements."
    if not is_confirmed(result):
        caption = "The line is the emulator's prediction at its best point, which no run of the simulator confirms."
    if "low" in series:
        caption += " The band is where 90% of new measurements should fall, given the posterior and the noise."
        caption += _doubt(result)
    table = _table(
        tables.fit_table(labelled(result.channels), series),
        f"RMSE is in each channel's own units{', without the outliers' * bool(len(result.outliers))}. The s-RMSE "
        "scales the channels by their spread, and combines them.",
    )
    scores = _table(result.scores.rename(columns=HEADINGS), f"These are the {best_label(result)}'s scores. {EXPLAINED}")
    return [*_captioned(figures, caption + remark), table, scores, *_outliers(result)]


def _outliers(result: FittedModel) -> list[Block]:
    table, axes = result.outliers[:MAX_OUTLIERS_LISTED], result.axes
    places = [axes.get(name, TIME).place(time) for name, time in zip(table["experiment"], table["time"], strict=True)]
    table = table[["experiment", "channel"]].assign(**{"outlier at": places, "value": table["value"]})
    which = "the" if len(table) == len(result.outliers) else f"the first {len(table)} of the"
    return [_table(table, f"These are {which} samples that were set aside.")] if len(table) else []


def _loops(result: FittedModel, x: Against) -> list[Block]:
    plot = plots(result, x)["fit"]
    loops = {key: part for key, part in split(plot.keywords["series"]).items() if part["x"].iloc[0]}
    shown, remark = _worst(loops, MAX_FIT_PANELS, "fit")
    return _captioned([plot(series=pd.concat(chunk)) for chunk in _chunks(shown, FIT_PANELS)], LOOPS + remark)


def _targets(result: FittedModel, series: pd.DataFrame) -> list[Block]:
    table = series.filter(TARGET_COLUMNS).reset_index(drop=True)
    caption = "A new measurement should fall between low and high with a probability of 90%." + _doubt(result)
    caption *= "low" in table
    return [_table(table.rename(columns={"channel": "target"}), caption)] if len(table) else []


def _residuals(result: FittedModel, series: pd.DataFrame, plot: Plots) -> list[Block]:
    if (result.channels["residual"] == "scatter").all():
        return []  # one run of a random simulator is not meant to follow the log
    analyses, timed = analyse_series(series), result.channels[result.channels["samples"] > 1]
    shown, remark = _worst(split(series), MAX_RESIDUAL_ROWS, "residuals")
    figures = [plot["residuals"](series=pd.concat(chunk), analyses=analyses) for chunk in _chunks(shown, RESIDUAL_ROWS)]
    caption = (
        "A trend that follows events in the signal points to something that the model misses. Bars outside the grey "
        "strip show memory, which a sensor's noise can have too: the autocorrelation (ACF) says how long it lasts, "
        "and the partial one (PACF) how many samples back it reaches."
    )
    table = _table(
        tables.residual_table(analyses).join(timed.filter(["residual"]).reset_index(drop=True)),
        "A small whiteness p (Ljung–Box) speaks against independent noise, and a small unit-root p (augmented "
        "Dickey–Fuller) against a drift. A sensor's noise may be correlated, and the verdict allows for that.",
    )
    return [*_captioned(figures, caption + remark), table]


def _marginals(result: CalibratedModel, plot: Plots) -> list[Block]:
    if (draws := plot["posterior"].keywords.get("draws")) is None:
        return []
    figures = [plot["posterior"](draws=draws[chunk]) for chunk in _chunks(list(draws), MARGINALS)]
    caption = (
        "The bar above a panel is the prior's range, with the posterior's 90% interval in blue. The panel zooms in "
        "where that is narrow. If a posterior follows its prior, the data say little about that parameter alone."
    )
    if draws.shape[1] == MAX_PLOTTED < len(free_names(result)):
        caption += f" The plots show the {draws.shape[1]} parameters that the data narrow most."
    return _captioned(figures, caption)


def _pairs(result: CalibratedModel, plot: Plots) -> list[Block]:
    if "pairs" not in plot:
        return []
    caption = (
        f"The panels show the draws and their rank correlation, and the diamond is the {best_label(result)}. Where the "
        "draws form a line, the data fix a combination of the two better than either."
    )
    if len(plotted_names(result)) <= MAX_PAIRED:
        return [Plot(plot["pairs"](), caption)]
    return [
        Plot(plot["correlation"](), "Each cell is the rank correlation between the draws of two parameters."),
        Plot(plot["pairs"](), f"{caption} These are the {MAX_PAIRED} most correlated parameters."),
    ]


def _sensitivity(plot: Plots) -> list[Block]:
    caption = (
        "Each cell is how far a channel's whole record moves, in noise standard deviations, when one parameter moves "
        "by one posterior standard deviation. The darkest cell of a row is the channel that responds most."
    )
    return [Plot(plot["sensitivity"](), caption)] if "sensitivity" in plot else []


def _emulator(result: CalibratedModel, plot: Plots) -> list[Block]:
    blocks: list[Block] = []
    if "emulator" in plot:
        blocks.append(Plot(plot["emulator"](), "Each point is a round of new runs, made where the posterior was."))
    if (result.channels["emulator_error"] > 0).any():
        where = "across the whole design" if _has(result, "one_emulator") else "near the posterior"
        caption = (
            f"The error is that at one sample, on held-out runs {where}. Even a small ratio can matter in a long "
            "record, because an emulator's errors do not average out as noise does."
        )
        blocks.append(_table(tables.emulator_table(labelled(result.channels)), caption))
    return blocks


def _progress(result: FittedModel, plot: Plots) -> list[Block]:
    if "progress" not in plot:
        return []
    caption = "Each point is the s-RMSE of a run, coloured by its phase."
    if len(result.outliers):
        caption += " Here the outliers are counted too."
    if has_posterior(result):
        caption += " Runs that map the posterior need not improve on the best."
    return [Plot(plot["progress"](), caption), Table(tables.phase_table(result.run_log))]


def _failures(result: FittedModel, plot: Plots) -> list[Block]:
    if not result.n_failed:
        return ["No run failed among those that the result lists."]
    failures = result.run_log[result.run_log["status"] != "ok"]
    listed = failures.iloc[:MAX_FAILURES_LISTED]
    runs = result.runs.filter(plotted_names(result))
    spreads = (runs.std(numeric_only=True) / 10).reindex(runs.columns)
    inputs = pd.DataFrame(
        {f"run {run}": list(map(format_value, runs.astype(object).loc[run], spreads)) for run in listed.index},
        runs.columns.rename("parameter"),
    )
    which = "failed runs" if len(listed) == len(failures) else f"first {len(listed)} failed runs"
    examples = failures[failures["detail"].fillna("") != ""].drop_duplicates("status")
    return [
        Table(tables.failure_table(failures)),
        *_captioned(
            [plot["failures"]()] if "failures" in plot else [],
            "Failures that gather at one end of a range suggest inputs that the simulator cannot take.",
        ),
        Table(inputs, f"These are the inputs of the {which}. Those of every run are in result.runs."),
        *(Code(tables.clipped(row["detail"], 3000), f"Run {run}: {row['status']}") for run, row in examples.iterrows()),
    ]


def _how_to_repeat(result: FittedModel) -> list[Block]:
    table = _priors(result).rename(columns={"digits": f"{best_label(result)}, every digit"})
    apart = owners(large_arrays(result.settings))
    start = {name: value for name, value in result.settings.get("start", {}).items() if name not in apart}
    return [
        "To repeat the study, use the same simulator, data, priors and settings on one worker. The simulator must "
        "give the same output for the same inputs and seed.",
        Facts(tables.setting_lines(result.settings | {"start": start, "input_arrays": None})),
        Table(table.rename_axis("parameter")),
    ]


def _has(result: FittedModel, kind: str) -> bool:
    return any(one.kind == kind for one in result.findings)


def _doubt(result: FittedModel) -> str:
    """A sentence to follow any statement of probability that the study does not support."""
    if _has(result, "uncalibrated"):
        return " This method's draws are no calibrated uncertainty, so the intervals are not probabilities."
    return "" if result.converged else " The study has not converged, so do not rely on the intervals."


def _worst(parts: dict[Key, pd.DataFrame], limit: int, name: str) -> tuple[list[pd.DataFrame], str]:
    """Up to ``limit`` channels in their order, and a remark if the others are left out."""
    frames = list(parts.values())
    if len(frames) <= limit:
        return frames, ""
    misfits = [(part["measured"] - part["best"]).pow(2).mean() / (part["measured"].var(ddof=0) or 1) for part in frames]
    worst = np.sort(np.argsort(misfits)[-limit:])
    remark = f' These are the {limit} of {len(frames)} channels that fit worst; result.plot("{name}") draws all.'
    return [frames[index] for index in worst], remark


def _chunks(items: Sequence[Any], size: int) -> list[list[Any]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _captioned(figures: Sequence[Figure], caption: str) -> list[Block]:
    return [Plot(figure, caption if figure is figures[0] else "") for figure in figures]


def _table(frame: pd.DataFrame, caption: str) -> Table:
    return Table(frame if frame["experiment"].nunique() > 1 else frame.drop(columns="experiment"), caption)
