"""A result as a report, section by section, and as a notebook cell."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal.data.arrays import elements, owners
from jaxcal.data.files import PathName
from jaxcal.problem.scores import EXPLAINED, HEADINGS
from jaxcal.report import tables
from jaxcal.report.page import Block, Code, Facts, Plot, Section, Table, notices, plots_of, render_fragment, write_page
from jaxcal.report.posterior import MAX_PAIRED
from jaxcal.report.series import FITS_PER_FIGURE, LOOPS, analyse_series, split
from jaxcal.workflow.axes import Against
from jaxcal.workflow.findings import of_kind
from jaxcal.workflow.fitted import CalibratedModel, FittedModel
from jaxcal.workflow.large_arrays import large_arrays, one_row_each
from jaxcal.workflow.result.files import TARGET_COLUMNS
from jaxcal.workflow.result.plots import MAX_PLOTTED, free_names, labelled, plots, plotted_names
from jaxcal.workflow.result.text import best_label, estimates, is_confirmed
from jaxcal.workflow.sentences import format_value

# Past these, the report draws the channels that fit worst. Its tables and `result.plot` hold them all.
MAX_FIT_PANELS, MAX_RESIDUAL_ROWS = 40, 8
MAX_FAILURES_LISTED, MAX_OUTLIERS_LISTED = 5, 12
ARRAYS, RESIDUAL_ROWS, MARGINALS = 3, 4, 12  # in one figure

Blocks = Sequence[Block]
Plots = dict[str, partial[Figure]]


def write_report(result: FittedModel, path: PathName, x: Against = None) -> Path:
    """Write the report: one HTML file, with no script and no link to anything outside it."""
    title = "Calibration report" if isinstance(result, CalibratedModel) else "Fit report"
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
    found = {
        "Verdict": verdict_blocks(result),
        "Parameters": [*parameter_blocks(result), *_arrays(plot)],
        "Units": _units(result, plot),
        "Fit": _fit(result, series, plot),
        "Loops": _loops(result, x) if x else [],
        "Scalar targets": _targets(result, series[scalar]),
        "Residuals": [] if alone.all() else _residuals(result, series[~alone], plot),
    }
    if isinstance(result, CalibratedModel):
        found["Prior and posterior"] = _marginals(result, plot)
        found["Pairs"] = _pairs(result, plot)
        found["Sensitivity"] = _sensitivity(plot)
        found["Emulator's error"] = _emulator(result, plot)
    found["Progress"] = _progress(result, plot)
    found["Failed runs"] = _failures(result, plot)
    found["To repeat the study"] = _how_to_repeat(result)
    return [Section(title, blocks) for title, blocks in found.items()]


def verdict_blocks(result: FittedModel) -> Blocks:
    tiles = {
        "best s-RMSE": result.loss,
        "simulator runs": result.n_runs,
        "failed": result.n_failed,
        "converged": result.converged,
    }
    sure = result.converged and (is_confirmed(result) or "population" in result.settings)
    return [*notices(result.verdict, "plain" if sure else "caution"), Facts(tiles, tiles=True)]


def parameter_blocks(result: FittedModel) -> Blocks:
    best = best_label(result)
    table = estimates(result, result.parameters["kind"] != "unit").rename_axis("parameter")
    if not table["note"].any():
        table = table.drop(columns="note")
    caption = f"These are the values of the {best}. A fit does not say how sure they are; a calibration does."
    if isinstance(result, CalibratedModel):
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


def _units(result: FittedModel, plot: Plots) -> Blocks:
    if "units" not in plot:
        return []
    table, cells = estimates(result, by_element=True), {}
    shown = table[best_label(result)]
    caption = "Each unit has its best value. A unit whose tests say little is drawn towards the centre."
    if isinstance(result, CalibratedModel):
        shown = shown + " (" + table["5%"] + " to " + table["95%"] + ")"
        caption += f" The intervals hold 90% of the draws.{_doubt(result)}"
    for unit, labels in result.settings["population"]["units"].items():
        cells[unit] = {name: shown[label] for name, label in labels.items()}
    return [Plot(plot["units"](), caption), Table(pd.DataFrame(cells).T.rename_axis("unit"))]


def _priors(result: FittedModel) -> pd.DataFrame:
    """Each parameter's prior, and its best value in every digit."""
    table = result.parameters[["prior"]].assign(digits=pd.Series(elements(result.best), dtype=object).map(str))

    def of_array(heading: str, labels: list[str]) -> str:
        if heading == "prior":
            return table.at[labels[0], "prior"] if table.loc[labels, "prior"].nunique() == 1 else "one for each element"
        return "see result.best"

    return one_row_each(table, result.settings, of_array)


