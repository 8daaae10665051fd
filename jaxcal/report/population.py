"""The plot of a population's units."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxcal.report.figures import BLUE, PALE, RED, WIDTH, styled
from jaxcal.report.grid import PanelGrid, log_axis, spans_a_decade, wrap

_MOST_NAMED, _COLUMNS = 60, 3


@styled
def plot_units(
    units: Mapping[str, pd.DataFrame], centres: Mapping[str, float], new: pd.DataFrame, *, log: Collection[str] = ()
) -> Figure:
    """Each unit's value beside the population, with a panel for each parameter. Over 60 units are sorted, unnamed.

    Args:
        units: For each parameter, one row per unit with its ``best`` value, and its interval ``low`` to ``high``.
        centres: Each parameter's centre.
        new: Draws of a new unit, one column per parameter. It may be empty, as may the intervals.
        log: The parameters that are on a log scale.
    """
    count, columns = len(next(iter(units.values()))), min(len(units), _COLUMNS)
    is_named, rows = count <= _MOST_NAMED, np.arange(count)
    height = 0.4 + 0.135 * count if is_named else 4.0
    grid = PanelGrid(columns, height, width=min(WIDTH, 4.0 + 2 * columns))
    for index, (name, table) in enumerate(units.items()):
        axes, table = grid.panel(name), table if is_named else table.sort_values("best")
        if name in new:
            axes.axvspan(*new[name].quantile([0.05, 0.95]), color=PALE, linewidth=0)
            axes.hlines(rows, table["low"], table["high"], BLUE, linewidth=1.2 if is_named else 0.4)
        axes.axvline(centres[name], color=RED, linewidth=1.1)
        axes.plot(table["best"], rows, "o", color=BLUE, markersize=3.5 if is_named else 1.2)
        if name in log and spans_a_decade(axes.dataLim.intervalx):
            log_axis(axes.xaxis, 4)
        named = table.index if is_named and index % columns == 0 else []
        axes.set_yticks(rows[: len(named)], [wrap(one, 1.6, lines=1) for one in named])
        axes.set_ylim(count - 0.4, -0.6)
    legend: list[object] = [Line2D([], [], color=BLUE, marker="o", markersize=3.5, label="tested unit")]
    legend += [Line2D([], [], color=RED, label="centre")]
    legend += [Patch(color=PALE, label="90% of new units")] if len(new) else []
    return grid.finish(legend, gap=0.3)
