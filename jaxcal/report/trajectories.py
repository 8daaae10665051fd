"""Plots of trajectory scores."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from jaxcal.analysis.curves import Curve
from jaxcal.data.axis import TIME, Axis
from jaxcal.report.axis import is_logarithmic
from jaxcal.report.figures import BLUE, GREY, PALE, RED, new_figure, styled, thin
from jaxcal.report.grid import PanelGrid, log_axis, wrap

MAX_REFERENCES_DRAWN, MAX_CHANNELS_DRAWN = 150, 9


@styled
def plot_ranking(local: Mapping[str, pd.Series], scores: pd.Series, axis: Axis = TIME) -> Figure:
    """A strip for each curve, coloured by its confidence level over time.

    Args:
        local: The confidence level of each curve, indexed by time.
        scores: The curves' scores by name, shown beside the strips.
        axis: What the times stand for.
    """
    figure = new_figure(max(0.8 + 0.19 * len(local), 2.0))
    axes = figure.add_subplot()
    colours = ListedColormap([RED, *matplotlib.colormaps["Blues"]([0.2, 0.4, 0.6, 0.8])]).with_extremes(bad=GREY)
    norm = BoundaryNorm([0, 0.05, 0.25, 0.5, 0.75, 1], colours.N, clip=True)
    for row, levels in enumerate(local.values()):
        shown = levels.iloc[thin(levels.to_numpy())]
        times = shown.index.to_numpy(float)
        edges = np.concatenate([times[:1], (times[1:] + times[:-1]) / 2, times[-1:]])
        strip = axes.pcolormesh(edges, [row - 0.42, row + 0.42], [shown], cmap=colours, norm=norm, rasterized=True)
    axes.set_yticks(range(len(local)), [f"{wrap(name, 2.2, lines=1)}   {scores[name]:.2f}" for name in local])
    axes.set(xlabel=axis.label, ylim=(len(local) - 0.5, -0.5))
    _scale_as_sampled(axes, [one.index.to_numpy(float) for one in local.values()])
    figure.colorbar(strip, label="confidence level", shrink=min(1, 12 / len(local)), aspect=12, anchor=(0, 1))
    return figure


@styled
def plot_curve(
    curve: Curve, references: Sequence[Curve], channels: Sequence[str], unusual: pd.Series, axis: Axis = TIME
) -> Figure:
    """One curve over the references, one panel per channel, with the samples that are ``unusual`` in red."""
    grid = PanelGrid(min(len(channels), 3), height=1.6)
    drawn = references[:: -(-len(references) // MAX_REFERENCES_DRAWN)]
    for k, channel in enumerate(channels[:MAX_CHANNELS_DRAWN]):
        axes = grid.panel(channel)
        lines = [np.column_stack([t, y[:, k]])[:: len(t) // 300 + 1] for t, y in drawn]
        axes.add_collection(LineCollection(lines, colors=PALE, linewidths=0.6, rasterized=True, label="references"))
        rows = thin(curve.values[:, k])
        times, values, marked = curve.times[rows], curve.values[rows, k], unusual.to_numpy()[rows]
        axes.plot(times, values, color=BLUE, label="this curve")
        axes.plot(times[marked], values[marked], ".", color=RED, markersize=4, label="unusual", rasterized=True)
        # Spikes in the references must not flatten the picture.
        shown = np.append(values, np.quantile(np.concatenate(lines)[:, 1], [0.002, 0.998]))
        margin = 0.05 * np.ptp(shown) or 1
        axes.set(xlabel=axis.label, ylim=(shown.min() - margin, shown.max() + margin))
        _scale_as_sampled(axes, [curve.times, *(one.times for one in drawn)])
    return grid.finish(axes.get_legend_handles_labels()[0])


def _scale_as_sampled(axes: Axes, times: Sequence[np.ndarray]) -> None:
    """Give the x axis a log scale if every curve was sampled on one, as a sweep of frequencies is."""
    if all(one[0] > 0 and is_logarithmic(one) for one in times):
        log_axis(axes.xaxis, 5)
