"""Tables of numbers as colours."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal.report.figures import INK, WIDTH, new_figure, styled
from jaxcal.report.grid import CHARACTER, LINE, wrap

_NO_INFLUENCE = 0.1  # in noise standard deviations; a row below it holds only the emulator's error


@styled
def plot_influence(sensitivity: pd.DataFrame) -> Figure:
    """Which channel informs which parameter. Each row is shaded on its own scale, unless it is all but zero.

    Args:
        sensitivity: Parameters by channels: how far the channel moves, in noise standard deviations, when the
            parameter moves by one posterior standard deviation.
    """
    shades = sensitivity.div(sensitivity.max(axis=1).clip(lower=_NO_INFLUENCE), axis=0)
    return heat_map(sensitivity, shades, "share of the row's largest", colours="Blues", lowest=0)


def heat_map(table: pd.DataFrame, shades: pd.DataFrame, label: str, *, colours: str, lowest: float) -> Figure:
    """Cells in ``shades`` from ``lowest`` to 1, with the table's values where there is room. For a styled function."""
    values, (n_rows, n_columns) = table.to_numpy(float), table.shape
    rows = [wrap(name, 3, lines=1) for name in table.index]
    left = 0.2 + CHARACTER * max(map(len, rows))
    cell_width = min(1.5, (WIDTH - left - 1.1) / n_columns)
    upright = cell_width < min(1.1, CHARACTER * max(len(str(name)) for name in table.columns))
    columns = [wrap(name, 2.4, lines=1) if upright else wrap(name, cell_width, lines=3) for name in table.columns]
    headings = CHARACTER * max(map(len, columns)) if upright else LINE * max(name.count("\n") for name in columns)
    width, height = n_columns * cell_width, max(n_rows * min(0.24, cell_width), 0.5)
    top, foot = 0.25 + headings, max(0.1, 1.8 - height)
    figure = new_figure(top + height + foot, width=left + width + 1.1, layout=None)
    inches = np.tile(figure.get_size_inches(), 2)

    axes = figure.add_axes(tuple([left, foot, width, height] / inches))
    image = axes.imshow(shades.to_numpy(float), colours, vmin=lowest, vmax=1, aspect="auto", interpolation="none")
    type_size = min(8, 62 * height / n_rows)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelcolor=INK, labelsize=type_size)
    axes.set_xticks(range(n_columns), columns, rotation=90 * upright)
    axes.set_yticks(range(n_rows), rows)
    axes.spines[:].set_visible(False)
    if cell_width > 0.55:
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if abs(shades.iat[row, column]) > 0.6 else INK
            text = "–" if np.isnan(value) else f"{value:.2g}" if 0.001 <= abs(value) < 99 else f"{value:.0f}"
            axes.text(column, row, text, ha="center", va="center", size=8, color=colour)
    bar = figure.add_axes(tuple([left + width + 0.15, foot + height - 1.7, 0.12, 1.7] / inches))
    figure.colorbar(image, bar).set_label(label, size=8)
    bar.spines[:].set_visible(False)
    return figure
