"""Plots of draws. Densities are binned inside the bounds, so none spills over one."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from jaxcal.errors import JaxcalError
from jaxcal.report.figures import BLUE, GREY, INK, PALE, RED, WIDTH, styled
from jaxcal.report.grid import PanelGrid, WholeValues, heat_map, hide_y_axis, log_axis, spans_a_decade, wrap

MAX_PAIRED = 8
_MOST_BARS, _MOST_OPTIONS = 24, 5
_NO_INFLUENCE = 0.1  # in noise standard deviations; a row below it holds only the emulator's error
POSTERIOR = "#6fb0d8"


@styled
def plot_posterior(
    draws: pd.DataFrame,
    prior_draws: pd.DataFrame,
    *,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    best: Mapping[str, Any] | None = None,
    log: Collection[str] = (),
    choices: Mapping[str, Sequence[Any]] | None = None,
    label: str = "best run",
) -> Figure:
    """Each parameter's posterior against its prior, on one density scale.

    A panel zooms in on a narrow posterior. The bar above it is the prior's range, with the 90% interval marked.

    Args:
        draws: Equally weighted draws, one column per parameter.
        prior_draws: Draws from the prior, likewise.
        bounds: The support of each parameter that has one.
        best: A value to mark for each parameter.
        log: The parameters that are on a log scale.
        choices: The options of each choice. The five most probable are drawn.
        label: What the legend calls ``best``.
    """
    count = draws.shape[1]
    columns = count if count <= 3 else 3 if count in (5, 6, 9) else 4
    grid = PanelGrid(columns, height=1.15, width=min(WIDTH, 3.0 + 2 * columns))
    for name in draws:
        hide_y_axis(axes := grid.panel(name))
        support = (bounds or {}).get(name, (-np.inf, np.inf))
        if name in (choices or {}):
            _options(axes, draws[name], prior_draws[name], (choices or {})[name], best and best[name])
            continue
        if draws[name].dtype.kind == "i" and np.ptp(draws[name]) < _MOST_BARS:
            _whole_numbers(axes, draws[name], prior_draws[name], support)
        else:
            _marginal(axes, draws[name].to_numpy(float), prior_draws[name].to_numpy(float), support, name in log)
        if best is not None:
            axes.axvline(best[name], ymax=0.72, color=RED, linewidth=1.1)
    legend = [Patch(color=POSTERIOR, label="posterior"), Line2D([], [], color=INK, ls="--", lw=1, label="prior")]
    return grid.finish(legend + [Line2D([], [], color=RED, label=label)] * (best is not None), gap=0.3)


@styled
def plot_pairs(draws: pd.DataFrame, *, best: Mapping[str, float] | None = None, log: Collection[str] = ()) -> Figure:
    """Draws of each pair of the eight most correlated parameters, with their rank correlation.

    Args:
        draws: Equally weighted draws of two or more parameters, one column per parameter.
        best: A value to mark for each parameter.
        log: The parameters that are on a log scale.
    """
    if draws.shape[1] < 2:
        raise JaxcalError("A plot of pairs needs two parameters that vary. Plot the posterior instead.")
    correlation = _correlation(draws)
    names = _most_correlated(correlation, MAX_PAIRED)
    size = len(names) - 1
    side = min(2.2, 7.6 / size - 0.1)
    shown = draws.sample(min(len(draws), 2000), random_state=0)
    grid = PanelGrid(size, height=side, width=size * (side + 0.1) + 1.4)
    for row, column in np.argwhere(np.tri(size)).tolist():
        axes, x, y = grid.panel(at=(row, column)), names[column], names[row + 1]
        axes.plot(shown[x], shown[y], ".", color=BLUE, markersize=3.5, mew=0, alpha=0.25, rasterized=True)
        axes.margins(y=0.14)  # room for the correlation
        if best is not None:
            axes.plot(best[x], best[y], "D", color=RED, markersize=4.5, mec="white", mew=0.7)
        for axis, name, outer in ((axes.xaxis, x, row == size - 1), (axes.yaxis, y, column == 0)):
            if name in log and spans_a_decade(shown[name]):
                log_axis(axis, 4 if size > 3 else 6)
            elif draws[name].dtype.kind == "i":
                axis.set_major_locator(ticker.MaxNLocator(4, integer=True))
            if outer:
                axis.set_label_text(wrap(name, 1.15 * side, lines=3))
            else:
                axis.set_major_locator(ticker.NullLocator())
        value = float(correlation.loc[x, y])
        place: dict[str, Any] = {"x": 0.04, "ha": "left"} if value > -0.3 else {"x": 0.98, "ha": "right"}
        weight = "bold" if abs(value) > 0.7 else "normal"
        axes.text(
            y=0.98, s=f"{round(value, 2) + 0:.2f}", va="top", size=7.5, weight=weight, transform=axes.transAxes, **place
        )
    return grid.finish(gap=0.14, upright=size > 3)


@styled
def plot_correlation(draws: pd.DataFrame) -> Figure:
    """The rank correlation of every pair of parameters, from draws with one column per parameter."""
    correlation = _correlation(draws).round(2) + 0
    return heat_map(correlation, correlation, "rank correlation", colours="RdBu_r", lowest=-1)


@styled
def plot_influence(sensitivity: pd.DataFrame) -> Figure:
    """Which channel informs which parameter. Each row is shaded on its own scale, unless it is all but zero.

    Args:
        sensitivity: Parameters by channels: how far the channel moves, in noise standard deviations, when the
            parameter moves by one posterior standard deviation.
    """
    shades = sensitivity.div(sensitivity.max(axis=1).clip(lower=_NO_INFLUENCE), axis=0)
    return heat_map(sensitivity, shades, "share of the row's largest", colours="Blues", lowest=0)


def _most_correlated(correlation: pd.DataFrame, count: int) -> list[str]:
    """The parameters of the most correlated pairs, in the table's order."""
    strength = np.abs(correlation.to_numpy() - np.eye(len(correlation))).max(axis=0)
    return list(correlation.columns[np.sort(np.argsort(-strength, kind="stable")[:count])])


