"""The plots that a result has, each bound to its tables."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal import report
from jaxcal.data.arrays import elements, labels_of, owners
from jaxcal.errors import JaxcalError, suggest
from jaxcal.workflow.axes import Against, drawable
from jaxcal.workflow.fitted import CalibratedModel, FittedModel
from jaxcal.workflow.fitted.inputs import centred_periods
from jaxcal.workflow.large_arrays import large_arrays
from jaxcal.workflow.result.text import best_label

MAX_PLOTTED = 60  # parameters


def plots(result: FittedModel, x: Against = None) -> dict[str, partial[Figure]]:
    """Plots by name. A keyword replaces that argument of the plot's function, for instance with fewer rows."""
    free, units = plotted_names(result), result.settings.get("units")
    series, label = labelled(drawable(result.series, result.axes, result.logged_inputs, x)), best_label(result)
    series = series[series["x"] != ""] if series["x"].any() else series
    found = {
        "fit": partial(report.plot_fit, series=series, units=units, label=label),
        "residuals": partial(report.plot_residuals, series=series, units=units, label=label),
    }
    if arrays := _arrays(result):
        found["arrays"] = partial(report.plot_arrays, arrays=arrays, label=label)
    if arrays and isinstance(result, CalibratedModel) and not free:
        found["posterior"] = found["arrays"]
    elif isinstance(result, CalibratedModel):
        table = result.parameters.loc[free]
        bounds = dict(zip(free, zip(table["lower"], table["upper"], strict=True), strict=True))
        draws, prior, best = result.draws[free], result.prior_draws[free], elements(result.best)
        crossing = table.index[(table["low"] < table["lower"]) | (table["high"] > table["upper"])]
        for name, (start, period) in centred_periods(result).items():
            if name in crossing:  # a posterior that crosses the end of its period is drawn in one piece
                bounds[name] = start, start + period
                for one in (draws, prior, best):
                    one[name] = start + (one[name] - start) % period
        shared: dict[str, Any] = {"best": best, "log": set(table.index[table["log"]])}
        choices = result.settings.get("choices", {})
        found["posterior"] = partial(
            report.plot_posterior, draws=draws, prior_draws=prior, bounds=bounds, label=label, choices=choices, **shared
        )
        paired = draws[[name for name in free if name not in choices and draws[name].nunique() > 1]]
        if paired.shape[1] > 1:
            found["pairs"] = partial(report.plot_pairs, draws=paired, **shared)
            found["correlation"] = partial(report.plot_correlation, paired)
        if not result.sensitivity.empty:
            found["sensitivity"] = partial(report.plot_influence, result.sensitivity.filter(free, axis=0))
    if isinstance(result, CalibratedModel) and len(result.rounds) > 1:
        found["emulator"] = partial(report.plot_rounds, result.rounds)
    if population := result.settings.get("population"):
        table, labels = result.parameters, pd.DataFrame(population["units"]).T
        each = {name: table.loc[own].set_axis(own.index) for name, own in labels.items()}
        new, log = getattr(result, "new_unit", pd.DataFrame()), set(table.index[table["log"]])
        found["units"] = partial(report.plot_units, each, elements(result.best), new, log=log)
    if result.n_runs:
        found["progress"] = partial(report.plot_progress, result.run_log)
    if result.n_failed and free:
        found["failures"] = partial(report.plot_failures, result.runs.filter(free), result.run_log["status"] != "ok")
    return found


def figure(result: FittedModel, name: str, x: Against = None) -> Figure:
    """One of the report's plots, by name."""
    available = plots(result, x)
    if x and name in available and name not in ("fit", "residuals"):
        raise JaxcalError(
            f'Only "fit" and "residuals" can be drawn against an input or a channel. Leave x out of {name!r}.'
        )
    if name not in available:
        raise JaxcalError(f"This result has no plot {name!r}. {suggest(name, available)}")
    return available[name]()


def free_names(result: FittedModel) -> list[str]:
    """The parameters that are not fixed, but for each unit's own values, which have a separate plot."""
    return list(result.parameters.index[~result.parameters["fixed"] & (result.parameters["kind"] != "unit")])


def plotted_names(result: FittedModel) -> list[str]:
    """The free parameters or, if they are many, those that the data narrow most. Large arrays are drawn apart."""
    drawn_apart = owners({name: result.settings["arrays"][name] for name in _arrays(result)})
    free = [name for name in free_names(result) if name not in drawn_apart]
    if len(free) <= MAX_PLOTTED or not isinstance(result, CalibratedModel):
        return free[:MAX_PLOTTED]
    narrowing = result.draws[free].std(numeric_only=True) / result.prior_draws[free].std(numeric_only=True)
    return [name for name in free if name in narrowing.nsmallest(MAX_PLOTTED).index]


def _arrays(result: FittedModel) -> dict[str, dict[str, np.ndarray]]:
    """For each large array of free numbers, the columns that :func:`jaxcal.report.plot_arrays` draws."""
    found = {}
    for name, shape in large_arrays(result.settings).items():
        table = result.parameters.loc[labels := list(labels_of(name, shape))]
        if not table["kind"].isin(["choice", "fixed"]).all():
            columns = dict(table.filter(["best", "mean", "sd", "low", "high"]).items())
            if isinstance(result, CalibratedModel):
                columns["prior_low"], columns["prior_high"] = np.quantile(result.prior_draws[labels], [0.05, 0.95], 0)
            found[name] = {key: np.asarray(one, float).reshape(shape) for key, one in columns.items()}
    return found


def labelled(series: pd.DataFrame) -> pd.DataFrame:
    """A table whose experiment, if it is the only one, has no name to repeat on every panel."""
    return series if series["experiment"].nunique() > 1 else series.assign(experiment="")
