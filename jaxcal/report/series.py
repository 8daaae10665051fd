"""Plots of the fit and its residuals, from a table with one row per measured sample."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from scipy.ndimage import median_filter

from jaxcal.data.axis import TIME
from jaxcal.errors import JaxcalError
from jaxcal.model.serial import ResidualAnalysis, analyse_residual
from jaxcal.report.axis import draw_axis, grows_in_proportion
from jaxcal.report.figures import BLUE, GREY, INK, ORANGE, PALE, RED, styled, thin
from jaxcal.report.grid import PanelGrid, log_axis

BAND, BEST = "#c9e3f4", "#2b95d6"
LOOPS = "The curves join the samples in the order in which they were taken."
FITS_PER_FIGURE = 4  # on a page
Key = tuple[Any, Any]  # an experiment and a channel
_GAP_IN_STEPS = 5
_MOST_IN_LOOP = 20_000  # samples drawn; a loop cannot be thinned by its extremes


class _Abscissa(NamedTuple):
    """Where a record's samples lie along the x axis."""

    values: np.ndarray
    resumed: np.ndarray  # the rows that follow a gap or an ignored window
    is_loop: bool = False  # the values are those of an input or a channel, in any order

    def of(self, part: pd.DataFrame, curve: str) -> "_Abscissa":
        """Where to draw one of a table's curves."""
        return self._replace(values=part[f"x_{curve}"].to_numpy()) if self.is_loop else self

    def thinned(self, *curves: np.ndarray, bins: int) -> np.ndarray:
        return thin(self.values, *curves, bins=_MOST_IN_LOOP // 4) if self.is_loop else thin(*curves, bins=bins)

    def broken(self, kept: np.ndarray, *curves: np.ndarray) -> list[np.ndarray]:
        """The times and the curves at the kept rows, with a blank in each gap so that nothing is drawn across it."""
        kept = np.union1d(kept, [*self.resumed, *(self.resumed - 1)]).astype(int)
        gaps = np.searchsorted(kept, self.resumed)
        return [np.insert(one[kept].astype(float), gaps, np.nan) for one in (self.values, *curves)]


@styled
def plot_fit(series: pd.DataFrame, *, units: Mapping[str, str] | None = None, label: str = "best run") -> Figure:
    """The best run over the measurements, with one panel per channel and experiment.

    Args:
        series: The columns ``channel``, ``time``, ``measured`` and ``best``, as in ``result.series``.
            ``experiment``, ``outlier``, ``resumes``, ``before``, and ``low`` and ``high`` for a 90% band, are optional.
            So are ``axis``, and for a loop the name ``x`` with its values ``x_measured`` and ``x_best``.
        units: Each channel's unit, for its axis.
        label: What the legend calls the column ``best``.
    """
    parts = split(series)
    height = {1: 2.8, 2: 2.2}.get(len(parts), 1.3) * (1.5 if "x" in series and series["x"].any() else 1)
    grid = PanelGrid(min(len(parts), 2), height=height)
    marks: list[Any] = []
    for key, part in parts.items():
        axes = grid.panel(_title(key, units))
        time = _abscissa(axes, part, units)
        measured = measured_of(part).to_numpy()
        legend = [] if np.isnan(measured).all() else [_samples(axes, time, measured, "measured")]
        legend += [_line(axes, time.of(part, "best"), part["best"].to_numpy(), color=BEST, linewidth=1.8, label=label)]
        legend += _band(axes, time.of(part, "best"), part, 0.0)
        _scale_values(axes, part)
        if "before" in part:  # it may lie far off, and must not flatten the rest
            low, high = axes.get_ylim()
            dashed = {"color": ORANGE, "linestyle": "--", "linewidth": 1, "label": "before calibration"}
            legend += [_line(axes, time.of(part, "before"), part["before"].to_numpy(), **dashed)]
            room = (low / 10, 10 * high) if axes.get_yscale() == "log" else (2 * low - high, 2 * high - low)
            axes.set_ylim(*np.clip(axes.get_ylim(), *room))
        marks = _outliers(axes, time, part) or marks
    return grid.finish(legend + marks)


@styled
def plot_residuals(
    series: pd.DataFrame,
    *,
    units: Mapping[str, str] | None = None,
    analyses: Mapping[Key, ResidualAnalysis] | None = None,
    label: str = "best run",
) -> Figure:
    """Measured minus best run with its trend, autocorrelation and partial autocorrelation, one row per channel.

    Args:
        series: As for :func:`plot_fit`.
        units: Each channel's unit, for its axis.
        analyses: The result of :func:`analyse_series`, if it is at hand.
        label: What the legend calls the column ``best``.
    """
    parts, analyses = split(series), analyses or analyse_series(series)
    grid = PanelGrid([3, 1, 1], height=0.95)
    for key, part in parts.items():
        axes = grid.panel(_title(key, units))
        time, best, tests = _abscissa(axes, part, units), part["best"].to_numpy(), analyses[key].raw
        axes.axhline(0, color=GREY, linewidth=0.6)
        legend = [_samples(axes, time, measured_of(part).to_numpy() - best, f"measured − {label}")]
        legend += [_line(axes, time, analyses[key].trend, color=RED, label="trend"), *_band(axes, time, part, best)]
        for name, values in (("ACF", tests.acf), ("PACF", tests.pacf)):
            axes = grid.panel(name)
            white = axes.axhspan(-tests.band, tests.band, color=PALE, linewidth=0, label="95% of white noise")
            axes.vlines(np.arange(1, len(values)), 0, values[1:], color=BLUE, linewidth=1.3)
            axes.set(xlim=(0, len(values)), ylim=(-1.05, 1.05), yticks=[-1, 0, 1], xlabel="lag (samples)")
            axes.locator_params("x", integer=True)
    return grid.finish([*legend, white])


def analyse_series(series: pd.DataFrame) -> dict[Key, ResidualAnalysis]:
    """Each residual's trend and tests, by experiment and channel. The trend's window grows with a long series."""
    return {
        key: analyse_residual(measured_of(part) - part["best"], window=int(np.clip(len(part) // 30, 31, 501)) | 1)
        for key, part in split(series).items()
    }


def split(series: pd.DataFrame) -> dict[Key, pd.DataFrame]:
    """The rows of each experiment and channel, in the table's order."""
    if series.empty or not {"channel", "time", "measured", "best"} <= set(series):
        raise JaxcalError("Give a table like result.series, with rows of channel, time, measured and best.")
    named = series if "experiment" in series else series.assign(experiment="")
    return dict(iter(named.groupby(["experiment", "channel"], sort=False, observed=True, dropna=False)))


def measured_of(part: pd.DataFrame) -> pd.Series:
    """The measurements, blank where they were set aside as outliers."""
    return part["measured"].mask(part["outlier"]) if "outlier" in part else part["measured"]


def _outliers(axes: Axes, time: _Abscissa, part: pd.DataFrame) -> list[Any]:
    """An outlier beyond the other samples is drawn on the panel's edge, so that it does not flatten them."""
    if "outlier" not in part or not (rows := part["outlier"].to_numpy()).any():
        return []
    limits = axes.get_ylim()
    values = part["measured"].to_numpy()[rows].clip(*limits)
    marks = axes.plot(time.values[rows], values, "x", color=RED, markersize=4, clip_on=False, label="outlier")
    axes.set_ylim(limits)
    return marks


def _scale_values(axes: Axes, part: pd.DataFrame) -> None:
    """Draw a channel in logarithms if its noise calls for that. A prediction shows its noise by its band."""
    best, measured = part["best"].to_numpy(), measured_of(part).to_numpy()
    if np.isnan(measured).all():
        is_bounded = "low" in part and np.nanmedian(part["low"] - best / 10) > 0  # or the band would fill the panel
        values, errors = best, (part["high"] - part["low"]).to_numpy() if is_bounded else measured
    else:
        values, errors = measured, np.diff(measured - best, prepend=np.nan)  # without most of the model's error
    if not (best <= 0).any() and grows_in_proportion(values, errors):
        log_axis(axes.yaxis, 6)
        axes.set_ylim(np.nanmin([best, measured]) / 2, np.nanmax([best, measured, part.get("high", best)]) * 1.5)


def _with_unit(name: str, units: Mapping[str, str] | None) -> str:
    return f"{name} ({unit})" if (unit := (units or {}).get(name)) else str(name)


def _title(key: Key, units: Mapping[str, str] | None) -> str:
    experiment, name = key[0], _with_unit(key[1], units)
    return name if pd.isna(experiment) or experiment == "" else f"{name} · {experiment}"


def _abscissa(axes: Axes, part: pd.DataFrame, units: Mapping[str, str] | None) -> _Abscissa:
    """Set up the x axis, and give the samples' places on it."""
    time, first = part["time"].to_numpy(float), part.iloc[0]
    if np.isnan(time).all():
        axes.set(xticks=[], xlim=(-1, 1), xlabel="scalar target")
        return _Abscissa(np.zeros(len(time)), np.empty(0, int))
    steps, usual = np.diff(time, prepend=time[0]), np.zeros(len(time))
    usual[steps > 0] = median_filter(steps[steps > 0], 11, mode="mirror")  # nearby, since a logger may change its rate
    usual[1:] = np.maximum(usual[1:], np.minimum(steps[:-1], np.r_[steps[2:], np.inf]))  # or sample ever more seldom
    if name := first.get("x"):
        axes.set_xlabel(_with_unit(name, units))
        places = part["x_measured"].to_numpy()
    else:
        axes.margins(x=0.01)
        places = draw_axis(axes, first.get("axis", TIME), time)
    gaps = (steps > _GAP_IN_STEPS * usual) & (axes.get_xscale() == "linear")
    return _Abscissa(places, np.flatnonzero(gaps | part.get("resumes", False)), bool(name))


def _line(axes: Axes, time: _Abscissa, values: np.ndarray, **style: Any) -> Any:
    alone: dict[str, Any] = {"marker": "_", "markersize": 18, "mew": 2} if len(values) == 1 else {}
    return axes.plot(*time.broken(time.thinned(values, bins=400), values), **alone | style)[0]


def _samples(axes: Axes, time: _Abscissa, values: np.ndarray, label: str) -> Any:
    """Dots if they are few. Dense, noisy samples fill the panel, so they are pale and go below the other lines."""
    if len(values) > 1500 and np.nansum(np.abs(np.diff(values))) > 20 * (np.nanmax(values) - np.nanmin(values)):
        return _line(axes, time, values, color=GREY, label=label, linewidth=0.5, alpha=0.55)
    dots = {"linestyle": "", "marker": "o", "markersize": 2.8, "mew": 0} if len(values) <= 120 else {}
    return _line(axes, time, values, color=INK, label=label, linewidth=0.55, zorder=3, **dots)


def _band(axes: Axes, time: _Abscissa, part: pd.DataFrame, centre: Any) -> list[Any]:
    if "low" not in part:
        return []
    low, high = part["low"].to_numpy() - centre, part["high"].to_numpy() - centre
    if len(low) > 1:
        times, low, high = time.broken(time.thinned(low, high, bins=200), low, high)
    else:
        times = np.add(time.values, [-0.2, 0.2])
    if time.is_loop:  # one outline would cancel where the loop crosses itself, so each step is a patch
        lower, upper = np.column_stack([times, low]), np.column_stack([times, high])
        steps = np.stack([lower[:-1], lower[1:], upper[1:], upper[:-1]], axis=1)
        steps = steps[np.isfinite(steps).all(axis=(1, 2))]
        patches = PolyCollection(list(steps), color=BAND, linewidth=0.5, rasterized=True, label="90% band")
        return [axes.add_collection(patches)]
    return [axes.fill_between(times, low, high, color=BAND, linewidth=0, label="90% band")]