def _correlation(draws: pd.DataFrame) -> pd.DataFrame:
    return draws.sample(min(len(draws), 10_000), random_state=0).corr("spearman").fillna(0.0)


def _shares(draws: pd.Series, values: Any) -> pd.Series:
    return draws.value_counts(normalize=True).reindex(values, fill_value=0.0)


def _options(axes: Axes, draws: pd.Series, prior: pd.Series, options: Sequence[Any], best: Any) -> None:
    """The most probable options in their order, each named above its bar."""
    shares = _shares(draws, options)
    shares = shares[shares.rank(method="first", ascending=False) <= _MOST_OPTIONS]
    rows = np.arange(len(shares))
    axes.barh(rows, shares, 0.3, color=POSTERIOR)
    axes.vlines(_shares(prior, shares.index), rows - 0.2, rows + 0.2, INK, "--", linewidth=1)
    for row, (option, share) in enumerate(shares.items()):
        label = f"{wrap(str(option), 1.4, lines=1)}: {share:.0%}"
        axes.text(0, row - 0.22, label, size=7, color=RED if option == best else INK)
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.7, -0.8))


def _whole_numbers(axes: Axes, draws: pd.Series, prior: pd.Series, support: tuple[float, float]) -> None:
    reach = max(2, (_MOST_BARS // 2 - np.ptp(draws)) // 2)
    low, high = np.clip([draws.min() - reach, draws.max() + reach], *support).astype(int)
    values = np.arange(low, high + 1)
    shares, before = _shares(draws, values), _shares(prior, values)
    axes.bar(values, shares, 0.8, color=POSTERIOR)
    axes.plot(values, before, "--", color=INK, linewidth=1, drawstyle="steps-mid")
    axes.set(xlim=(low - 0.6, high + 0.6), ylim=(0, 1.42 * max(shares.max(), before.max())))
    axes.locator_params("x", integer=True)


def _marginal(axes: Axes, draws: np.ndarray, prior: np.ndarray, support: tuple[float, float], log: bool) -> None:
    scaled: Any = np.log if log else np.asarray
    unscaled: Any = np.exp if log else np.asarray
    limits = scaled(np.maximum(support, 1e-300) if log else support)
    whole, view = _ranges(scaled(draws), scaled(prior), limits)
    _range_bar(axes, (np.quantile(scaled(draws), [0.05, 0.95]) - whole[0]) / np.ptp(whole), unscaled(whole))

    decades = log and np.ptp(view) > np.log(10)
    low, high = view
    edges = np.linspace(low, high, 41) if decades else scaled(np.linspace(unscaled(low), unscaled(high), 41))
    shares = np.histogram(scaled(draws), edges)[0] / len(draws)
    levels = ndtr(np.linspace(-3.5, 3.5, 15))
    knots, first = np.unique(np.quantile(scaled(prior), levels), return_index=True)
    prior_shares = np.diff(PchipInterpolator(knots, levels[first])(edges.clip(knots[0], knots[-1])))
    edges = unscaled(edges).clip(*support)
    axes.stairs(shares, edges, fill=True, color=POSTERIOR)
    axes.plot((edges[1:] + edges[:-1]) / 2, prior_shares, "--", color=INK, linewidth=1)
    if decades:
        log_axis(axes.xaxis, 4)
    axes.set(xlim=edges[[0, -1]], ylim=(0, 1.42 * max(shares.max(), prior_shares.max())))


def _ranges(draws: np.ndarray, prior: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range of the prior, and the part of it to draw."""
    whole, bulk = np.quantile(prior, [0.005, 0.995]), np.quantile(draws, [0.002, 0.998])
    whole = np.where(np.abs(whole - limits) < 0.3 * np.ptp(whole), limits, whole)
    margin = 0.2 * np.ptp(bulk) or 1e-6 * np.ptp(whole)
    view = (bulk + margin * np.array([-1, 1])).clip(*limits)
    whole = np.array([min(whole[0], view[0]), max(whole[1], view[1])])
    return whole, whole if np.ptp(view) > 0.4 * np.ptp(whole) else view


def _range_bar(axes: Axes, interval: np.ndarray, ends: np.ndarray) -> None:
    on_panel: dict[str, Any] = {"transform": axes.transAxes, "clip_on": False}
    interval = interval + max(0, 0.015 - np.ptp(interval)) * np.array([-0.5, 0.5])
    for span, colour in (((0, 1), PALE), (interval, BLUE)):
        axes.add_artist(Line2D(span, (0.95, 0.95), color=colour, linewidth=4, solid_capstyle="butt", **on_panel))
    digits = 3 + max(0, round(math.log10(np.abs(ends).max() / np.ptp(ends))))
    for x, end, side in zip((0, 1), ends, ("left", "right"), strict=True):
        text = WholeValues()(float(f"{end:.{digits}g}"))
        axes.text(x, 0.89, text, ha=side, va="top", size=7, color=GREY, **on_panel)
