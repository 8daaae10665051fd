"""Many small panels, laid out from the length of their labels. Measuring each label would triple the drawing time."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxcal.report.figures import WIDTH, new_figure

CHARACTER, LINE = 0.074, 0.17  # inches taken by a character, and by a line of text


class WholeValues(ticker.Formatter):
    """Writes each tick in full, with no shared offset or multiplier, so that 2e-12 and 100000.01 read as they are."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(f"{x:.12g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e"))

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        if len(values) < 2:
            return super().format_ticks(list(values))
        decimals = 1 - math.floor(math.log10(np.abs(np.diff(values)).min()))
        return [self(round(float(value), decimals) + 0.0) for value in values]


class Grid:
    """A figure of rows and columns. Draw in each :meth:`panel`, and then call :meth:`finish`."""

    def __init__(self, rows: int, shares: Sequence[float], height: float, width: float = WIDTH) -> None:
        """``shares`` are the columns' relative widths, and ``height`` is that of a panel without its labels."""
        self.figure = new_figure(width=width, layout=None)
        self._rows, self._shares, self._height = rows, np.array(shares) / sum(shares), height
        self._panels: dict[tuple[int, int], Axes] = {}

    def panel(self, row: int, column: int, title: str = "") -> Axes:
        axes = self._panels[row, column] = self.figure.add_axes((0, 0, 1, 1))
        room = self.figure.get_figwidth() * self._shares[column] - 0.3
        axes.set_title(wrap(title, room), y=1, pad=4)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(max(2, int(room / 0.6)), steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(ticker.MaxNLocator(max(3, int(self._height / 0.3)), steps=[1, 2, 5, 10]))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(WholeValues())
        return axes

    def finish(self, legend: Sequence[Any] = (), *, gap: float = 0.2) -> Figure:
        """Place the panels, below a legend of labelled artists."""
        left, above, below = np.zeros(len(self._shares)), np.zeros(self._rows), np.zeros(self._rows)
        for (row, column), axes in self._panels.items():
            left[column] = max(left[column], CHARACTER * _longest(axes.yaxis) + _lines(axes.get_ylabel()) + gap)
            above[row] = max(above[row], _lines(axes.get_title("left")) + gap / 2)
            below[row] = max(below[row], 0.2 * bool(_longest(axes.xaxis)) + _lines(axes.get_xlabel()) + 0.04)
        left[0] += 0.1
        width, top = self.figure.get_figwidth(), 0.32 * bool(legend)
        widths = (width - left.sum() - 0.25) * self._shares
        rights, bottoms = np.cumsum(left + widths), top + np.cumsum(above + self._height + below) - below
        self.figure.set_figheight(height := bottoms[-1] + below[-1] + 0.04)
        for (row, column), axes in self._panels.items():
            box = np.array([rights[column] - widths[column], height - bottoms[row], widths[column], self._height])
            axes.set_position(tuple(box / [width, height, width, height]))
            _space_ticks(axes, widths[column])
        if legend:
            self.figure.legend(handles=list(legend), loc="upper left", ncols=len(legend), borderaxespad=0.1)
        return self.figure


def log_axis(axis: Any, n_ticks: int) -> None:
    """Put a panel's axis, which spans a decade or more, on a log scale."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    few_decades = np.ptp(np.log10([axis.get_minpos(), axis.get_data_interval()[1]])) < n_ticks / 2
    axis.set_major_locator(ticker.LogLocator(subs=(1, 3)) if few_decades else ticker.LogLocator(numticks=n_ticks))
    axis.set_major_formatter(ticker.FuncFormatter(WholeValues()))
    axis.set_minor_locator(ticker.NullLocator())


def wrap(text: Any, inches: float, lines: int = 2) -> str:
    """Text broken to fit a width. One that is too long loses its middle, since names often differ at their ends."""
    text, width = str(text), max(6, int(inches / CHARACTER))
    if len(text) > width * lines:
        text = f"{text[: width * lines // 2 - 1]}…{text[-(width * lines // 2) :]}"
    broken = textwrap.wrap(text, width)
    return "\n".join(broken if len(broken) <= lines else [text[i : i + width] for i in range(0, len(text), width)])


def _lines(text: str) -> float:
    return LINE * len(text.splitlines())


def _longest(axis: Any) -> int:
    """The characters in the longest tick label."""
    return max(map(len, axis.get_major_formatter().format_ticks(axis.get_majorticklocs())), default=0)


def _space_ticks(axes: Axes, inches: float) -> None:
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, ticker.MaxNLocator) and (characters := _longest(axes.xaxis)):
        locator.set_params(nbins=int(np.clip(inches / (CHARACTER * characters + 0.2), 1, 8)), min_n_ticks=1)
