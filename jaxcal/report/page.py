"""An offline HTML page from titled sections of text, tables and figures. All text is escaped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from jaxcal.data.files import PathName, replacing
from jaxcal.report.figures import to_svg

Level = Literal["plain", "good", "caution", "bad"]
Item = TypeVar("Item")


class Table(NamedTuple):
    """A table. Its index is shown unless it is an unnamed range; floats get four significant digits."""

    frame: pd.DataFrame
    caption: str = ""


class Plot(NamedTuple):
    """A figure, and a caption that says how to read it."""

    figure: Figure
    caption: str = ""


class Notice(NamedTuple):
    """A statement that stands out, with a list of details below it."""

    text: str
    details: Sequence[str] = ()
    level: Level = "caution"


class Facts(NamedTuple):
    """Labelled values, as a list or as a row of large tiles."""

    values: Mapping[str, Any]
    tiles: bool = False


class Code(NamedTuple):
    """Text whose spacing matters, such as a traceback."""

    text: str
    caption: str = ""


Block = str | Table | Plot | Notice | Facts | Code


class Section(NamedTuple):
    """A heading and its blocks. A string is a paragraph. A section with no blocks is left out."""

    title: str
    blocks: Sequence[Block]


def notices(sentences: Sequence[str], level: Level = "caution") -> list[Notice]:
    """One notice with the first sentence above the others, or none if there is no sentence."""
    return [Notice(first, sentences[1:], level) for first in sentences[:1]]


def plots_of(items: Iterable[Item], size: int, draw: Callable[[list[Item]], Figure], caption: str) -> list[Plot]:
    """A figure for every ``size`` items, since a printer never splits one. The first has the caption."""
    items = list(items)
    return [Plot(draw(items[start : start + size]), "" if start else caption) for start in range(0, len(items), size)]


def render_page(title: str, sections: Sequence[Section], *, subtitle: str = "") -> str:
    """A whole HTML document. It holds no script, and its content policy forbids every request."""
    shown = [section for section in sections if section.blocks]
    return _templates().get_template("page.html").render(title=title, subtitle=subtitle, sections=shown)


def render_fragment(blocks: Sequence[Block]) -> str:
    """Blocks as HTML for a notebook cell, with styles that reach nothing else in the notebook."""
    return _templates().get_template("fragment.html").render(blocks=blocks)


def render_standing(steps: Sequence[Mapping[str, str]], here: Mapping[str, str]) -> str:
    """The head of one of a study's pages: links to the others and, on the first, the state of each step."""
    return _templates().get_template("standing.html").render(steps=steps, here=here)


def write_page(path: PathName, title: str, sections: Sequence[Section], *, subtitle: str = "") -> Path:
    """Write :func:`render_page` to a file, making its folder if need be, and return its path."""
    page = render_page(title, sections, subtitle=subtitle)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")  # a file name may hold bytes that are not text
    return Path(path)


def _cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e4 <= abs(float(value)) < 1e10 else f"{value:.4g}"
    return str(value)


def _is_numeric(column: pd.Series) -> bool:
    """Whether a column holds numbers, or numbers already written as text."""
    written = [cell.strip("<-–%") for cell in map(_cell, column)]
    return any(written) and not pd.isna(pd.to_numeric([cell for cell in written if cell], errors="coerce")).any()


def _layout(frame: pd.DataFrame) -> dict[str, Any]:
    if not (isinstance(frame.index, pd.RangeIndex) and frame.index.name is None):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return {
        "header": [" ".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns],
        "numeric": [_is_numeric(column) for _, column in frame.items()],
        "rows": frame.itertuples(index=False, name=None),
    }


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcal.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        cell=_cell, layout=_layout, kind=lambda block: type(block).__name__, svg=lambda figure: Markup(to_svg(figure))
    )
    return templates