def _arrays(plot: Plots) -> Blocks:
    arrays = plot["arrays"].keywords["arrays"].items() if "arrays" in plot else ()
    caption = "A vector is drawn along its index, and a matrix as a map."
    return plots_of(list(arrays)[:MAX_FIT_PANELS], ARRAYS, lambda some: plot["arrays"](arrays=dict(some)), caption)


def _fit(result: FittedModel, series: pd.DataFrame, plot: Plots) -> Blocks:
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
    return [*_worst(series, plot["fit"], MAX_FIT_PANELS, FITS_PER_FIGURE, caption), table, scores, *_outliers(result)]


def _outliers(result: FittedModel) -> Blocks:
    table, axes = result.outliers[:MAX_OUTLIERS_LISTED], result.axes
    places = [axes[name].place(time) for name, time in zip(table["experiment"], table["time"], strict=True)]
    table = table[["experiment", "channel"]].assign(**{"outlier at": places, "value": table["value"]})
    which = "the" if len(table) == len(result.outliers) else f"the first {len(table)} of the"
    return [_table(table, f"These are {which} samples that were set aside.")] if len(table) else []


def _loops(result: FittedModel, x: Against) -> Blocks:
    plot = plots(result, x)["fit"]
    series = plot.keywords["series"]
    return _worst(series, plot, MAX_FIT_PANELS, FITS_PER_FIGURE, LOOPS) if series["x"].any() else []


def _targets(result: FittedModel, series: pd.DataFrame) -> Blocks:
    table = series.filter(TARGET_COLUMNS).reset_index(drop=True)
    caption = "A new measurement should fall between low and high with a probability of 90%." + _doubt(result)
    caption *= "low" in table
    return [_table(table.rename(columns={"channel": "target"}), caption)] if len(table) else []


def _residuals(result: FittedModel, series: pd.DataFrame, plot: Plots) -> Blocks:
    if (result.channels["residual"] == "scatter").all():
        return []  # one run of a random simulator is not meant to follow the log
    analyses, timed = analyse_series(series), result.channels[result.channels["samples"] > 1]
    caption = (
        "A trend that follows events in the signal points to something that the model misses. Bars outside the grey "
        "strip show memory, which a sensor's noise can have too: the autocorrelation (ACF) says how long it lasts, "
        "and the partial one (PACF) how many samples back it reaches."
    )
    table = _table(
        tables.residual_table(analyses).join(timed[["residual"]].reset_index(drop=True)),
        "A small whiteness p (Ljung–Box) speaks against independent noise, and a small unit-root p (augmented "
        "Dickey–Fuller) against a drift. A sensor's noise may be correlated, and the verdict allows for that.",
    )
    draw = partial(plot["residuals"], analyses=analyses)
    return [*_worst(series, draw, MAX_RESIDUAL_ROWS, RESIDUAL_ROWS, caption, "residuals"), table]


def _marginals(result: CalibratedModel, plot: Plots) -> Blocks:
    if (draws := plot["posterior"].keywords.get("draws")) is None:
        return []
    caption = (
        "The bar above a panel is the prior's range, with the posterior's 90% interval in blue. The panel zooms in "
        "where that is narrow. If a posterior follows its prior, the data say little about that parameter alone."
    )
    if draws.shape[1] == MAX_PLOTTED < len(free_names(result)):
        caption += f" The plots show the {draws.shape[1]} parameters that the data narrow most."
    return plots_of(draws, MARGINALS, lambda names: plot["posterior"](draws=draws[names]), caption)


