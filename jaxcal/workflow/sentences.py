"""Numbers and lists within a sentence, and sentences as a terminal shows them."""

import math
import textwrap
from collections.abc import Iterable
from numbers import Integral
from typing import Any

_MOST_LISTED = 12


class Summary(str):
    """Text that a console or notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_value(value: Any, spread: float = math.nan) -> str:
    """A number with the digits that its spread makes meaningful, at any magnitude. A choice stays as it is."""
    if isinstance(value, str | Integral):
        return str(value)
    if math.isnan(value):
        return "-"
    if not (spread > 0 and value and math.isfinite(value)):
        return f"{value:.6g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2
    return f"{value:#.{min(max(digits, 3), 15)}g}".removesuffix(".")


def bullets(sentences: list[str]) -> list[str]:
    return [textwrap.fill(one, 110, initial_indent="- ", subsequent_indent="  ") for one in sentences]


def listed(names: Iterable[str]) -> str:
    """Names as a phrase: "a, b and c"."""
    *first, last = names
    if len(first) >= _MOST_LISTED:
        first, last = first[: _MOST_LISTED - 1], f"{len(first) - _MOST_LISTED + 2} more"
    return f"{', '.join(first)} and {last}" if first else last
