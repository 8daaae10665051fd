"""Plots of Sobol indices. Each shows the most influential parameters and the first channels, if there are many."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal.data.axis import TIME, Axis
from jaxcal.report.axis import draw_axis
from jaxcal.report.figures import BLUE, COLOURS, INK, PALE, SKY, styled
from jaxcal.report.grid import PanelGrid, heat_map, wrap

MAX_CHANNELS, MAX_BARS = 12, 15


@styled
def plot_indices(intervals: pd.DataFrame) -> Figure:
    """Bars of the overall indices with their intervals, one panel per channel.

    Args:
        intervals: Indexed by channel, order ("first", "total") and parameter, with columns value, low and high.
    """
    channels = intervals.index.unique("channel")[:MAX_CHANNELS]
    names = _leading(intervals["value"].groupby("parameter", sort=False).max(), MAX_BARS)
    grid = PanelGrid(min(len(channels), 2), height=0.2 + 0.24 * len(names))
    for channel in channels:
        axes, rows = grid.panel(channel), intervals.xs(channel)
        for order, label, colour, shift in (("first", "alone", BLUE, -0.2), ("total", "with interactions", SKY, 0.2)):
            value, low, high = rows.xs(order).loc[names, ["value", "low", "high"]].to_numpy().T
            axes.barh(np.arange(len(names)) + shift, value, 0.38, color=colour, label=f"{order}: {label}")
            axes.hlines(np.arange(len(names)) + shift, low, high, color=INK, linewidth=0.8)
        if rows["value"].isna().all():
            axes.text(0.5, 0.5, "no variance to share out", ha="center", transform=axes.transAxes)
        axes.set_yticks(range(len(names)), [wrap(name, 1.6, lines=1) for name in names])
        axes.set(xlabel="share of variance", xlim=(0, 1), ylim=(len(names) - 0.5, -0.5))
    return grid.finish(axes.containers)


@styled
def plot_indices_over_time(
    indices: Mapping[str, pd.DataFrame], spread: Mapping[str, pd.Series], axis: Axis = TIME
) -> Figure:
    """Each parameter's index over time, above the output's standard deviation, which says when it matters.

    Args:
        indices: For each channel, times by parameters.
        spread: For each channel, its standard deviation by time.
        axis: What the times stand for.
    """
    channels = list(indices)[:MAX_CHANNELS]
    names = _leading(pd.concat([indices[channel].mean() for channel in channels], axis=1).max(axis=1), len(COLOURS))
    grid = PanelGrid(min(len(channels), 2), height=1.7)
    for channel in channels:
        axes, sd = grid.panel(channel), spread[channel]
        time = draw_axis(axes, axis, sd.index.to_numpy(float))
        shade = axes.fill_between(time, sd / (sd.max() or 1), color=PALE, linewidth=0, label="sd over its peak")
        lines = axes.plot(time, indices[channel][names].to_numpy(), marker="." * (len(sd) < 20))
        axes.set(ylabel="share of variance", ylim=(-0.02, 1.02))
    for line, name in zip(lines, names, strict=True):
        line.set_label(wrap(name, 1.4, lines=1))
    return grid.finish([*lines, shade])


@styled
def plot_interactions(second: pd.DataFrame) -> Figure:
    """The second-order indices of one channel, parameters by parameters."""
    names = _leading(second.max(), MAX_BARS)
    shown = second.loc[names, names].round(3).mask(np.eye(len(names), dtype=bool))
    return heat_map(shown, shown / (second.max().max() or 1), "index over the largest", colours="Blues", lowest=0)


def _leading(influence: pd.Series, count: int) -> list[str]:
    """The names with the most influence, in their own order."""
    kept = influence.fillna(0).nlargest(count).index
    return [name for name in influence.index if name in kept]
