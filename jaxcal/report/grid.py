"""Panels and heat maps, laid out from the length of their labels. Measuring each would triple the drawing time."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcal.report.figures import INK, WIDTH, new_figure

CHARACTER, LINE = 0.074, 0.17  # inches taken by a character, and by a line of text


class WholeValues(ticker.Formatter):
    """Writes each tick in full, with no shared offset or multiplier, so that 2e-12 and 100000.01 read as they are."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        plain = np.format_float_positional(x, 14, fractional=False, trim="-")
        short = np.format_float_scientific(float(plain), trim="-", exp_digits=1).replace("+", "")
        return self.fix_minus(short if len(plain) > 6 and len(short) < len(plain) - 1 else plain)

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        if len(values) < 2:
            return super().format_ticks(list(values))
        decimals = 1 - math.floor(math.log10(np.abs(np.diff(values)).min()))
        return [self(round(float(value), decimals) + 0.0) for value in values]


class PanelGrid:
    """A figure of panels. Draw in each :meth:`panel`, and then call :meth:`finish`.

    Args:
        columns: How many there are, or their relative widths.
        height: Of one panel without its labels, in inches.
        width: Of the figure.
    """

    def __init__(self, columns: int | Sequence[float], height: float, width: float = WIDTH) -> None:
        shares = np.ones(columns) if isinstance(columns, int) else np.array(columns)
        self.figure = new_figure(width=width, layout=None)
        self._shares, self._height = shares / shares.sum(), height
        self._panels: dict[tuple[int, int], Axes] = {}

    def panel(self, title: str = "", at: tuple[int, int] | None = None) -> Axes:
        """The next panel in reading order, or the one ``at`` a row and a column."""
        row, column = at or divmod(len(self._panels), len(self._shares))
        axes = self._panels[row, column] = self.figure.add_axes((0, 0, 1, 1))
        room = self.figure.get_figwidth() * self._shares[column] - 0.3
        axes.set_title(wrap(title, room), y=1, pad=4)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(max(4, int(self._height / 0.3)), steps=[1, 2, 5, 10]))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(WholeValues())
            axis.label.set_fontsize(8)
        return axes

    def finish(self, legend: Sequence[Any] = (), *, gap: float = 0.2, upright: bool = False) -> Figure:
        """Place the panels, below a legend of labelled artists. ``upright`` turns every x tick label."""
        n_rows, width = 1 + max(row for row, _ in self._panels), self.figure.get_figwidth()
        (left, y_ticks), (above, ticks, below) = np.zeros((2, len(self._shares))), np.zeros((3, n_rows))
        for (_, column), axes in self._panels.items():
            y_ticks[column] = max(y_ticks[column], _longest(axes.yaxis))
            left[column] = max(left[column], _lines(axes.get_ylabel()) + gap)
        left += y_ticks
        top = self._add_legend(legend) if legend else 0.0
        widths = (width - left.sum() - 0.3) * self._shares
        for (row, column), axes in self._panels.items():
            above[row] = max(above[row], _lines(axes.get_title("left")) + gap / 2)
            ticks[row] = max(ticks[row], _space_ticks(axes, widths[column], upright))
            below[row] = max(below[row], _lines(axes.get_xlabel()) + 0.04)
        below += ticks
        rights, bottoms = np.cumsum(left + widths), top + np.cumsum(above + self._height + below) - below
        self.figure.set_figheight(height := bottoms[-1] + below[-1] + 0.04)
        for (row, column), axes in self._panels.items():
            box = np.array([rights[column] - widths[column], height - bottoms[row], widths[column], self._height])
            axes.set_position(tuple(box / [width, height, width, height]))
            axes.xaxis.set_label_coords(0.5, -(ticks[row] + 0.04) / self._height)
            axes.yaxis.set_label_coords(-(y_ticks[column] + 0.12) / widths[column], 0.5)
        return self.figure

    def _add_legend(self, artists: Sequence[Any]) -> float:
        """In one row if it fits. Returns the inches that it takes from the top."""
        width, entries = self.figure.get_figwidth(), [0.55 + CHARACTER * len(one.get_label()) for one in artists]
        n_columns = len(artists) if sum(entries) <= width else max(1, int(width / max(entries)))
        self.figure.legend(
            handles=list(artists), loc="upper left", ncols=n_columns, handletextpad=0.5, borderaxespad=0.1
        )
        return 0.09 + 0.19 * math.ceil(len(artists) / n_columns)


def spans_a_decade(values: Any) -> bool:
    """Whether the positive ones among some values are worth a log scale."""
    values = np.asarray(values, float)
    positive = values[np.isfinite(values) & (values > 0)]
    return bool(positive.size and positive.max() > 10 * positive.min())


def log_axis(axis: Any, n_ticks: int, zero: bool = False) -> None:
    """Put a panel's axis, which spans a decade or more, on a log scale. With ``zero``, it has a place for 0."""
    least = axis.get_minpos()
    set_scale = getattr(axis.axes, f"set_{axis.axis_name}scale")
    if zero:
        set_scale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.6)
        axis.get_major_locator().set_params(numticks=n_ticks)
    else:
        set_scale("log")
        few_decades = np.ptp(np.log10([least, axis.get_data_interval()[1]])) < n_ticks / 2
        axis.set_major_locator(ticker.LogLocator(subs=(1, 3)) if few_decades else ticker.LogLocator(numticks=n_ticks))
    axis.set_major_formatter(ticker.FuncFormatter(WholeValues()))
    axis.set_minor_locator(ticker.NullLocator())


def hide_y_axis(axes: Axes) -> None:
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def wrap(text: Any, inches: float, lines: int = 2) -> str:
    """Text broken to fit a width. One that is too long loses its middle, since names often differ at their ends."""
    text, width = str(text), max(6, int(inches / CHARACTER))
    if len(text) > width * lines:
        text = f"{text[: width * lines // 2 - 1]}…{text[-(width * lines // 2) :]}"
    at_words = re.findall(rf"(?s).{{1,{width}}}(?:$|(?<=[\s_.-])|(?=[\[(]))|.{{{width}}}", text)
    return "\n".join(at_words if len(at_words) <= lines else re.findall(rf"(?s).{{1,{width}}}", text))


def _lines(text: str) -> float:
    return LINE * len(text.splitlines())


def _longest(axis: Any) -> float:
    """The inches taken by the longest tick label."""
    return CHARACTER * max(map(len, axis.get_major_formatter().format_ticks(axis.get_majorticklocs())), default=0)


def _space_ticks(axes: Axes, inches: float, upright: bool) -> float:
    """Choose x ticks whose labels stay apart, upright if two do not fit side by side. Returns the labels' height."""
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, ticker.MaxNLocator):
        for bins in [] if upright else range(int(np.clip(inches / 0.5, 3, 10)), 1, -1):
            locator.set_params(nbins=bins)
            if inches * np.diff(locator())[0] / np.ptp(axes.get_xlim()) > _longest(axes.xaxis) + 0.1:
                return 0.2
        locator.set_params(nbins=4)
    elif not upright:
        return 0.2 * bool(_longest(axes.xaxis))
    axes.tick_params("x", labelrotation=90)
    return _longest(axes.xaxis) + 0.1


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
