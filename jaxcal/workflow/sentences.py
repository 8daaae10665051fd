"""Sentences as a terminal shows them."""

import textwrap


def bullets(sentences: list[str]) -> list[str]:
    return [textwrap.fill(one, 110, initial_indent="- ", subsequent_indent="  ") for one in sentences]