def _pairs(result: CalibratedModel, plot: Plots) -> Blocks:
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


def _sensitivity(plot: Plots) -> Blocks:
    caption = (
        "Each cell is how far a channel's whole record moves, in noise standard deviations, when one parameter moves "
        "by one posterior standard deviation. The darkest cell of a row is the channel that responds most."
    )
    return [Plot(plot["sensitivity"](), caption)] if "sensitivity" in plot else []


def _emulator(result: CalibratedModel, plot: Plots) -> Blocks:
    blocks: list[Block] = []
    if "emulator" in plot:
        blocks.append(Plot(plot["emulator"](), "Each point is a round of new runs, made where the posterior was."))
    if (result.channels["emulator_error"] > 0).any():
        where = "across the whole design" if of_kind(result.findings, "one_emulator") else "near the posterior"
        caption = (
            f"The error is that at one sample, on held-out runs {where}. Even a small ratio can matter in a long "
            "record, because an emulator's errors do not average out as noise does."
        )
        blocks.append(_table(tables.emulator_table(labelled(result.channels)), caption))
    return blocks


def _progress(result: FittedModel, plot: Plots) -> Blocks:
    if "progress" not in plot:
        return []
    caption = "Each point is the s-RMSE of a run, coloured by its phase."
    if len(result.outliers):
        caption += " Here the outliers are counted too."
    if isinstance(result, CalibratedModel):
        caption += " Runs that map the posterior need not improve on the best."
    return [Plot(plot["progress"](), caption), Table(tables.phase_table(result.run_log))]


def _failures(result: FittedModel, plot: Plots) -> Blocks:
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
    caption = "Failures that gather at one end of a range suggest inputs that the simulator cannot take."
    return [
        Table(tables.failure_table(failures)),
        *([Plot(plot["failures"](), caption)] if "failures" in plot else []),
        Table(inputs, f"These are the inputs of the {which}. Those of every run are in result.runs."),
        *(Code(tables.clipped(row["detail"], 3000), f"Run {run}: {row['status']}") for run, row in examples.iterrows()),
    ]


def _how_to_repeat(result: FittedModel) -> Blocks:
    table = _priors(result).rename(columns={"digits": f"{best_label(result)}, every digit"})
    apart = owners(large_arrays(result.settings))
    start = {name: value for name, value in result.settings.get("start", {}).items() if name not in apart}
    return [
        "To repeat the study, use the same simulator, data, priors and settings on one worker. The simulator must "
        "give the same output for the same inputs and seed.",
        Facts(tables.setting_lines(result.settings | {"start": start, "input_arrays": None})),
        Table(table.rename_axis("parameter")),
    ]


def _doubt(result: FittedModel) -> str:
    """A sentence to follow any statement of probability that the study does not support."""
    if of_kind(result.findings, "uncalibrated"):
        return " This method's draws are no calibrated uncertainty, so the intervals are not probabilities."
    return "" if result.converged else " The study has not converged, so do not rely on the intervals."


def _worst(
    series: pd.DataFrame, draw: partial[Figure], limit: int, size: int, caption: str, name: str = "fit"
) -> Blocks:
    """Plots of the ``limit`` records that fit worst, in their own order and with ``size`` in each figure."""
    parts = list(split(series).values())
    if len(parts) > limit:
        caption += f' These are the {limit} of {len(parts)} channels that fit worst; result.plot("{name}") draws all.'
        misfits = [(one["measured"] - one["best"]).pow(2).mean() / (one["measured"].var(ddof=0) or 1) for one in parts]
        parts = [parts[index] for index in np.sort(np.argsort(misfits)[-limit:])]
    return plots_of(parts, size, lambda some: draw(series=pd.concat(some)), caption)


def _table(frame: pd.DataFrame, caption: str) -> Table:
    return Table(frame if frame["experiment"].nunique() > 1 else frame.drop(columns="experiment"), caption)
