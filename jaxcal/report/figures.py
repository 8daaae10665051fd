"""The one plot style. Figures are made without pyplot, and users' text in them is never read as TeX."""

import io
import math
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

INK, GREY, PALE = "#1c2430", "#66707d", "#dde1e6"
# The colours of Okabe and Ito, which stay apart for colour-blind readers.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY, INK, GREY)
WIDTH = 9.0  # inches: a figure this wide fills the page with type of the right size

_STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.formatter.limits": (-3, 5),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text: it can be searched, and the browser finds glyphs for any script
    "svg.hashsalt": "jaxcal",  # the same figure gives the same bytes
}

Arguments = ParamSpec("Arguments")


def _style() -> Any:
    return matplotlib.style.context(["default", _STYLE])


class _StyledFigure(Figure):
    """Keeps the style for ticks, which are made only when drawn, and shows itself in a notebook."""

    def draw(self, renderer: Any) -> None:
        with _style():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def styled(plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Decorate a function that returns a figure, so that it draws in the style and leaves matplotlib's settings."""

    @wraps(plot)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with _style():
            return plot(*args, **kwargs)

    return draw


def new_figure(
    height: float = 3.0, *, width: float = WIDTH, layout: Literal["constrained"] | None = "constrained"
) -> Figure:
    """An empty figure, with its size in inches. Call it inside a :func:`styled` function."""
    return _StyledFigure(figsize=(width, height), layout=layout)


def thin(*curves: np.ndarray, bins: int = 600) -> np.ndarray:
    """Indices at which long curves of one length look whole: each bin's lowest and highest point, and the ends."""
    length = len(curves[0])
    if length <= 2 * bins:
        return np.arange(length)
    size = math.ceil(length / bins)
    kept = [np.array([0, length - 1])]
    for curve in curves:
        rows = np.pad(np.asarray(curve, float), (0, -length % size), mode="edge").reshape(-1, size)
        for extreme in (np.where(np.isnan(rows), np.inf, sign * rows).argmin(axis=1) for sign in (1, -1)):
            kept.append(np.arange(len(rows)) * size + extreme)
    return np.unique(np.concatenate(kept))


def to_svg(figure: Figure) -> str:
    """A figure as an ``<svg>`` element for an HTML page. Artists with ``rasterized=True`` are embedded as images."""
    buffer = io.StringIO()
    with _style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the browser sets the text, in its own fonts
        figure.savefig(buffer, format="svg", dpi=170, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    opening, body = svg[svg.index("<svg") :].split(">", 1)
    # A hundredth of a point is finer than any printer, and long curves shrink by a third.
    body = re.sub(r'<path d="[^"]*"', lambda path: re.sub(r"(?<=\.\d\d)\d+| \n", "", path[0]), body)
    return re.sub(r' xmlns(:\w+)?="[^"]*"', "", opening) + ">" + body
