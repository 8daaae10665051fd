"""Lists within a sentence, and sentences as a terminal shows them."""

import textwrap
from collections.abc import Iterable

_MOST_LISTED = 12


def bullets(sentences: list[str]) -> list[str]:
    return [textwrap.fill(one, 110, initial_indent="- ", subsequent_indent="  ") for one in sentences]


def listed(names: Iterable[str]) -> str:
    """Names as a phrase: "a, b and c"."""
    *first, last = names
    if len(first) >= _MOST_LISTED:
        first, last = first[: _MOST_LISTED - 1], f"{len(first) - _MOST_LISTED + 2} more"
    return f"{', '.join(first)} and {last}" if first else last
